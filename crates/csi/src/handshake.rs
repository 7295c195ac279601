//! Waits for the driver, asks what it is, and starts over when its socket closes.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use outrigger_core::csi::{CallError, Capability, Driver, Secrets};
use tokio::{sync::mpsc::Sender, time::sleep};
use tracing::{info, trace, warn};

use crate::{
    Connection, Socket,
    connection::Invocation,
    wire::{self, ControllerCapability, GroupCapability, NodeCapability, PluginCapability},
};

const REDIAL: Duration = Duration::from_millis(200);
const REPROBE: Duration = Duration::from_secs(1);

/// The driver once it is ready, or `None` when it has gone.
pub type Presence = Option<(Connection, Driver)>;

impl Socket {
    /// Reports each arrival and departure of the driver, until the future is dropped.
    pub async fn attend(&self, timeout: Duration, asks_modify_v1: bool, news: Sender<Presence>) {
        let socket = self.path.display().to_string();
        let mut last_cause = String::new();
        loop {
            let (cause, pause) = match self.connect().await {
                Err(cause) => (cause, REDIAL),
                Ok((mut connection, closed)) => {
                    match connection.introduce(timeout, asks_modify_v1).await {
                        Err(error) => (error.to_string(), REPROBE),
                        Ok(driver) => {
                            let capabilities = &driver.capabilities;
                            info!(driver = &*driver.name, ?capabilities, "Connected to the driver");
                            _ = news.send(Some((connection.clone(), driver))).await;
                            _ = closed.await;
                            _ = news.send(None).await;
                            ("it closed the connection".to_owned(), REDIAL)
                        }
                    }
                }
            };
            if cause != last_cause {
                warn!(
                    socket,
                    cause, "Waiting for the driver; check its container and --csi-address"
                );
                last_cause = cause;
            }
            sleep(pause).await;
        }
    }

    /// Asks the driver once what it is.
    pub async fn meet(&self, timeout: Duration, asks_modify_v1: bool) -> Result<Driver, String> {
        let (mut connection, _) = self.connect().await?;
        connection.introduce(timeout, asks_modify_v1).await.map_err(|error| error.to_string())
    }

    /// Asks over a new connection whether the driver is healthy. `timeout` covers both.
    pub async fn probe(&self, driver: Option<Arc<str>>, timeout: Duration) -> Result<(), String> {
        let probe = async {
            let (mut connection, _) = self.connect().await?;
            connection.driver = driver;
            connection.probe(timeout).await.map_err(|error| error.to_string())
        };
        tokio::time::timeout(timeout, probe)
            .await
            .map_err(|_| format!("no answer within {timeout:?}"))?
    }
}

impl Connection {
    async fn ask<Reply>(&self, method: &'static str, timeout: Duration) -> Result<Reply, CallError>
    where
        Reply: prost::Message + Default + std::fmt::Debug + 'static,
    {
        let secrets = &Secrets::default();
        let invocation = Invocation { method, timeout, role: None, migrated: false, secrets };
        let response = self.unary(invocation, wire::Empty {}).await;
        trace!(method, ?response, "GRPC response");
        response
    }

    async fn probe(&self, timeout: Duration) -> Result<(), CallError> {
        let reply: wire::ProbeResponse = self.ask("/csi.v1.Identity/Probe", timeout).await?;
        match reply.ready {
            Some(ready) if !ready.value => {
                Err(CallError::NotSent("the driver is not ready".into()))
            }
            _ => Ok(()),
        }
    }

    async fn listed<T: TryFrom<i32>>(
        &self,
        method: &'static str,
        timeout: Duration,
    ) -> Result<Vec<T>, CallError> {
        let reply: wire::Capabilities = self.ask(method, timeout).await?;
        Ok(reply
            .capabilities
            .iter()
            .filter_map(|entry| entry.rpc?.r#type.try_into().ok())
            .collect())
    }

    async fn introduce(
        &mut self,
        timeout: Duration,
        asks_modify_v1: bool,
    ) -> Result<Driver, CallError> {
        self.probe(timeout).await?;
        let info: wire::PluginInfo = self.ask("/csi.v1.Identity/GetPluginInfo", timeout).await?;
        if info.name.is_empty() {
            return Err(CallError::Nonsense("its name is empty".into()));
        }
        let name = self.driver.insert(info.name.into()).clone();

        let mut capabilities = BTreeSet::new();
        let services = self.listed("/csi.v1.Identity/GetPluginCapabilities", timeout).await?;
        if services.contains(&PluginCapability::ControllerService) {
            capabilities.insert(Capability::ControllerService);
            let calls =
                self.listed("/csi.v1.Controller/ControllerGetCapabilities", timeout).await?;
            capabilities.extend(calls.into_iter().filter_map(|call| match call {
                ControllerCapability::ExpandVolume => Some(Capability::Expand),
                ControllerCapability::ModifyVolume => Some(Capability::Modify),
                ControllerCapability::SingleNodeMultiWriter => {
                    Some(Capability::SingleNodeMultiWriter)
                }
                ControllerCapability::CreateDeleteVolume => Some(Capability::CreateDelete),
                ControllerCapability::CloneVolume => Some(Capability::Clone),
                ControllerCapability::PublishUnpublishVolume => Some(Capability::Publish),
                ControllerCapability::PublishReadonly => Some(Capability::PublishReadOnly),
                ControllerCapability::ListVolumes => Some(Capability::ListVolumes),
                ControllerCapability::ListVolumesPublishedNodes => {
                    Some(Capability::ListPublishedNodes)
                }
                ControllerCapability::CreateDeleteSnapshot => Some(Capability::Snapshot),
                ControllerCapability::ListSnapshots => Some(Capability::ListSnapshots),
                ControllerCapability::Unknown => None,
            }));
            if !capabilities.contains(&Capability::Expand) {
                let node =
                    optional(self.listed("/csi.v1.Node/NodeGetCapabilities", timeout).await)?;
                let expands =
                    node.is_some_and(|calls| calls.contains(&NodeCapability::ExpandVolume));
                capabilities.extend(expands.then_some(Capability::NodeExpand));
            }
        }
        if services.contains(&PluginCapability::VolumeAccessibilityConstraints) {
            capabilities.insert(Capability::Topology);
        }
        if services.contains(&PluginCapability::GroupControllerService) {
            let method = "/csi.v1.GroupController/GroupControllerGetCapabilities";
            let calls = optional(self.listed(method, timeout).await)?.unwrap_or_default();
            let groups = calls.contains(&GroupCapability::CreateDeleteGetVolumeGroupSnapshot);
            capabilities.extend(groups.then_some(Capability::GroupSnapshot));
        }
        if asks_modify_v1 {
            let method = "/modify.v1.Modify/GetCSIDriverModificationCapability";
            let served = optional(self.ask::<wire::Empty>(method, timeout).await)?;
            capabilities.extend(served.map(|_| Capability::ModifyProperties));
        }
        Ok(Driver { name, capabilities })
    }
}

/// A driver need not have every service, but a passing fault must not be taken for a "no".
fn optional<T>(result: Result<T, CallError>) -> Result<Option<T>, CallError> {
    match result {
        Err(error) if error.is_final() => Ok(None),
        result => result.map(Some),
    }
}
