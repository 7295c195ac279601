//! Faults of the surroundings, each logged when it starts and when it ends.

use std::{collections::BTreeMap, time::Duration};

use tracing::{info, warn};

use crate::{
    api::{ApiError, Feed, FeedEvent, Permission, Verb},
    time::Instant,
    views::Kind,
};

/// How often a missing permission or API is tried again.
pub const RECHECK: Duration = Duration::from_secs(5);

/// A trouble that returns within this time is not logged again, and one that nothing has run into
/// for this long is no longer reported.
const MEMORY: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trouble {
    Unreachable,
    /// Apart from `Unreachable`, because the server also drops the connection, and a reset that
    /// came first would hide the cause.
    Unauthenticated,
    /// The server answers requests for this kind with errors.
    Failing(Kind),
    NotServed(Kind),
    Denied(Permission),
}

struct State {
    active: bool,
    /// Whether the log shows it as active.
    logged: bool,
    logged_at: Instant,
    seen_at: Instant,
}

#[derive(Default)]
pub struct Troubles(BTreeMap<Trouble, State>);

impl Troubles {
    pub fn note_feed(&mut self, feed: &Feed, event: &FeedEvent, now: Instant) {
        match event {
            FeedEvent::Listed(_) => self.note(feed.permission(Verb::List), None, now),
            FeedEvent::Watching => self.note(feed.permission(Verb::Watch), None, now),
            FeedEvent::Failed(verb, error) => self.note(feed.permission(*verb), Some(error), now),
            _ => {}
        }
    }

    /// Takes the result of any request.
    pub fn note(&mut self, permission: Permission, error: Option<&ApiError>, now: Instant) {
        let kind = permission.kind;
        let (trouble, error) = match error {
            Some(error @ ApiError::Unreachable(_)) => (Trouble::Unreachable, error),
            Some(error @ ApiError::Unauthenticated(_)) => (Trouble::Unauthenticated, error),
            Some(error @ ApiError::Failing(_)) => (Trouble::Failing(kind), error),
            Some(error @ ApiError::NotServed) => (Trouble::NotServed(kind), error),
            Some(error @ ApiError::Denied(_)) => (Trouble::Denied(permission), error),
            Some(ApiError::Throttled(_)) => return self.clear(&Trouble::Unreachable),
            _ => {
                let over = [
                    Trouble::Unreachable,
                    Trouble::Unauthenticated,
                    Trouble::Failing(kind),
                    Trouble::NotServed(kind),
                    Trouble::Denied(permission),
                ];
                return over.iter().for_each(|trouble| self.clear(trouble));
            }
        };
        if trouble != Trouble::Unreachable {
            self.clear(&Trouble::Unreachable);
        }
        let is_due = self
            .0
            .get(&trouble)
            .is_none_or(|state| !state.logged && now.since(state.logged_at) >= MEMORY);
        if is_due {
            trouble.announce(error);
        }
        let fresh = State { active: true, logged: false, logged_at: now, seen_at: now };
        let state = self.0.entry(trouble).or_insert(fresh);
        (state.active, state.seen_at) = (true, now);
        if is_due {
            (state.logged, state.logged_at) = (true, now);
        }
    }

    /// Lets one request in each interval try a permission that is known to be missing, and tells
    /// the others when to ask again.
    pub fn hold_back(&mut self, permission: Permission, now: Instant) -> Option<Instant> {
        let state = self.0.get_mut(&Trouble::Denied(permission)).filter(|state| state.active)?;
        let next_try = state.seen_at + RECHECK;
        if now < next_try {
            return Some(next_try);
        }
        state.seen_at = now;
        None
    }

    pub fn current(&self, now: Instant) -> impl Iterator<Item = &Trouble> {
        let is_current = move |state: &State| state.active && now.since(state.seen_at) < MEMORY;
        self.0.iter().filter(move |(_, state)| is_current(state)).map(|(trouble, _)| trouble)
    }

    fn clear(&mut self, trouble: &Trouble) {
        if let Some(state) = self.0.get_mut(trouble) {
            state.active = false;
            if std::mem::take(&mut state.logged) {
                trouble.retract();
            }
        }
    }
}

impl Trouble {
    fn announce(&self, error: &ApiError) {
        match self {
            Self::Unreachable => warn!(err = %error, "Cannot reach the API server; retrying"),
            Self::Unauthenticated => warn!(err = %error, "Cannot authenticate; retrying"),
            Self::Failing(kind) => {
                let resource = kind.resource().plural;
                warn!(resource, err = %error, "The API server is failing requests; retrying");
            }
            Self::NotServed(kind) => warn!(
                resource = kind.resource().plural,
                "The API server does not serve a resource; what needs it waits until its API is \
                 enabled or its CRD is installed"
            ),
            Self::Denied(rule) => warn!(
                %rule,
                err = %error,
                "A permission is missing; what needs it waits until this rule is added to the role"
            ),
        }
    }

    fn retract(&self) {
        match self {
            Self::Unreachable => info!("The API server can be reached again"),
            Self::Unauthenticated => info!("The credentials are accepted"),
            Self::Failing(kind) | Self::NotServed(kind) => {
                info!(resource = kind.resource().plural, "The API server serves the resource");
            }
            Self::Denied(rule) => info!(%rule, "The permission has been granted"),
        }
    }
}
