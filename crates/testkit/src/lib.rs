//! What outrigger's tests, demo and benchmark run against: a real etcd and kube-apiserver, a gRPC
//! driver whose volumes are files, and a proxy that injects faults. All of it is on loopback.

mod api;
mod assets;
mod confinement;
pub mod crds;
pub mod driver;
mod launches;
mod orders;
mod plane;
mod process;
pub mod proxy;
mod rbac;
mod sidecar;
mod site;

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::{Result, bail};
pub use api::{Api, merge};
pub use launches::Launch;
pub use plane::{ControlPlane, Controllers, free_port};
pub use process::{Outcome, Process, Scratch};
pub use rustix::process::Signal;
pub use sidecar::{Sidecar, http_get};
pub use site::Site;

pub const GI: i64 = 1 << 30;

/// Generous, because it only ever runs out in a test that fails.
const PATIENCE: Duration = Duration::from_secs(60);

/// Asks until there is an answer. A failing `check` is asked again.
pub async fn eventually<T>(what: &str, mut check: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let started = std::time::Instant::now();
    loop {
        match check().await {
            Ok(answer) => return Ok(answer),
            Err(error) if started.elapsed() > PATIENCE => {
                bail!("gave up waiting for {what}: {error:#}")
            }
            Err(_) => {}
        }
        let pause =
            (started.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(100));
        tokio::time::sleep(pause).await;
    }
}

#[expect(deprecated, reason = "the product's provider, which builds without CMake")]
fn crypto() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
