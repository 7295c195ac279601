//! Creating and deleting volumes. A volume's handle is `vol-` and its name.

use std::{collections::BTreeMap, fs};

use tonic::Status;

use super::{Answer, Backend, Driver, Method, Received, wire::*};

#[derive(Default)]
pub struct Stock {
    /// By handle.
    created: BTreeMap<String, Volume>,
    requests: Vec<CreateVolumeRequest>,
    capacity_requests: Vec<CapacityRequest>,
}

impl Driver {
    /// The handles of the volumes that were created and not deleted.
    pub fn volumes(&self) -> Vec<String> {
        self.backend.ledger().volumes.created.keys().cloned().collect()
    }

    pub fn create_requests(&self) -> Vec<CreateVolumeRequest> {
        self.backend.ledger().volumes.requests.clone()
    }

    pub fn capacity_requests(&self) -> Vec<CapacityRequest> {
        self.backend.ledger().volumes.capacity_requests.clone()
    }
}

impl Backend {
    pub async fn create_volume(
        &self,
        request: CreateVolumeRequest,
    ) -> Result<CreateVolumeResponse, Status> {
        self.ledger().volumes.requests.push(request.clone());
        let call = Received {
            bytes: request.capacity_range.unwrap_or_default().required_bytes,
            parameters: request.parameters.clone(),
            secrets: request.secrets.clone(),
            ..Received::new(Method::CreateVolume, request.name.clone())
        };
        self.serve(call, |answer| async move {
            let volume = self.make_volume(request)?;
            let volume = match answer {
                Answer::Size(capacity_bytes) => Volume { capacity_bytes, ..volume },
                Answer::Malformed if volume.content_source.is_none() => Volume::default(),
                Answer::Malformed => Volume { content_source: None, ..volume },
                _ => volume,
            };
            Ok(CreateVolumeResponse { volume: Some(volume) })
        })
        .await
    }

    /// Like the NFS driver, it copies the source again when it is asked again.
    fn make_volume(&self, request: CreateVolumeRequest) -> Result<Volume, Status> {
        let handle = format!("vol-{}", request.name);
        match request.volume_content_source.clone().and_then(|source| source.r#type) {
            Some(content_source::Type::Snapshot(from) | content_source::Type::Volume(from)) => {
                self.copy(&from.id, &handle)?;
            }
            None => drop(fs::File::options().create(true).append(true).open(self.file(&handle))?),
        }
        let bytes = request.capacity_range.unwrap_or_default().required_bytes;
        self.apply(&handle, bytes, request.mutable_parameters)?;
        let preferred = request.accessibility_requirements.unwrap_or_default().preferred;
        let volume = Volume {
            capacity_bytes: self.size(&handle)?,
            volume_id: handle.clone(),
            volume_context: request.parameters,
            content_source: request.volume_content_source,
            accessible_topology: preferred.into_iter().take(1).collect(),
        };
        Ok(self.ledger().volumes.created.entry(handle).or_insert(volume).clone())
    }

    pub async fn delete_volume(&self, request: DeleteRequest) -> Result<Empty, Status> {
        let DeleteRequest { id, secrets } = request;
        let call = Received { secrets, ..Received::new(Method::DeleteVolume, id.clone()) };
        self.serve(call, |_| async {
            self.ledger().volumes.created.remove(&id);
            _ = fs::remove_file(self.file(&id));
            Ok(Empty {})
        })
        .await
    }

    pub async fn get_capacity(&self, request: CapacityRequest) -> Result<CapacityResponse, Status> {
        self.ledger().volumes.capacity_requests.push(request);
        self.serve(Received::new(Method::GetCapacity, String::new()), |_| async {
            let (available_capacity, largest) = self.profile().capacity;
            let maximum_volume_size = largest.map(|value| Int64Value { value });
            Ok(CapacityResponse { available_capacity, maximum_volume_size })
        })
        .await
    }

    /// Copies a volume or a snapshot, and leaves the holes of the sparse file as holes.
    pub fn copy(&self, from: &str, to: &str) -> Result<(), Status> {
        use std::io::{Read, Seek, SeekFrom};

        use rustix::fs::{
            SeekFrom::{Data, Hole},
            seek,
        };
        let source =
            fs::File::open(self.file(from)).map_err(|_| Status::not_found("no such source"))?;
        let (mut target, mut end) = (fs::File::create(self.file(to))?, 0);
        while let Ok(start) = seek(&source, Data(end)) {
            end = seek(&source, Hole(start)).map_err(std::io::Error::from)?;
            (&source).seek(SeekFrom::Start(start))?;
            target.seek(SeekFrom::Start(start))?;
            std::io::copy(&mut (&source).take(end - start), &mut target)?;
        }
        Ok(target.set_len(source.metadata()?.len())?)
    }
}
