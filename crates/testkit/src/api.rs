//! A plain JSON client for setting up and looking at a cluster.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use http::{Method, Request, header::CONTENT_TYPE};
use http_body_util::BodyExt;
use outrigger_core::api::ApiError;
use outrigger_kube::{Connection, Transport};
use serde_json::Value;

use crate::{PATIENCE, eventually};

#[derive(Clone)]
pub struct Api(Arc<Transport>);

/// `base` with a JSON merge patch applied.
pub fn merge(mut base: Value, patch: Value) -> Value {
    json_patch::merge(&mut base, &patch);
    base
}

impl Api {
    pub async fn new(kubeconfig: PathBuf) -> Result<Self> {
        let connection = Connection { kubeconfig: Some(kubeconfig), master: None };
        Ok(Self(Arc::new(Transport::new(&connection).await?)))
    }

    async fn send(&self, method: Method, path: &str, body: Option<Value>) -> Result<Vec<u8>> {
        let kind = if method == Method::PATCH { "merge-patch+json" } else { "json" };
        let body = body.map(|body| body.to_string()).unwrap_or_default();
        let request = Request::builder().method(&method).uri(path);
        let request =
            request.header(CONTENT_TYPE, format!("application/{kind}")).body(body.into())?;
        self.0.fetch(request, PATIENCE).await.with_context(|| format!("{method} {path}"))
    }

    async fn json(&self, method: Method, path: &str, body: Option<Value>) -> Result<Value> {
        Ok(serde_json::from_slice(&self.send(method, path, body).await?)?)
    }

    pub async fn text(&self, path: &str) -> Result<String> {
        Ok(String::from_utf8(self.send(Method::GET, path, None).await?)?)
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        self.json(Method::GET, path, None).await
    }

    pub async fn exists(&self, path: &str) -> Result<bool> {
        match self.get(path).await {
            Err(error) if error.downcast_ref() == Some(&ApiError::NotFound) => Ok(false),
            result => result.map(|_| true),
        }
    }

    pub async fn list(&self, path: &str) -> Result<Vec<Value>> {
        Ok(serde_json::from_value(self.get(path).await?["items"].take())?)
    }

    pub async fn create(&self, collection: &str, object: Value) -> Result<Value> {
        self.json(Method::POST, collection, Some(object)).await
    }

    pub async fn patch(&self, path: &str, patch: Value) -> Result<Value> {
        self.json(Method::PATCH, path, Some(patch)).await
    }

    pub async fn delete(&self, path: &str) -> Result<Value> {
        self.json(Method::DELETE, path, None).await
    }

    /// Waits until an object has all that `pattern` has. A `null` stands for an absent field.
    pub async fn until(&self, path: &str, pattern: Value) -> Result<Value> {
        eventually(&format!("{path} to match {pattern}"), async || {
            let mut object = self.get(path).await?;
            object["metadata"]["managedFields"].take();
            ensure!(matches(&object, &pattern), "it is {object:#}");
            Ok(object)
        })
        .await
    }

    pub async fn until_gone(&self, path: &str) -> Result<()> {
        eventually(&format!("{path} to be gone"), async || {
            ensure!(!self.exists(path).await?, "it is {:#}", self.get(path).await?);
            Ok(())
        })
        .await
    }

    /// The version from which a watch shows only what happens after this call.
    pub async fn version(&self, collection: &str) -> Result<String> {
        let list = self.get(&format!("{collection}?limit=1")).await?;
        Ok(list["metadata"]["resourceVersion"].as_str().context("no version")?.to_owned())
    }

    /// Shows `see` each change after `version` until it returns true.
    pub async fn watch(
        &self,
        path: &str,
        version: &str,
        patience: Duration,
        mut see: impl FnMut(&str, &Value) -> bool,
    ) -> Result<()> {
        let joint = if path.contains('?') { '&' } else { '?' };
        let mut version = version.to_owned();
        // The server ends a watch that falls behind.
        loop {
            let watch = format!("{path}{joint}watch=true&resourceVersion={version}");
            let mut body = self.0.open(watch, PATIENCE).await?;
            let mut text = Vec::new();
            while let Some(frame) =
                tokio::time::timeout(patience, body.frame()).await.context("nothing changed")?
            {
                text.extend(frame?.into_data().unwrap_or_default());
                while let Some(end) = text.iter().position(|byte| *byte == b'\n') {
                    let event: Value = serde_json::from_slice(text.drain(..=end).as_slice())?;
                    let (change, object) =
                        (event["type"].as_str().unwrap_or_default(), &event["object"]);
                    ensure!(change != "ERROR", "the watch failed: {object}");
                    if see(change, object) {
                        return Ok(());
                    }
                    version = object["metadata"]["resourceVersion"]
                        .as_str()
                        .context("no version")?
                        .into();
                }
            }
        }
    }
}

fn matches(value: &Value, pattern: &Value) -> bool {
    match (pattern, value) {
        (Value::Object(fields), _) => {
            fields.iter().all(|(name, field)| matches(&value[name], field))
        }
        (Value::Array(patterns), Value::Array(items)) => {
            patterns.len() == items.len()
                && items.iter().zip(patterns).all(|(item, p)| matches(item, p))
        }
        _ => value == pattern,
    }
}
