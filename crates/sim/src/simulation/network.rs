//! Requests on their way to the API server and back.

use std::time::Duration;

use outrigger_core::{
    api::{ApiError, Request, Response, Verb},
    engine::{Id, Input},
    views::{Kind, Ref},
};

use super::{Happening, Simulation};
use crate::{
    Act, Check, Scenario,
    api::{Author, ProcessId},
};

pub struct Packet {
    sender: ProcessId,
    request: Request,
    /// The request's id and the time of the way back, unless the sender will not hear of it.
    reply: Option<(Id, Duration)>,
    /// Whether it is for a Lease that the sender has never seen.
    is_blind: bool,
    /// The server's version when it left.
    since: u64,
}

impl<S: Scenario> Simulation<S> {
    pub(super) fn send(&mut self, sender: ProcessId, id: Id, request: Request) -> Check {
        let (verb, target) = (request.verb, request.target.clone());
        let lease = self.leases.get(&target);
        let is_blind = lease.is_some_and(|lease| !lease.is_known_to(sender));
        if lease.is_some() {
            if request.body.as_ref().is_some_and(|body| body["spec"]["holderIdentity"] == "") {
                self.check_release(sender, &target)?;
            }
        } else {
            // Events tell of what is past, such as the end of a term.
            if target.kind != Kind::Event {
                self.world.note(format_args!("{sender} sends {id:?}: {verb} {target}"));
                self.check_leadership(sender, Act::Request(&request))?;
            }
            if !matches!(verb, Verb::Get | Verb::List) {
                self.disturb(sender, format_args!("sends a {verb} of {target}"))?;
            }
        }

        let (there, back, timeout) = (self.latency(), self.latency(), request.timeout);
        let timed_out = (timeout, ApiError::Unreachable("timed out".into()));
        let (lands, failure) = if self.is_cut_off(sender) {
            (false, Some(timed_out))
        } else if let Some(denial) = self.denial(target.kind) {
            (false, Some((back.min(timeout), denial)))
        } else if self.world.strikes(self.weather.failed_request) {
            let soon = back.min(timeout);
            let (lands, failure) = (self.world.dice.chance(0.5), self.world.dice.number(0..4));
            match failure {
                0 => (false, Some((soon, ApiError::Throttled(Duration::from_secs(1))))),
                1 => (lands, Some((soon, ApiError::Failing("internal error".into())))),
                2 => (lands, Some((soon, ApiError::Unreachable("connection reset".into())))),
                _ => (lands, Some(timed_out)),
            }
        } else {
            (true, (there + back > timeout).then_some(timed_out))
        };
        if lands {
            let reply = failure.is_none().then_some((id, back));
            let packet =
                Packet { sender, request, reply, is_blind, since: self.world.api.version() };
            self.schedule(there, Happening::Arrival(packet));
        }
        if let Some((delay, error)) = failure {
            self.schedule(delay, Happening::Response(sender, id, target, Err(error)));
        }
        Ok(())
    }

    pub(super) fn arrive(&mut self, packet: Packet) {
        let Packet { sender, request, reply, is_blind, since } = packet;
        // A create has no guard, so nothing could keep it from reviving a deleted volume's object.
        let is_create = (request.verb, request.target.kind) == (Verb::Create, Kind::Volume);
        let mut missed = self.world.api.changes_after(since).iter();
        if is_create
            && (reply.is_none() || !self.replicas.contains_key(&sender))
            && missed.any(|c| c.is_removal && c.target == request.target)
        {
            return;
        }
        let outcome = self.world.api.handle(&request, Author::Process(sender));
        if let (Ok(written), Some(lease)) = (&outcome, self.leases.get_mut(&request.target))
            && request.verb != Verb::Get
        {
            // An ousted holder that finds the Lease deleted cannot tell that it was ousted.
            let is_restoring =
                request.verb == Verb::Create && lease.excuses(sender, self.world.now);
            lease.record(sender, written, is_blind || is_restoring, self.world.now);
        }
        if let Some((id, delay)) = reply {
            let response = outcome.map(|object| serde_json::to_vec(&*object).unwrap_or_default());
            self.schedule(delay, Happening::Response(sender, id, request.target, response));
        }
    }

    pub(super) fn respond(
        &mut self,
        process: ProcessId,
        id: Id,
        target: &Ref,
        response: Response,
    ) -> Check {
        match (&response, self.leases.get_mut(target)) {
            (Ok(body), Some(lease)) => {
                lease.show(process, &serde_json::from_slice(body).unwrap_or_default());
            }
            (Ok(_), None) => {}
            (Err(error), _) => {
                self.world.note(format_args!("{process} hears of {id:?}, {target}: {error}"));
            }
        }
        self.deliver(process, [Input::Response(id, response)])
    }

    /// One way. The slowest messages outlast a request's deadline and a Lease.
    pub(super) fn latency(&mut self) -> Duration {
        let limit = match self.world.strikes(self.weather.slow_message) {
            true => self.world.dice.pick([300, 300, 1000, 1000, 3000, 3000, 8000, 35_000]),
            false => 20,
        };
        self.world.dice.millis(1..limit)
    }

    pub(super) fn denial(&self, kind: Kind) -> Option<ApiError> {
        let is_revoked = self.revoked_until.get(&kind).is_some_and(|until| self.world.now < *until);
        is_revoked.then(|| ApiError::Denied("revoked".into()))
    }

    pub(super) fn is_cut_off(&self, process: ProcessId) -> bool {
        self.replicas.get(&process).is_some_and(|replica| self.world.now < replica.cut_off_until)
    }
}
