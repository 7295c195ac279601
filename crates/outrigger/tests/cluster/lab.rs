//! What every test starts from: a site of its own, and a proxy in front of the API server.

pub use std::time::{Duration, Instant};
use std::{ops::Deref, path::Path, sync::Arc};

pub use anyhow::{Context, Result, ensure};
use outrigger_testkit::{ControlPlane, Site};
pub use outrigger_testkit::{
    Controllers, GI, Sidecar, Signal,
    driver::{Answer, Cloud, Code, ControllerCapability::*, Method, Profile},
    eventually, http_get, merge,
    proxy::{Fault, Proxy},
};
pub use serde_json::{Value, json};

pub const OUTRIGGER: &str = env!("CARGO_BIN_EXE_outrigger");
/// For tests that wait for a retry, and for tests that must not see one.
pub const QUICK: &str = "--retry-interval-start=50ms";
pub const NEVER: &str = "--retry-interval-start=5m";

pub struct Lab {
    site: Site,
    pub proxy: Proxy,
    pub roles: &'static [&'static str],
}

impl Deref for Lab {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

impl Lab {
    pub async fn open(
        roles: &'static [&'static str],
        controllers: Controllers,
        profile: Profile,
    ) -> Result<Self> {
        Self::on(ControlPlane::shared(controllers).await?, roles, profile).await
    }

    pub async fn on(
        plane: Arc<ControlPlane>,
        roles: &'static [&'static str],
        profile: Profile,
    ) -> Result<Self> {
        let proxy = Proxy::start(&plane).await?;
        Ok(Self { site: Site::new(plane, profile, roles).await?, proxy, roles })
    }

    /// A lab for the resizer and the modifier, with a bound 1Gi claim `c`.
    pub async fn with(profile: Profile) -> Result<Self> {
        let lab = Self::open(&["resizer", "modifier"], Controllers::Absent, profile).await?;
        lab.claim("c").await?;
        Ok(lab)
    }

    pub async fn new() -> Result<Self> {
        Self::with(Profile::default()).await
    }

    /// Starts `outrigger run` with the lab's roles.
    pub fn run(&self, flags: &[&str]) -> Result<Sidecar> {
        self.run_through(&self.proxy, flags)
    }

    pub fn run_through(&self, proxy: &Proxy, flags: &[&str]) -> Result<Sidecar> {
        let roles = format!("--roles={}", self.roles.join(","));
        let namespace = format!("--leader-election-namespace={}", self.namespace);
        let usual = ["run", &roles, &namespace, "--v=4", "--http-endpoint=127.0.0.1:0"];
        self.launch(Path::new(OUTRIGGER), &[&usual, flags].concat(), proxy.port)
    }

    pub fn command(&self, args: &[&str]) -> Result<Sidecar> {
        self.launch(Path::new(OUTRIGGER), args, self.proxy.port)
    }

    pub async fn claim(&self, name: &str) -> Result<()> {
        self.bound_claim(name, json!({}), json!({})).await
    }

    pub async fn request(&self, claim: &str, size: &str) -> Result<()> {
        self.edit(claim, sized(size)).await.map(drop)
    }

    pub async fn status(&self, claim: &str, pattern: Value) -> Result<Value> {
        self.api.until(&self.claim_path(claim), json!({"status": pattern})).await
    }

    pub async fn reaches(&self, claim: &str, size: &str) -> Result<Value> {
        self.status(claim, json!({"capacity": {"storage": size}})).await
    }

    /// Shows that work is being done, by having a new claim of this name resized.
    pub async fn works(&self, name: &str) -> Result<()> {
        self.claim(name).await?;
        self.request(name, "2Gi").await?;
        self.reaches(name, "2Gi").await.map(drop)
    }

    /// The sizes that the driver has been asked for, in GiB.
    pub fn sizes_asked(&self, volume: &str) -> Vec<f64> {
        let calls = self.driver.calls(Method::Expand).into_iter();
        calls.filter(|call| call.volume == volume).map(|c| c.bytes as f64 / GI as f64).collect()
    }

    /// Waits for an event with this reason, and gives its message.
    pub async fn event(&self, object: &str, reason: &str) -> Result<String> {
        eventually(&format!("the event {reason} on {object}"), async || {
            let events = self.events(object).await?;
            let event = events.iter().rfind(|event| event["reason"] == reason);
            Ok(text(&event.with_context(|| format!("{events:#?}"))?["message"]))
        })
        .await
    }

    /// Stops outrigger, so that all its events are out, and gives the object's warnings.
    pub async fn warnings(&self, mut outrigger: Sidecar, object: &str) -> Result<Vec<String>> {
        outrigger.stop().await?;
        let events = self.events(object).await?.into_iter();
        Ok(events.filter(|e| e["type"] == "Warning").map(|e| text(&e["message"])).collect())
    }

    /// Waits until outrigger has decided to leave one of the site's objects waiting.
    pub async fn waits(&self, outrigger: &Sidecar, name: &str, reason: &str) -> Result<()> {
        let (object, reason) = (format!("{}/{name}\"", self.namespace), format!("\"{reason}\""));
        outrigger.logs(&["\"Waiting\"", &object, &reason]).await.map(drop)
    }

    pub async fn secret(&self, name: &str, value: &str) -> Result<Value> {
        let secret = json!({"metadata": {"name": name}, "stringData": {"key": value}});
        self.api.create(&self.path("secrets", ""), secret).await?;
        Ok(json!({"namespace": self.namespace, "name": name}))
    }

    /// Waits until the proxy has seen this many requests with this action.
    pub async fn sends(&self, action: &str, count: usize) -> Result<()> {
        eventually(&format!("{count} × {action}"), async || {
            ensure!(self.proxy.seen(action).len() >= count);
            Ok(())
        })
        .await
    }
}

pub fn sized(size: &str) -> Value {
    json!({"spec": {"resources": {"requests": {"storage": size}}}})
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}
