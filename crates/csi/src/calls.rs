//! The engine's calls on the wire.

use outrigger_core::{
    csi::{Call, CallResult, Method, Operation, Reply, Secrets},
    roles::Role,
};
use tracing::trace;

use crate::{Connection, connection::Invocation, messages::*, wire};

impl Connection {
    pub async fn call(&self, call: Call, secrets: Secrets) -> CallResult {
        let (role, method) = route(call.method());
        let Call { operation, timeout, migrated, .. } = call;
        trace!(method, request = ?operation, "GRPC call");
        let how = Invocation { method, timeout, role: Some(role), migrated, secrets: &secrets };
        let result = self.perform(how, operation).await;
        trace!(method, response = ?result, "GRPC response");
        result
    }

    async fn perform(&self, how: Invocation<'_>, operation: Operation) -> CallResult {
        let secrets = how.secrets.0.clone();
        match operation {
            Operation::Expand { volume: volume_id, bytes, capability } => {
                let (capacity_range, volume_capability) =
                    (at_least(bytes), Some(capability.into()));
                let request =
                    wire::ExpandRequest { volume_id, capacity_range, secrets, volume_capability };
                self.unary(how, request).await.map(expanded)
            }
            Operation::Modify { volume: volume_id, parameters: mutable_parameters } => {
                let request = wire::ModifyRequest { volume_id, secrets, mutable_parameters };
                self.unary(how, request).await.map(done)
            }
            Operation::ModifyProperties { volume: name, parameters } => self
                .unary(how, wire::modify::PropertiesRequest { name, parameters })
                .await
                .map(done),
            Operation::CreateVolume(request) => {
                self.unary(how, create_volume(*request, secrets)).await.map(created)
            }
            Operation::DeleteVolume { volume: id } | Operation::DeleteSnapshot { snapshot: id } => {
                self.unary(how, wire::DeleteRequest { id, secrets }).await.map(done)
            }
            Operation::GetCapacity { capabilities, parameters, segment } => {
                let request = wire::CapacityRequest {
                    volume_capabilities: capabilities.into_iter().map(Into::into).collect(),
                    parameters,
                    accessible_topology: Some(wire::Topology { segments: segment }),
                };
                self.unary(how, request).await.map(capacity)
            }
            Operation::NodeInfo => {
                let info: wire::NodeInfo = self.unary(how, wire::Empty {}).await?;
                Ok(Reply::NodeInfo(info.accessible_topology.unwrap_or_default().segments))
            }
            Operation::Publish { volume, node, capability, is_read_only, context } => {
                let request = wire::PublishRequest {
                    volume_id: volume,
                    node_id: node,
                    volume_capability: Some(capability.into()),
                    readonly: is_read_only,
                    secrets,
                    volume_context: context,
                };
                let reply: wire::PublishResponse = self.unary(how, request).await?;
                Ok(Reply::Published(reply.publish_context))
            }
            Operation::Unpublish { volume: volume_id, node: node_id } => self
                .unary(how, wire::UnpublishRequest { volume_id, node_id, secrets })
                .await
                .map(done),
            Operation::ListVolumes { max_entries, token: starting_token } => self
                .unary(how, wire::ListVolumesRequest { max_entries, starting_token })
                .await
                .map(volumes),
            Operation::CreateSnapshot { name, volume: source_volume_id, parameters } => {
                let request =
                    wire::CreateSnapshotRequest { source_volume_id, name, secrets, parameters };
                Ok(snapshots(vec![self.unary(how, request).await?]))
            }
            Operation::ListSnapshots { snapshot: snapshot_id } => {
                let request = wire::ListSnapshotsRequest { snapshot_id, secrets };
                let reply: wire::ListSnapshotsResponse = self.unary(how, request).await?;
                Ok(snapshots(reply.entries))
            }
            Operation::CreateGroupSnapshot { name, volumes: source_volume_ids, parameters } => {
                let request =
                    wire::CreateGroupRequest { name, source_volume_ids, secrets, parameters };
                self.unary(how, request).await.map(group_snapshot)
            }
            Operation::GetGroupSnapshot { group: group_snapshot_id, snapshots: snapshot_ids } => {
                let request = wire::GroupRequest { group_snapshot_id, snapshot_ids, secrets };
                self.unary(how, request).await.map(group_snapshot)
            }
            Operation::DeleteGroupSnapshot {
                group: group_snapshot_id,
                snapshots: snapshot_ids,
            } => {
                let request = wire::GroupRequest { group_snapshot_id, snapshot_ids, secrets };
                self.unary(how, request).await.map(done)
            }
        }
    }
}

/// The role whose metrics count a call, and its path.
fn route(method: Method) -> (Role, &'static str) {
    use Method::*;
    use Role::*;
    match method {
        Expand => (Resizer, "/csi.v1.Controller/ControllerExpandVolume"),
        Modify => (Resizer, "/csi.v1.Controller/ControllerModifyVolume"),
        ModifyProperties => (Modifier, "/modify.v1.Modify/ModifyVolumeProperties"),
        CreateVolume => (Provisioner, "/csi.v1.Controller/CreateVolume"),
        DeleteVolume => (Provisioner, "/csi.v1.Controller/DeleteVolume"),
        GetCapacity => (Provisioner, "/csi.v1.Controller/GetCapacity"),
        NodeInfo => (Provisioner, "/csi.v1.Node/NodeGetInfo"),
        Publish => (Attacher, "/csi.v1.Controller/ControllerPublishVolume"),
        Unpublish => (Attacher, "/csi.v1.Controller/ControllerUnpublishVolume"),
        ListVolumes => (Attacher, "/csi.v1.Controller/ListVolumes"),
        CreateSnapshot => (Snapshotter, "/csi.v1.Controller/CreateSnapshot"),
        DeleteSnapshot => (Snapshotter, "/csi.v1.Controller/DeleteSnapshot"),
        ListSnapshots => (Snapshotter, "/csi.v1.Controller/ListSnapshots"),
        CreateGroupSnapshot => (Snapshotter, "/csi.v1.GroupController/CreateVolumeGroupSnapshot"),
        GetGroupSnapshot => (Snapshotter, "/csi.v1.GroupController/GetVolumeGroupSnapshot"),
        DeleteGroupSnapshot => (Snapshotter, "/csi.v1.GroupController/DeleteVolumeGroupSnapshot"),
    }
}
