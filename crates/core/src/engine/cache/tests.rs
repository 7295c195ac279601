use FeedEvent::*;

use super::*;
use crate::{engine::Outbox, views::Scope};

const FEED: Feed = Feed::all(Kind::Claim);
const NOW: Instant = Instant(Duration::ZERO);

fn claim(uid: &str, version: &str) -> Object {
    let metadata = serde_json::json!({"name": "c", "uid": uid, "resourceVersion": version});
    let json = serde_json::json!({"metadata": metadata}).to_string();
    Object::decode(Kind::Claim, &json, &Scope::default()).unwrap()
}

fn cache_after(events: Vec<FeedEvent>) -> Cache {
    let mut cache = Cache::default();
    cache.add_feed(FEED, Id::default(), NOW);
    events.into_iter().for_each(|event| cache.apply(&FEED, event, NOW));
    cache
}

fn listed(version: &str) -> Cache {
    cache_after(vec![Listing, Page(vec![claim("u", version)]), Listed(version.into())])
}

fn held(cache: &Cache) -> Option<String> {
    cache.all(Kind::Claim).next().map(|object| object.meta().version.to_string())
}

#[test]
fn a_late_event_does_not_undo_our_write() {
    let mut cache = listed("9");
    cache.learn(Kind::Claim, claim("u", "11"), None);
    cache.apply(&FEED, Changed(claim("u", "10")), NOW);
    assert_eq!(held(&cache).as_deref(), Some("11"));
}

#[test]
fn a_late_response_does_not_revive_a_deleted_object() {
    let mut cache = listed("9");
    cache.apply(&FEED, Deleted(claim("u", "11")), NOW);
    cache.learn(Kind::Claim, claim("u", "10"), None);
    assert_eq!(held(&cache), None);
}

#[test]
fn a_late_event_does_not_revive_what_we_deleted() {
    let mut cache = listed("9");
    let old = claim("u", "9");
    cache.learn_absent(&Ref::new(Kind::Claim, &old.meta().key), Some(old.meta()));
    cache.apply(&FEED, Changed(claim("u", "10")), NOW);
    assert_eq!(held(&cache), None);
}

#[test]
fn a_late_404_does_not_remove_a_new_object_of_that_name() {
    let mut cache = listed("9");
    cache.apply(&FEED, Changed(claim("new", "11")), NOW);
    let old = claim("u", "9");
    cache.learn_absent(&Ref::new(Kind::Claim, &old.meta().key), Some(old.meta()));
    assert_eq!(held(&cache).as_deref(), Some("11"));
}

#[test]
fn a_relist_removes_what_vanished_but_not_what_is_newer_than_it() {
    for (response, expected) in [("15", None), ("25", Some("25"))] {
        let mut cache = listed("9");
        cache.apply(&FEED, Listing, NOW);
        cache.learn(Kind::Claim, claim("u", response), None);
        cache.apply(&FEED, Listed("20".into()), NOW);
        assert_eq!(held(&cache).as_deref(), expected);
    }
}

#[test]
fn a_relist_follows_a_server_restored_from_a_backup() {
    let mut cache = listed("900");
    cache.apply(&FEED, Listing, NOW);
    cache.apply(&FEED, Page(vec![claim("u", "5")]), NOW);
    assert_eq!(held(&cache).as_deref(), Some("5"));
}

#[test]
fn an_unordered_response_is_kept_only_if_nothing_arrived_meanwhile() {
    let mut cache = listed("a");
    cache.learn(Kind::Claim, claim("u", "b"), Some(claim("u", "a").meta()));
    assert_eq!(held(&cache).as_deref(), Some("b"));
    cache.apply(&FEED, Changed(claim("u", "d")), NOW);
    cache.learn(Kind::Claim, claim("u", "c"), Some(claim("u", "b").meta()));
    assert_eq!(held(&cache).as_deref(), Some("d"));
}

#[test]
fn a_feed_has_caught_up_once_it_has_passed_a_version_or_been_listed_since() {
    let (other, subject) = (Feed::all(Kind::Attachment), Ref::new(Kind::Claim, &Key::new("", "c")));
    for (later, has_caught_up) in [
        (vec![Listed("8".into())], false),
        (vec![Listed("9".into())], true),
        (vec![Listed("8".into()), Reached("9".into())], true),
        (vec![Listed("a".into()), Listing], false),
        (vec![Listed("a".into()), Listing, Listed("b".into())], true),
    ] {
        let mut cache = listed("7");
        cache.add_feed(other.clone(), Id::default(), NOW);
        cache.apply(&other, Listing, NOW);
        cache.apply(&FEED, Changed(claim("u", "9")), NOW);
        later.into_iter().for_each(|event| cache.apply(&other, event, NOW));
        assert_eq!(cache.has_caught_up(&other, &subject), has_caught_up);
    }
}

#[test]
fn the_old_watch_goes_on_during_a_new_list_and_neither_undoes_the_other() {
    for (overheard, expected) in [
        (Changed(claim("u", "25")), Some("25")),
        (Changed(claim("u", "12")), Some("15")),
        (Deleted(claim("u", "25")), None),
    ] {
        let (mut cache, old) = (listed("9"), Id::default());
        cache.restart_feed(&FEED, Outbox::default().watch(FEED, Scope::default()));
        cache.apply(&FEED, Listing, NOW);
        cache.overhear(old, overheard);
        cache.apply(&FEED, Page(vec![claim("u", "15")]), NOW);
        assert_eq!(cache.retire_forerunner(&FEED), None);
        cache.apply(&FEED, Listed("20".into()), NOW);
        assert_eq!(
            (held(&cache).as_deref(), cache.retire_forerunner(&FEED)),
            (expected, Some(old))
        );
    }
}

#[test]
fn the_claims_are_complete_as_of_their_list_and_then_of_each_new_volume_that_they_pass() {
    let at = |seconds| Instant(Duration::from_secs(seconds));
    assert_eq!(cache_after(vec![Listing]).complete_as_of(&FEED), None);
    let mut cache = listed("9");
    for (volume, event, as_of) in [
        (Some(("12", 1)), Reached("11".into()), 0),
        (Some(("14", 2)), Reached("13".into()), 1),
        (Some(("20", 3)), Reached("19".into()), 1),
        (None, Reached("20".into()), 3),
        (Some(("900", 4)), Listing, 3),
        (Some(("6", 5)), Listed("7".into()), 5),
        (Some(("a", 6)), Reached("b".into()), 5),
    ] {
        if let Some((version, sent_at)) = volume {
            cache.note_new_volume(&version.into(), at(sent_at));
        }
        cache.apply(&FEED, event, NOW);
        assert_eq!(cache.complete_as_of(&FEED), Some(at(as_of)));
    }
}
