//! Snapshots, which are copies of their volumes' files. A handle is `snap-` and the name.

use std::{collections::BTreeMap, fs, time::SystemTime};

use anyhow::Result;
use tonic::Status;

use super::{Answer, Backend, Driver, Method, Received, wire::*};

#[derive(Default)]
pub struct Shelf {
    /// By handle, the members of groups too.
    taken: BTreeMap<String, Snapshot>,
}

impl Driver {
    /// The handles of the snapshots that exist. `file` gives the data of each.
    pub fn snapshots(&self) -> Vec<String> {
        self.backend.ledger().snapshots.taken.keys().cloned().collect()
    }

    /// Takes a snapshot without a call, as a part of `group` unless that is empty.
    pub fn add_snapshot(&self, handle: &str, volume: &str, group: &str) -> Result<()> {
        Ok(self.backend.take(handle, volume, group).map(drop)?)
    }
}

/// A snapshot as this answer shows it.
fn shown(snapshot: Snapshot, answer: &Answer) -> Snapshot {
    let size_bytes = if let Answer::Size(bytes) = answer { *bytes } else { snapshot.size_bytes };
    Snapshot { size_bytes, ready_to_use: *answer != Answer::NotReady, ..snapshot }
}

impl Backend {
    /// Like the NFS driver, it copies the volume again when it is asked again.
    fn take(&self, handle: &str, volume: &str, group: &str) -> Result<Snapshot, Status> {
        self.copy(volume, handle)?;
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let (seconds, nanos) = (now.as_secs().cast_signed(), now.subsec_nanos().cast_signed());
        let snapshot = Snapshot {
            size_bytes: self.size(handle)?,
            snapshot_id: handle.into(),
            source_volume_id: volume.into(),
            creation_time: Some(Timestamp { seconds, nanos }),
            ready_to_use: true,
            group_snapshot_id: group.into(),
        };
        Ok(self.ledger().snapshots.taken.entry(handle.into()).or_insert(snapshot).clone())
    }

    fn discard(&self, handle: &str) {
        if self.ledger().snapshots.taken.remove(handle).is_some() {
            _ = fs::remove_file(self.file(handle));
        }
    }

    fn members(&self, group: &str) -> Vec<Snapshot> {
        let taken = &self.ledger().snapshots.taken;
        taken.values().filter(|snapshot| snapshot.group_snapshot_id == group).cloned().collect()
    }

    fn group(&self, handle: String, answer: &Answer) -> Result<GroupResponse, Status> {
        let snapshots: Vec<_> =
            self.members(&handle).into_iter().map(|member| shown(member, answer)).collect();
        let first = snapshots.first().ok_or(Status::not_found("no such group"))?;
        let (creation_time, ready_to_use) = (first.creation_time, first.ready_to_use);
        let group =
            GroupSnapshot { group_snapshot_id: handle, snapshots, creation_time, ready_to_use };
        Ok(GroupResponse { group_snapshot: (*answer != Answer::Malformed).then_some(group) })
    }

    pub async fn create_snapshot(
        &self,
        request: CreateSnapshotRequest,
    ) -> Result<SnapshotEntry, Status> {
        let CreateSnapshotRequest { source_volume_id: volume, name, secrets, parameters } = request;
        let handle = format!("snap-{name}");
        let call = Received::new(Method::CreateSnapshot, volume.clone());
        self.serve(Received { name, parameters, secrets, ..call }, |answer| async move {
            let snapshot = shown(self.take(&handle, &volume, "")?, &answer);
            Ok(SnapshotEntry { snapshot: (answer != Answer::Malformed).then_some(snapshot) })
        })
        .await
    }

    pub async fn delete_snapshot(&self, request: DeleteRequest) -> Result<Empty, Status> {
        let DeleteRequest { id, secrets } = request;
        let call = Received { secrets, ..Received::new(Method::DeleteSnapshot, id.clone()) };
        self.serve(call, |_| async {
            self.discard(&id);
            Ok(Empty {})
        })
        .await
    }

    pub async fn list_snapshots(
        &self,
        request: ListSnapshotsRequest,
    ) -> Result<ListSnapshotsResponse, Status> {
        let ListSnapshotsRequest { snapshot_id: id, secrets } = request;
        let call = Received { secrets, ..Received::new(Method::ListSnapshots, id.clone()) };
        self.serve(call, |answer| async move {
            let found = self.ledger().snapshots.taken.get(&id).cloned();
            let entry = found.map(|snapshot| match answer {
                Answer::Malformed => Snapshot { snapshot_id: "another".into(), ..snapshot },
                _ => shown(snapshot, &answer),
            });
            let entries = entry.into_iter().map(|found| SnapshotEntry { snapshot: Some(found) });
            Ok(ListSnapshotsResponse { entries: entries.collect() })
        })
        .await
    }

    /// The call's `volume` is the handles, joined by commas.
    pub async fn create_group(&self, request: CreateGroupRequest) -> Result<GroupResponse, Status> {
        let CreateGroupRequest { name, source_volume_ids: volumes, secrets, parameters } = request;
        let handle = format!("snap-{name}");
        let call = Received::new(Method::CreateGroupSnapshot, volumes.join(","));
        self.serve(Received { name, parameters, secrets, ..call }, |answer| async move {
            for volume in &volumes {
                self.take(&format!("{handle}-{volume}"), volume, &handle)?;
            }
            self.group(handle, &answer)
        })
        .await
    }

    pub async fn get_group(&self, request: GroupRequest) -> Result<GroupResponse, Status> {
        let call = self.about_group(Method::GetGroupSnapshot, &request)?;
        self.serve(call, |answer| async move { self.group(request.group_snapshot_id, &answer) })
            .await
    }

    pub async fn delete_group(&self, request: GroupRequest) -> Result<Empty, Status> {
        self.serve(self.about_group(Method::DeleteGroupSnapshot, &request)?, |_| async {
            request.snapshot_ids.iter().for_each(|member| self.discard(member));
            Ok(Empty {})
        })
        .await
    }

    /// Refuses a request that does not name each of the group's members, as CSI asks.
    fn about_group(&self, method: Method, request: &GroupRequest) -> Result<Received, Status> {
        let GroupRequest { group_snapshot_id: handle, snapshot_ids, secrets } = request.clone();
        if self.members(&handle).iter().any(|member| !snapshot_ids.contains(&member.snapshot_id)) {
            return Err(Status::invalid_argument("the list of members is incomplete"));
        }
        Ok(Received { secrets, ..Received::new(method, handle) })
    }
}
