//! What every call goes through: the record, the lock, the hold and the test's script.

use std::{path::PathBuf, sync::Arc, time::Instant};

use outrigger_core::csi::Parameters;
use tokio::time::sleep;
use tonic::{Code, Status};

use super::{Backend, Method, wire};

/// A scripted answer.
#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Normal,
    Fail(Code, String),
    /// Nothing, until the caller gives up.
    Never,
    /// The work is done, and then as for `Never`.
    Lost,
    /// OK with this size.
    Size(i64),
    /// OK, with a reply that lacks what it must have.
    Malformed,
    /// OK, for a snapshot that cannot be used yet.
    NotReady,
}

impl From<Code> for Answer {
    fn from(code: Code) -> Self {
        Self::Fail(code, "scripted failure".into())
    }
}

/// One call, as it arrived.
#[derive(Clone, Debug)]
pub struct Received {
    pub method: Method,
    /// The handle that the call is about, or the name of a volume to create.
    pub volume: String,
    /// The name of a snapshot to create, or a node's ID.
    pub name: String,
    pub bytes: i64,
    pub parameters: Parameters,
    pub secrets: Parameters,
    pub capability: Option<wire::VolumeCapability>,
    pub socket: PathBuf,
    pub at: Instant,
    /// When it was answered or given up.
    pub ended: Option<Instant>,
}

impl Received {
    pub(super) fn new(method: Method, volume: String) -> Self {
        let (name, bytes, parameters, secrets, capability, socket, ended) = Default::default();
        let at = Instant::now();
        Self { method, volume, name, bytes, parameters, secrets, capability, socket, at, ended }
    }
}

/// Notes the end of a call, also when the caller cancels it.
struct InFlight<'a> {
    backend: &'a Backend,
    index: usize,
    locked: Option<String>,
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        let mut ledger = self.backend.ledger();
        ledger.calls[self.index].ended = Some(Instant::now());
        self.locked.as_ref().map(|volume| ledger.busy.remove(volume));
    }
}

impl Backend {
    /// Runs `work` unless the script says otherwise. It gets the answers that only it can give.
    pub(super) async fn serve<T, Work: Future<Output = Result<T, Status>>>(
        &self,
        call: Received,
        work: impl FnOnce(Answer) -> Work,
    ) -> Result<T, Status> {
        let (profile, method, volume) = (self.profile(), call.method, call.volume.clone());
        let index = {
            let mut ledger = self.ledger();
            ledger.calls.push(Received { socket: self.socket.clone(), ..call });
            ledger.calls.len() - 1
        };
        let mut in_flight = InFlight { backend: self, index, locked: None };
        if profile.is_exclusive {
            if !self.ledger().busy.insert(volume.clone()) {
                return Err(Status::aborted("an operation on this volume is in progress"));
            }
            in_flight.locked = Some(volume);
        }
        _ = self.held.subscribe().wait_for(|held| !held.contains(&method)).await;
        let is_eager = profile.is_eager && index.is_multiple_of(2);
        if !is_eager && !profile.latency.is_zero() {
            sleep(profile.latency).await;
        }
        let answer = self.ledger().scripts.get_mut(&method).and_then(|script| match script.len() {
            1 => script.front().cloned(),
            _ => script.pop_front(),
        });
        match answer.unwrap_or(Answer::Normal) {
            Answer::Fail(code, message) => return Err(Status::new(code, message)),
            Answer::Never => {}
            Answer::Lost => drop(work(Answer::Normal).await?),
            answer => {
                let result = work(answer).await;
                if is_eager {
                    sleep(profile.latency).await;
                }
                return result;
            }
        }
        std::future::pending().await
    }

    /// Serves an expansion or a modification, and gives the volume's size afterwards.
    pub(super) async fn change(self: &Arc<Self>, call: Received) -> Result<i64, Status> {
        let (profile, Received { volume, bytes, parameters, .. }) = (self.profile(), call.clone());
        let bytes = (bytes + profile.granule - 1) / profile.granule * profile.granule;
        self.serve(call, |answer| async move {
            match (answer, profile.cloud) {
                (Answer::Size(bytes), _) => return Ok(bytes),
                (_, Some(cloud)) => cloud.merge(self, &volume, bytes, parameters).await?,
                (_, None) => self.apply(&volume, bytes, parameters)?,
            }
            self.size(&volume)
        })
        .await
    }
}
