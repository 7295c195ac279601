//! Checks what the driver says of a snapshot, and puts it in the terms of a content's status.

use std::collections::BTreeSet;

use super::volumes;
use crate::{
    csi::{CallError, Code, GroupSnapshotState, Reply, SnapshotState},
    views::snapshot::{ContentSource, ContentStatus, Member, SnapshotContent, nanoseconds},
};

/// A reply can be wrong and still give a handle, without which nothing could be deleted.
pub type Reading = (Option<ContentStatus>, Option<CallError>);

pub fn read(reply: Reply, content: &SnapshotContent) -> Reading {
    let expected = match &content.source {
        Some(ContentSource::Existing { handle, .. }) => Some(handle),
        _ => content.status.handle.as_ref(),
    };
    let volumes = volumes(content);
    let (found, defect) = match reply {
        Reply::Snapshots(all) if all.is_empty() && volumes.is_none() => {
            let absence = format!("the driver lists no snapshot {}", expected.map_or("", |h| h));
            return (None, Some(CallError::Answered(Code::NotFound, absence)));
        }
        Reply::Snapshots(mut all) => {
            all.sort_by_key(|snapshot| Some(&snapshot.handle) != expected);
            let mut found = single(all.into_iter().next().unwrap_or_default());
            // What we took on its own is ours to delete, whatever the driver calls it part of.
            found.group.take_if(|_| volumes.is_some());
            (found, None)
        }
        Reply::GroupSnapshot(state) => group(state, volumes),
        _ => Default::default(),
    };
    let defect = match (&found.handle, expected) {
        (None, _) => "it has no snapshot ID".into(),
        (Some(handle), Some(expected)) if handle != expected => {
            format!("it is about {handle}, and not {expected}")
        }
        _ => return (Some(found), defect.map(CallError::Nonsense)),
    };
    (None, Some(CallError::Nonsense(defect)))
}

fn single(state: SnapshotState) -> ContentStatus {
    let given = |text: String| (!text.is_empty()).then_some(text);
    ContentStatus {
        handle: given(state.handle),
        created: Some(nanoseconds(state.created)),
        bytes: (state.bytes > 0).then_some(state.bytes),
        ready: Some(state.is_ready),
        group: given(state.group),
        ..ContentStatus::default()
    }
}

/// `volumes` are those that the group was taken of. A pre-provisioned one lists no members.
fn group(state: GroupSnapshotState, volumes: Option<&[String]>) -> (ContentStatus, Option<String>) {
    let GroupSnapshotState { handle, mut members, created, is_ready } = state;
    // A member without a source still has to be named when the group is deleted.
    members.retain(|member| !member.handle.is_empty());
    let sources = members.iter().map(|member| &member.volume).filter(|volume| !volume.is_empty());
    let has = BTreeSet::from_iter(sources).len();
    let asked = BTreeSet::from_iter(volumes.unwrap_or_default()).len();
    let defect = (is_ready && has < asked)
        .then(|| format!("it has a snapshot ID and a source for {has} of {asked} volumes"));
    let member = |state: SnapshotState| Member {
        creation_time: nanoseconds(state.created),
        ready_to_use: state.is_ready || is_ready,
        restore_size: (state.bytes > 0).then_some(state.bytes),
        volume_handle: state.volume,
        snapshot_handle: state.handle,
    };
    let members = members.into_iter().filter(|_| volumes.is_some()).map(member).collect();
    let is_ready = is_ready && defect.is_none();
    let whole = single(SnapshotState { handle, created, is_ready, ..SnapshotState::default() });
    (ContentStatus { members, ..whole }, defect)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_that_lacks_a_volume_is_not_ready_but_can_be_deleted() {
        let member = |volume: &str| SnapshotState {
            handle: "m".into(),
            volume: volume.into(),
            ..SnapshotState::default()
        };
        for (sources, is_whole) in [(["a", "b"], true), (["a", "a"], false), (["a", ""], false)] {
            let members = sources.map(member).into();
            let state =
                GroupSnapshotState { handle: "g".into(), members, created: None, is_ready: true };
            let (found, defect) = group(state, Some(&["a".into(), "b".into()]));
            assert_eq!((found.is_ready(), defect.is_none()), (is_whole, is_whole), "{sources:?}");
            assert_eq!((found.handle.as_deref(), found.members.len()), (Some("g"), 2));
        }
    }
}
