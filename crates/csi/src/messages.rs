//! Between the core's types and the generated messages.

use outrigger_core::csi::{
    ContentSource, CreatedVolume, GroupSnapshotState, Mount, Parameters, Reply, SnapshotState,
    VolumeCapability, VolumeRequest,
};

use crate::wire;

impl From<VolumeCapability> for wire::VolumeCapability {
    fn from(VolumeCapability { mode, mount }: VolumeCapability) -> Self {
        use wire::volume_capability::{self as parts, AccessType};
        let access_type = match mount {
            Some(Mount { fs_type, flags }) => {
                AccessType::Mount(parts::Mount { fs_type, mount_flags: flags })
            }
            None => AccessType::Block(wire::Empty {}),
        };
        let access_mode = Some(parts::AccessMode { mode: mode as i32 });
        Self { access_type: Some(access_type), access_mode }
    }
}

pub fn at_least(required_bytes: i64) -> Option<wire::CapacityRange> {
    Some(wire::CapacityRange { required_bytes, limit_bytes: 0 })
}

pub fn create_volume(request: VolumeRequest, secrets: Parameters) -> wire::CreateVolumeRequest {
    use wire::content_source::{Handle, Type};
    let source = request.source.map(|source| match source {
        ContentSource::Snapshot(id) => Type::Snapshot(Handle { id }),
        ContentSource::Volume(id) => Type::Volume(Handle { id }),
    });
    let requisite: Vec<_> =
        request.requisite.iter().cloned().map(|segments| wire::Topology { segments }).collect();
    let rotated = requisite.iter().cycle().skip(request.first_preferred % requisite.len().max(1));
    let preferred: Vec<_> = rotated.take(requisite.len()).cloned().collect();
    wire::CreateVolumeRequest {
        name: request.name,
        capacity_range: at_least(request.bytes),
        volume_capabilities: request.capabilities.into_iter().map(Into::into).collect(),
        parameters: request.parameters,
        secrets,
        volume_content_source: source.map(|source| wire::ContentSource { r#type: Some(source) }),
        accessibility_requirements: (!requisite.is_empty())
            .then_some(wire::TopologyRequirement { requisite, preferred }),
        mutable_parameters: request.mutable_parameters,
    }
}

pub fn done(_: wire::Empty) -> Reply {
    Reply::Done
}

pub fn expanded(reply: wire::ExpandResponse) -> Reply {
    let node_expansion_required = reply.node_expansion_required;
    Reply::Expanded { bytes: reply.capacity_bytes, node_expansion_required }
}

pub fn created(reply: wire::CreateVolumeResponse) -> Reply {
    let volume = reply.volume.unwrap_or_default();
    Reply::Created(Box::new(CreatedVolume {
        handle: volume.volume_id,
        bytes: volume.capacity_bytes,
        context: volume.volume_context,
        has_source: volume.content_source.is_some(),
        topology: volume.accessible_topology.into_iter().map(|t| t.segments).collect(),
    }))
}

pub fn capacity(reply: wire::CapacityResponse) -> Reply {
    let largest_volume = reply.maximum_volume_size.map(|size| size.value);
    Reply::Capacity { available: reply.available_capacity, largest_volume }
}

pub fn volumes(reply: wire::ListVolumesResponse) -> Reply {
    let published = reply
        .entries
        .into_iter()
        .filter_map(|entry| Some((entry.volume?.volume_id, entry.status?.published_node_ids)));
    Reply::Volumes { published: published.collect(), next: reply.next_token }
}

pub fn snapshots(entries: Vec<wire::SnapshotEntry>) -> Reply {
    Reply::Snapshots(entries.into_iter().filter_map(|entry| entry.snapshot).map(snapshot).collect())
}

pub fn group_snapshot(reply: wire::GroupResponse) -> Reply {
    let group = reply.group_snapshot.unwrap_or_default();
    Reply::GroupSnapshot(GroupSnapshotState {
        handle: group.group_snapshot_id,
        members: group.snapshots.into_iter().map(snapshot).collect(),
        created: group.creation_time.and_then(timestamp),
        is_ready: group.ready_to_use,
    })
}

fn snapshot(snapshot: wire::Snapshot) -> SnapshotState {
    SnapshotState {
        handle: snapshot.snapshot_id,
        volume: snapshot.source_volume_id,
        bytes: snapshot.size_bytes,
        created: snapshot.creation_time.and_then(timestamp),
        is_ready: snapshot.ready_to_use,
        group: snapshot.group_snapshot_id,
    }
}

fn timestamp(time: wire::Timestamp) -> Option<jiff::Timestamp> {
    jiff::Timestamp::new(time.seconds, time.nanos).ok()
}
