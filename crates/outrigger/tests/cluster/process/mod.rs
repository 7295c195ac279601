mod api_server;
mod driver;
mod election;
mod hand_over;
mod observing;
mod start;

use crate::lab::*;

const ELECT: &str = "--leader-election";
/// A Lease that runs out within a test, and still survives a busy machine.
const SHORT_LEASE: &[&str] = &[
    ELECT,
    "--leader-election-lease-duration=4s",
    "--leader-election-renew-deadline=3s",
    "--leader-election-retry-period=1s",
];
/// A Lease that outlasts a test, so that only a release can pass it on.
const LONG_LEASE: &[&str] = &[
    ELECT,
    "--leader-election-lease-duration=10m",
    "--leader-election-renew-deadline=5m",
    "--leader-election-retry-period=1s",
];
const LEADS: &str = r#"outrigger_leader{role="resizer"} 1"#;
const RENEWAL: &str = "update leases";

fn paused(reason: &str) -> String {
    format!(r#"outrigger_role_paused{{reason="{reason}",role="resizer"}} 1"#)
}

impl Lab {
    fn leases(&self) -> String {
        format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", self.namespace)
    }

    fn lease_name(&self) -> String {
        format!("external-resizer-{}-csi-test", self.namespace)
    }

    fn lease(&self) -> String {
        format!("{}/{}", self.leases(), self.lease_name())
    }

    async fn holder_is(&self, holder: &str) -> Result<Value> {
        self.api.until(&self.lease(), json!({"spec": {"holderIdentity": holder}})).await
    }

    /// Writes the Lease as another elector would.
    async fn give_lease_to(&self, holder: &str, seconds: u32) -> Result<()> {
        let now = format!("{:.6}", jiff::Timestamp::now());
        let spec =
            json!({"holderIdentity": holder, "leaseDurationSeconds": seconds, "renewTime": now});
        let lease = json!({"metadata": {"name": self.lease_name()}, "spec": spec});
        match self.api.exists(&self.lease()).await? {
            true => self.api.patch(&self.lease(), lease).await.map(drop),
            false => self.api.create(&self.leases(), lease).await.map(drop),
        }
    }

    async fn leader(&self, flags: &[&str]) -> Result<Sidecar> {
        let leader = self.run(flags)?;
        leader.shows(LEADS).await?;
        Ok(leader)
    }

    /// A second replica, with a proxy of its own.
    async fn standby(&self, flags: &[&str]) -> Result<(Sidecar, Proxy)> {
        let proxy = Proxy::start(&self.plane).await?;
        let standby = self.run_through(&proxy, flags)?;
        standby.logs(&["Standing by"]).await?;
        Ok((standby, proxy))
    }

    /// Waits for this many more renewals, which is also a way to let time pass.
    async fn renewals(&self, count: usize) -> Result<()> {
        self.sends(RENEWAL, self.proxy.seen(RENEWAL).len() + count).await
    }
}

fn host() -> String {
    outrigger_core::engine::sanitize(&gethostname::gethostname().to_string_lossy())
}
