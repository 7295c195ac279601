//! Which volumes are published to which nodes.

use tonic::Status;

use super::{Backend, wire::*};

#[derive(Default)]
pub struct Wiring {}

impl Backend {
    pub async fn publish(&self, _: PublishRequest) -> Result<PublishResponse, Status> {
        Err(Status::unimplemented(""))
    }

    pub async fn unpublish(&self, _: UnpublishRequest) -> Result<Empty, Status> {
        Err(Status::unimplemented(""))
    }

    pub async fn list_volumes(&self, _: ListVolumesRequest) -> Result<ListVolumesResponse, Status> {
        Err(Status::unimplemented(""))
    }
}
