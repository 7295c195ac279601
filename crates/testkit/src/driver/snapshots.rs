//! Snapshots, which are copies of their volumes' files.

use tonic::Status;

use super::{Backend, wire::*};

#[derive(Default)]
pub struct Shelf {}

impl Backend {
    pub async fn create_snapshot(&self, _: CreateSnapshotRequest) -> Result<SnapshotEntry, Status> {
        Err(Status::unimplemented(""))
    }

    pub async fn delete_snapshot(&self, _: DeleteRequest) -> Result<Empty, Status> {
        Err(Status::unimplemented(""))
    }

    pub async fn list_snapshots(
        &self,
        _: ListSnapshotsRequest,
    ) -> Result<ListSnapshotsResponse, Status> {
        Err(Status::unimplemented(""))
    }

    pub async fn create_group(&self, _: CreateGroupRequest) -> Result<GroupResponse, Status> {
        Err(Status::unimplemented(""))
    }

    pub async fn get_group(&self, _: GroupRequest) -> Result<GroupResponse, Status> {
        Err(Status::unimplemented(""))
    }

    pub async fn delete_group(&self, _: GroupRequest) -> Result<Empty, Status> {
        Err(Status::unimplemented(""))
    }
}
