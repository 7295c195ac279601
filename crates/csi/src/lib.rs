//! Carries the engine's calls to a CSI driver, and keeps track of whether it is there.

mod calls;
mod connection;
mod handshake;
mod messages;

pub use connection::{Connection, Measurement, Observer, Socket};
pub use handshake::Presence;

/// The generated messages, and the server side for the test kit.
pub mod wire {
    tonic::include_proto!("csi.v1");

    pub mod modify {
        tonic::include_proto!("modify.v1");
    }
}
