//! The part of a simulation that depends on the roles under test.

use outrigger_core::{
    api::Request,
    csi::{Call, CallResult, Driver, Secrets},
    engine::{Assignment, Election},
    roles::Role,
    views::Kind,
};

use crate::{World, api::Change};

/// The error says in a sentence what is wrong.
pub type Check<T = ()> = Result<T, String>;

/// Fails the enclosing [`Check`] with a formatted message unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err(format!($($message)+));
        }
    };
}

/// Something that only a leader may start.
#[derive(Clone, Copy, Debug)]
pub enum Act<'a> {
    Request(&'a Request),
    Call(&'a Call),
}

/// How the driver takes a call.
pub struct Admission {
    /// What the call works on. Operations on one subject land in the order of their calls.
    pub subject: String,
    /// Whether it is answered `ABORTED` while another operation on the subject runs.
    pub aborts_overlap: bool,
}

pub trait Scenario {
    /// The kinds for which every permission may be withdrawn for a while.
    const REVOCABLE: &[Kind] = &[];
    /// Whether a process may await two calls on one subject at the same time.
    const OVERLAPS_CALLS: bool = true;

    /// Draws the settings and creates the first objects.
    fn new(world: &mut World) -> Self;

    fn driver(&self) -> Driver;

    /// The roles whose Leases are contended for.
    fn roles(&self) -> Vec<Role>;

    /// The role whose Lease has to be held for this.
    fn role_of(&self, _: Act) -> Role {
        self.roles()[0]
    }

    /// Whether several roles make this very request, so that any of the Leases will do.
    fn is_any_roles(&self, _: Act) -> bool {
        false
    }

    /// The work of a process that is starting. Back-offs and resyncs must not exceed 30 s, or a
    /// run could end without having seen one.
    fn assignments(&self, election: Option<Election>) -> Vec<Assignment>;

    /// Gives users and Kubernetes' own controllers a turn. Turns come about once a second, and
    /// often just after the engine has written or called.
    fn tick(&mut self, world: &mut World);

    /// Checks a call as it starts.
    fn admit(&mut self, call: &Call, secrets: &Secrets, world: &World) -> Check<Admission>;

    /// Carries out an admitted call, perhaps long after its caller gave up. Errors that could
    /// befall any call are injected without this.
    fn serve(&mut self, call: &Call, world: &mut World) -> CallResult;

    /// Checks each change to an object, whoever made it.
    fn check(&mut self, change: &Change, world: &World) -> Check;

    /// Passes if nothing is left to do, so that any write or call would be one too many.
    fn converged(&self, world: &World) -> Check;
}
