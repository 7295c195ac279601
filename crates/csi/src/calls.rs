//! The engine's calls on the wire.

use outrigger_core::{
    csi::{Call, CallResult, Mount, Operation, Reply, Secrets, VolumeCapability},
    roles::Role,
};
use tracing::trace;

use crate::{Connection, connection::Invocation, wire};

impl Connection {
    pub async fn call(&self, call: Call, secrets: Secrets) -> CallResult {
        let Call { operation, timeout, migrated, .. } = call;
        let method = path(&operation);
        trace!(method, request = ?operation, "GRPC call");
        let how =
            |role| Invocation { method, timeout, role: Some(role), migrated, secrets: &secrets };
        let secrets = secrets.0.clone();
        let result = match operation {
            Operation::Expand { volume, bytes, capability } => {
                let request = wire::ExpandRequest {
                    volume_id: volume,
                    capacity_range: Some(wire::CapacityRange {
                        required_bytes: bytes,
                        limit_bytes: 0,
                    }),
                    secrets,
                    volume_capability: Some(volume_capability(capability)),
                };
                self.unary(how(Role::Resizer), request).await.map(|reply: wire::ExpandResponse| {
                    let node_expansion_required = reply.node_expansion_required;
                    Reply::Expanded { bytes: reply.capacity_bytes, node_expansion_required }
                })
            }
            Operation::Modify { volume, parameters } => {
                let request = wire::ModifyRequest {
                    volume_id: volume,
                    secrets,
                    mutable_parameters: parameters,
                };
                self.unary(how(Role::Resizer), request).await.map(done)
            }
            Operation::ModifyProperties { volume, parameters } => {
                let request = wire::modify::PropertiesRequest { name: volume, parameters };
                self.unary(how(Role::Modifier), request).await.map(done)
            }
        };
        trace!(method, response = ?result, "GRPC response");
        result
    }
}

fn path(operation: &Operation) -> &'static str {
    match operation {
        Operation::Expand { .. } => "/csi.v1.Controller/ControllerExpandVolume",
        Operation::Modify { .. } => "/csi.v1.Controller/ControllerModifyVolume",
        Operation::ModifyProperties { .. } => "/modify.v1.Modify/ModifyVolumeProperties",
    }
}

fn done(_: wire::Empty) -> Reply {
    Reply::Done
}

fn volume_capability(VolumeCapability { mode, mount }: VolumeCapability) -> wire::VolumeCapability {
    use wire::volume_capability::{self as parts, AccessType};
    let access_type = match mount {
        Some(Mount { fs_type, flags }) => {
            AccessType::Mount(parts::Mount { fs_type, mount_flags: flags })
        }
        None => AccessType::Block(wire::Empty {}),
    };
    let access_mode = Some(parts::AccessMode { mode: mode as i32 });
    wire::VolumeCapability { access_type: Some(access_type), access_mode }
}
