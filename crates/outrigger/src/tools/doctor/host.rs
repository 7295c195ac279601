//! The checks on this side of the network: the driver's socket and the ports.

use std::sync::Arc;

use outrigger_core::{
    csi::{Capability, Driver},
    roles::Role,
};
use outrigger_csi::Socket;
use procfs::{
    net::TcpState,
    process::{FDTarget, Process},
};

use super::{Findings, Grade, running_settings};
use crate::{cli::Settings, http};

pub async fn check_driver(settings: &Settings, findings: &mut Findings) -> Option<Driver> {
    if settings.roles == [Role::SnapshotController] {
        return Some(Driver::default());
    }
    let has_modifier = settings.roles.contains(&Role::Modifier);
    let socket = Socket { path: settings.socket.clone(), observer: Arc::new(|_| ()) };
    match socket.meet(settings.handshake_timeout, has_modifier).await {
        Ok(driver) => {
            let capabilities = driver.capabilities.iter().map(|can| format!("{can:?}"));
            findings.ok("driver", format!("{} is ready", driver.name));
            findings.ok("capabilities", capabilities.collect::<Vec<_>>().join(", "));
            // The resizer would run without the modifier, whose absence nothing else would show.
            if has_modifier && !driver.can(Capability::ModifyProperties) {
                let fix = "Enable modify.v1 in the driver, or take the modifier out of --roles.";
                findings.fail(Role::Modifier, "the driver does not serve modify.v1", fix);
            }
            Some(driver)
        }
        Err(cause) => {
            findings.fail(
                "driver",
                format!("{}: {cause}", settings.socket.display()),
                "Check that the driver's container runs, that --csi-address is its socket in a \
                 shared volume, and that this user may write to the socket.",
            );
            findings.note(Grade::Warn, "capabilities", "unknown, so the checks below assume all");
            None
        }
    }
}

pub async fn check_ports(settings: &Settings, findings: &mut Findings) {
    let ours = running_settings().and_then(|_| ports_of_first_process().ok()).unwrap_or_default();
    for endpoint in &settings.endpoints {
        let address = &endpoint.address;
        if ours.contains(&address.port) {
            findings.ok("port", format!("{address} is served by the outrigger in this container"));
            continue;
        }
        match http::bind(endpoint).await {
            Ok(_) => findings.ok("port", format!("{address} is free")),
            Err(error) => findings.fail(
                "port",
                format!("{address}: {error}"),
                "Choose another port. If a replica on the same node has it, keep them apart with \
                 pod anti-affinity.",
            ),
        }
    }
}

fn ports_of_first_process() -> procfs::ProcResult<Vec<u16>> {
    let process = Process::new(1)?;
    let files: Vec<_> = process.fd()?.flatten().map(|file| file.target).collect();
    let sockets = process.tcp()?.into_iter().chain(process.tcp6().unwrap_or_default());
    let listeners = sockets.filter(|socket| {
        socket.state == TcpState::Listen
            && files
                .iter()
                .any(|file| matches!(file, FDTarget::Socket(inode) if *inode == socket.inode))
    });
    Ok(listeners.map(|socket| socket.local_address.port()).collect())
}
