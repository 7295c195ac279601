//! Carries the engine's requests and feeds to the Kubernetes API server.
//!
//! Nothing is queued or sent twice here. The engine does both, so that every request leaves
//! directly after its leadership check.

mod client;
mod config;
mod feed;
mod list;
mod pool;
mod route;
mod status;
mod survey;
mod transport;

pub use client::Client;
pub use config::{ConfigError, Connection};
pub use transport::Transport;
