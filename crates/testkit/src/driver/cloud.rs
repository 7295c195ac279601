//! A cloud like EBS: few changes are allowed, so its driver merges calls that arrive together.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use outrigger_core::csi::Parameters;
use tokio::sync::oneshot;
use tonic::Status;

use super::Backend;

#[derive(Clone, Copy)]
pub struct Cloud {
    /// Opens with a volume's first call, and is never extended.
    pub window: Duration,
    /// For each volume.
    pub allowed_changes: usize,
}

#[derive(Clone, Debug)]
pub struct CloudChange {
    pub volume: String,
    /// Zero if the size was not part of it.
    pub bytes: i64,
    pub parameters: Parameters,
    pub at: Instant,
}

#[derive(Default)]
pub(super) struct Account {
    windows: BTreeMap<String, Window>,
    pub changes: Vec<CloudChange>,
}

#[derive(Default)]
struct Window {
    bytes: i64,
    parameters: Parameters,
    callers: Vec<oneshot::Sender<Result<(), Status>>>,
}

impl Cloud {
    pub const EBS: Self = Self { window: Duration::from_secs(2), allowed_changes: 1 };

    /// Joins the volume's window, and shares its result.
    pub(super) async fn merge(
        self,
        backend: &Arc<Backend>,
        volume: &str,
        bytes: i64,
        parameters: Parameters,
    ) -> Result<(), Status> {
        let (caller, result) = oneshot::channel();
        {
            let mut ledger = backend.ledger();
            let window = ledger.cloud.windows.entry(volume.into()).or_default();
            let clashes =
                |(name, value)| window.parameters.get(name).is_some_and(|held| held != value);
            if (bytes > 0 && window.bytes > 0 && bytes != window.bytes)
                || parameters.iter().any(clashes)
            {
                return Err(Status::internal("a different change to this volume is waiting"));
            }
            window.bytes = window.bytes.max(bytes);
            window.parameters.extend(parameters);
            window.callers.push(caller);
            if window.callers.len() == 1 {
                // A task of its own, because a caller's cancellation does not stop it.
                tokio::spawn(self.close(backend.clone(), volume.to_owned()));
            }
        }
        let result = result.await.map_err(|_| Status::unavailable("the driver is stopping"))?;
        // As on EBS, no error of an expansion keeps its code.
        result.map_err(|error| if bytes > 0 { Status::internal(error.message()) } else { error })
    }

    async fn close(self, backend: Arc<Backend>, volume: String) {
        tokio::time::sleep(self.window).await;
        let window = backend.ledger().cloud.windows.remove(&volume).unwrap_or_default();
        let result = self.execute(&backend, volume, window.bytes, window.parameters);
        window.callers.into_iter().for_each(|caller| _ = caller.send(result.clone()));
    }

    fn execute(
        self,
        backend: &Backend,
        volume: String,
        bytes: i64,
        parameters: Parameters,
    ) -> Result<(), Status> {
        if parameters.values().any(|value| value == "invalid") {
            return Err(Status::invalid_argument("the cloud rejects this value"));
        }
        let (size, ledger) = (backend.size(&volume)?, backend.ledger());
        let has = |(name, value)| {
            ledger.attributes.get(&volume).and_then(|held| held.get(name)) == Some(value)
        };
        if bytes <= size && parameters.iter().all(has) {
            return Ok(());
        }
        if ledger.cloud.changes.iter().filter(|change| change.volume == volume).count()
            >= self.allowed_changes
        {
            return Err(Status::internal("the volume has been changed too recently"));
        }
        drop(ledger);
        backend.apply(&volume, bytes, parameters.clone())?;
        backend.ledger().cloud.changes.push(CloudChange {
            volume,
            bytes,
            parameters,
            at: Instant::now(),
        });
        Ok(())
    }
}
