//! The driver's gRPC surface.

use std::sync::Arc;

use outrigger_csi::wire::{
    controller_server::{Controller, ControllerServer},
    group_controller_server::{GroupController, GroupControllerServer},
    identity_server::{Identity, IdentityServer},
    modify::modify_server::{Modify, ModifyServer},
    node_server::{Node, NodeServer},
    volume_capability::AccessType,
    *,
};
use tonic::{Request, Response, Status, async_trait, service::Routes};

use super::{Backend, Method, Received};

type Reply<T> = Result<Response<T>, Status>;

#[derive(Clone)]
struct Service(Arc<Backend>);

pub fn routes(backend: &Arc<Backend>) -> Routes {
    let (service, profile) = (Service(backend.clone()), backend.profile());
    let mut routes = Routes::builder();
    routes.add_service(IdentityServer::new(service.clone()));
    if profile.controller.is_some() {
        routes.add_service(ControllerServer::new(service.clone()));
    }
    if profile.serves_groups {
        routes.add_service(GroupControllerServer::new(service.clone()));
    }
    if profile.node_expands.is_some() {
        routes.add_service(NodeServer::new(service.clone()));
    }
    if profile.serves_modify_v1 {
        routes.add_service(ModifyServer::new(service));
    }
    routes.routes().prepare()
}

