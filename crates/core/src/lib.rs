//! Everything that outrigger decides, with no socket, clock or thread.
//!
//! The [`engine`] takes watch events, responses and the time, and gives back requests and calls.
//! It asks the [`roles`] what to do next, and they read the cluster through [`views`].

pub mod api;
pub mod csi;
pub mod engine;
pub mod quantity;
pub mod roles;
pub mod time;
pub mod views;
