//! Which volumes are published to which nodes.

use std::collections::{BTreeMap, BTreeSet};

use tonic::Status;

use super::{Answer, Backend, Driver, Method, Received, wire::*};

#[derive(Default)]
pub struct Wiring {
    /// The node IDs of each volume that has been published.
    nodes: BTreeMap<String, BTreeSet<String>>,
    requests: Vec<PublishRequest>,
}

impl Driver {
    pub fn nodes_of(&self, volume: &str) -> Vec<String> {
        let ledger = self.backend.ledger();
        ledger.attachments.nodes.get(volume).into_iter().flatten().cloned().collect()
    }

    /// Attaches or detaches a volume behind Kubernetes' back.
    pub fn set_nodes(&self, volume: &str, nodes: &[&str]) {
        let nodes = nodes.iter().map(ToString::to_string).collect();
        self.backend.ledger().attachments.nodes.insert(volume.into(), nodes);
    }

    pub fn publish_requests(&self) -> Vec<PublishRequest> {
        self.backend.ledger().attachments.requests.clone()
    }
}

impl Backend {
    /// The publish context has one key, which is the node's ID.
    pub async fn publish(&self, request: PublishRequest) -> Result<PublishResponse, Status> {
        self.ledger().attachments.requests.push(request.clone());
        let PublishRequest { volume_id, node_id, secrets, volume_capability: capability, .. } =
            request;
        let call = Received::new(Method::Publish, volume_id.clone());
        self.serve(Received { name: node_id.clone(), secrets, capability, ..call }, |_| async {
            let publish_context = [(node_id.clone(), format!("/dev/{volume_id}"))].into();
            self.ledger().attachments.nodes.entry(volume_id).or_default().insert(node_id);
            Ok(PublishResponse { publish_context })
        })
        .await
    }

    pub async fn unpublish(&self, request: UnpublishRequest) -> Result<Empty, Status> {
        let UnpublishRequest { volume_id, node_id, secrets } = request;
        let call = Received::new(Method::Unpublish, volume_id.clone());
        self.serve(Received { name: node_id.clone(), secrets, ..call }, |_| async {
            let mut ledger = self.ledger();
            let nodes = ledger.attachments.nodes.entry(volume_id).or_default();
            nodes.retain(|other| !node_id.is_empty() && *other != node_id);
            Ok(Empty {})
        })
        .await
    }

    /// A token is the index of its page's first volume, and is recorded as the call's name.
    pub async fn list_volumes(
        &self,
        request: ListVolumesRequest,
    ) -> Result<ListVolumesResponse, Status> {
        let ListVolumesRequest { max_entries, starting_token } = request;
        let start = starting_token.parse().unwrap_or(0);
        let limit = usize::try_from(max_entries).ok().filter(|limit| *limit > 0);
        let call = Received::new(Method::ListVolumes, String::new());
        self.serve(Received { name: starting_token, ..call }, |answer| async move {
            let ledger = self.ledger();
            let all = &ledger.attachments.nodes;
            let page = all.iter().skip(start).take(limit.unwrap_or(usize::MAX));
            let entries = page.map(|(handle, nodes)| VolumeEntry {
                volume: Some(Volume { volume_id: handle.clone(), ..Volume::default() }),
                status: (answer != Answer::Malformed)
                    .then(|| VolumeStatus { published_node_ids: nodes.iter().cloned().collect() }),
            });
            let entries: Vec<_> = entries.collect();
            let next = Some(start + entries.len()).filter(|next| *next < all.len());
            let next_token = next.map(|next| next.to_string()).unwrap_or_default();
            Ok(ListVolumesResponse { entries, next_token })
        })
        .await
    }
}