fn listed(numbers: impl IntoIterator<Item = impl Into<i32>>) -> Reply<Capabilities> {
    let entry =
        |number: i32| capabilities::Entry { rpc: Some(capabilities::Number { r#type: number }) };
    Ok(Capabilities { capabilities: numbers.into_iter().map(|n| entry(n.into())).collect() }.into())
}

#[async_trait]
impl Identity for Service {
    async fn get_plugin_info(&self, _: Request<Empty>) -> Reply<PluginInfo> {
        Ok(PluginInfo { name: self.0.profile().name, vendor_version: "test".into() }.into())
    }

    async fn get_plugin_capabilities(&self, _: Request<Empty>) -> Reply<Capabilities> {
        let profile = self.0.profile();
        let services = [
            profile.controller.map(|_| PluginCapability::ControllerService),
            profile.has_topology.then_some(PluginCapability::VolumeAccessibilityConstraints),
            profile.serves_groups.then_some(PluginCapability::GroupControllerService),
        ];
        listed(services.into_iter().flatten())
    }

    async fn probe(&self, _: Request<Empty>) -> Reply<ProbeResponse> {
        Ok(ProbeResponse {
            ready: Some(probe_response::Ready { value: self.0.profile().is_ready }),
        }
        .into())
    }
}

#[async_trait]
impl Controller for Service {
    async fn controller_get_capabilities(&self, _: Request<Empty>) -> Reply<Capabilities> {
        listed(self.0.profile().controller.unwrap_or_default())
    }

    async fn controller_expand_volume(
        &self,
        request: Request<ExpandRequest>,
    ) -> Reply<ExpandResponse> {
        let ExpandRequest { volume_id, capacity_range, secrets, volume_capability: capability } =
            request.into_inner();
        let range = capacity_range.filter(|range| range.limit_bytes == 0);
        let bytes =
            range.ok_or(Status::invalid_argument("expected a size and no limit"))?.required_bytes;
        let access = capability.as_ref().and_then(|capability| capability.access_type.as_ref());
        let node_expansion_required =
            self.0.profile().needs_node && !matches!(access, Some(AccessType::Block(_)));
        let call =
            Received { bytes, secrets, capability, ..Received::new(Method::Expand, volume_id) };
        Ok(ExpandResponse { capacity_bytes: self.0.change(call).await?, node_expansion_required }
            .into())
    }

    async fn controller_modify_volume(&self, request: Request<ModifyRequest>) -> Reply<Empty> {
        let ModifyRequest { volume_id, secrets, mutable_parameters: parameters } =
            request.into_inner();
        self.0
            .change(Received { parameters, secrets, ..Received::new(Method::Modify, volume_id) })
            .await?;
        Ok(Empty {}.into())
    }

    async fn create_volume(
        &self,
        request: Request<CreateVolumeRequest>,
    ) -> Reply<CreateVolumeResponse> {
        self.0.create_volume(request.into_inner()).await.map(Response::new)
    }

    async fn delete_volume(&self, request: Request<DeleteRequest>) -> Reply<Empty> {
        self.0.delete_volume(request.into_inner()).await.map(Response::new)
    }

    async fn get_capacity(&self, request: Request<CapacityRequest>) -> Reply<CapacityResponse> {
        self.0.get_capacity(request.into_inner()).await.map(Response::new)
    }

    async fn controller_publish_volume(
        &self,
        request: Request<PublishRequest>,
    ) -> Reply<PublishResponse> {
        self.0.publish(request.into_inner()).await.map(Response::new)
    }

    async fn controller_unpublish_volume(
        &self,
        request: Request<UnpublishRequest>,
    ) -> Reply<Empty> {
        self.0.unpublish(request.into_inner()).await.map(Response::new)
    }

    async fn list_volumes(
        &self,
        request: Request<ListVolumesRequest>,
    ) -> Reply<ListVolumesResponse> {
        self.0.list_volumes(request.into_inner()).await.map(Response::new)
    }

    async fn create_snapshot(
        &self,
        request: Request<CreateSnapshotRequest>,
    ) -> Reply<SnapshotEntry> {
        self.0.create_snapshot(request.into_inner()).await.map(Response::new)
    }

    async fn delete_snapshot(&self, request: Request<DeleteRequest>) -> Reply<Empty> {
        self.0.delete_snapshot(request.into_inner()).await.map(Response::new)
    }

    async fn list_snapshots(
        &self,
        request: Request<ListSnapshotsRequest>,
    ) -> Reply<ListSnapshotsResponse> {
        self.0.list_snapshots(request.into_inner()).await.map(Response::new)
    }
}

#[async_trait]
impl GroupController for Service {
    async fn group_controller_get_capabilities(&self, _: Request<Empty>) -> Reply<Capabilities> {
        listed([GroupCapability::CreateDeleteGetVolumeGroupSnapshot])
    }

    async fn create_volume_group_snapshot(
        &self,
        request: Request<CreateGroupRequest>,
    ) -> Reply<GroupResponse> {
        self.0.create_group(request.into_inner()).await.map(Response::new)
    }

    async fn get_volume_group_snapshot(
        &self,
        request: Request<GroupRequest>,
    ) -> Reply<GroupResponse> {
        self.0.get_group(request.into_inner()).await.map(Response::new)
    }

    async fn delete_volume_group_snapshot(&self, request: Request<GroupRequest>) -> Reply<Empty> {
        self.0.delete_group(request.into_inner()).await.map(Response::new)
    }
}

#[async_trait]
impl Node for Service {
    async fn node_get_info(&self, _: Request<Empty>) -> Reply<NodeInfo> {
        let segments = self.0.profile().own_segment;
        Ok(NodeInfo { accessible_topology: Some(Topology { segments }) }.into())
    }

    async fn node_get_capabilities(&self, _: Request<Empty>) -> Reply<Capabilities> {
        listed(
            (self.0.profile().node_expands == Some(true)).then_some(NodeCapability::ExpandVolume),
        )
    }
}

#[async_trait]
impl Modify for Service {
    async fn get_csi_driver_modification_capability(
        &self,
        _: Request<modify::Empty>,
    ) -> Reply<modify::Empty> {
        Ok(modify::Empty {}.into())
    }

    async fn modify_volume_properties(
        &self,
        request: Request<modify::PropertiesRequest>,
    ) -> Reply<modify::Empty> {
        let modify::PropertiesRequest { name, parameters } = request.into_inner();
        self.0
            .change(Received { parameters, ..Received::new(Method::ModifyProperties, name) })
            .await?;
        Ok(modify::Empty {}.into())
    }
}
