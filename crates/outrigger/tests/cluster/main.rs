//! The real binary, against a real etcd and kube-apiserver and a driver on a real socket.
//!
//! A test whose name starts with `trap_` covers a fault that the Go sidecars have or once had.

mod attacher;
mod lab;
mod launches;
mod process;
mod provisioner;
mod resizer;
mod snapshots;
mod tools;
mod whole_pod;
