//! The commands that people run against a cluster, and the example manifests.

mod doctor;
mod examples;
mod explain;
mod monitoring;

use std::process::Command;

use outrigger_testkit::{Outcome, crds};

use crate::lab::*;

fn capable() -> Profile {
    let calls = vec![
        CreateDeleteVolume,
        PublishUnpublishVolume,
        CreateDeleteSnapshot,
        ExpandVolume,
        ModifyVolume,
    ];
    Profile { controller: Some(calls), ..Profile::default() }
}

/// The lab's servers share this thread, so the wait happens on another.
async fn finish(mut command: Command) -> Result<Outcome> {
    let outcome = tokio::task::spawn_blocking(move || Outcome::of(&mut command, b"")).await??;
    println!("{}{}", outcome.stdout, outcome.stderr);
    Ok(outcome)
}

impl Lab {
    async fn with_snapshots(roles: &'static [&'static str], profile: Profile) -> Result<Self> {
        let lab = Self::open(roles, Controllers::Absent, profile).await?;
        crds::install(&lab.api, &crds::SNAPSHOTS).await?;
        Ok(lab)
    }

    /// Runs a command under the site's account, by way of the proxy.
    async fn tool(&self, name: &str, args: &[&str]) -> Result<Outcome> {
        let mut command = Command::new(OUTRIGGER);
        command.args([name, &self.kubeconfig_flag(self.proxy.port)?]).args(args);
        command.env("POD_NAMESPACE", &self.namespace);
        finish(command).await
    }

    async fn pending(&self, name: &str, patch: Value) -> Result<()> {
        let spec = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": self.namespace});
        let claim = merge(sized("1Gi"), json!({"metadata": {"name": name}, "spec": spec}));
        self.api.create(&self.claim_path(""), merge(claim, patch)).await.map(drop)
    }

    async fn doctor(&self, flags: &[&str]) -> Result<Outcome> {
        self.tool("doctor", &[flags, &[&self.driver.flag()]].concat()).await
    }
}

/// The rules that a doctor's report says to grant.
fn prescribed(report: &str) -> Result<Vec<Value>> {
    let (_, rules) = report.split_once("these rules.\n").context("no rules")?;
    Ok(serde_saphyr::from_str(rules.split("\n\n").next().unwrap_or_default())?)
}

fn list(value: &Value) -> Vec<Value> {
    value.as_array().cloned().unwrap_or_default()
}
