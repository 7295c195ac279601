//! Lets responses gather during a backlog, since one wake-up for many costs less than one for each.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

/// With fewer requests in flight, the API server could run out of work during a nap.
const BUSY: usize = 16;
/// For each request in flight, and far less than a server takes over one.
const SHARE: Duration = Duration::from_micros(80);

#[derive(Default)]
pub struct Nap(Arc<AtomicU32>);

impl Nap {
    pub fn adjust(&self, requests: usize) {
        let shares = u32::try_from(requests).ok().filter(|_| requests >= BUSY);
        self.0.store(shares.unwrap_or(0), Relaxed);
    }

    /// What the thread does when it has run out of work, before it waits for more.
    pub fn taker(&self) -> impl Fn() + use<> {
        let shares = self.0.clone();
        move || std::thread::sleep(SHARE * shares.load(Relaxed))
    }
}
