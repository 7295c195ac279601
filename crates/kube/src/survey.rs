//! Questions that are asked once, by a command that a person runs.

use std::time::Duration;

use http::{Request, header::CONTENT_TYPE};
use outrigger_core::{
    api::{ApiError, Permission},
    views::Kind,
};
use serde_json::{Value, json, value::RawValue};

use crate::{
    Client,
    client::{collection, escape},
    list::List,
};

const TIMEOUT: Duration = Duration::from_secs(30);
const THROTTLED_TRIES: usize = 5;

impl Client {
    /// Every object of a kind that a field selector picks. `trim` sees each as it arrives.
    pub async fn list(
        &self,
        kind: Kind,
        namespace: Option<&str>,
        selector: &str,
        trim: impl Fn(&mut Value),
    ) -> Result<Vec<Value>, ApiError> {
        let decode = |item: &RawValue| {
            let mut object = serde_json::from_str(item.get()).ok()?;
            trim(&mut object);
            Some(object)
        };
        'versions: loop {
            let version = self.version(kind);
            let (collection, selector) = (collection(kind, version, namespace), escape(selector));
            let path = format!("{collection}?fieldSelector={selector}");
            let (mut list, mut objects) = (List::new(&self.main, &path), Vec::new());
            loop {
                let batch = match patiently(async || list.next(decode).await).await {
                    Err(ApiError::NotServed) if self.give_up_version(kind, version) => {
                        continue 'versions;
                    }
                    batch => batch?,
                };
                objects.extend(batch.items);
                if batch.version.is_some() {
                    return Ok(objects);
                }
            }
        }
    }

    /// Whether the server has the kind. This needs no permission.
    pub async fn serves(&self, kind: Kind) -> Result<bool, ApiError> {
        let resource = kind.resource();
        for version in resource.versions {
            let path = collection(kind, version, None);
            let listed = match self.ask(path.rsplit_once('/').unwrap_or_default().0, None).await {
                Err(ApiError::NotServed | ApiError::NotFound) => continue,
                listed => listed?,
            };
            if listed["resources"]
                .as_array()
                .into_iter()
                .flatten()
                .any(|r| r["name"] == resource.plural)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Asks the server's authorizer. Nothing is stored.
    pub async fn may(&self, permission: &Permission) -> Result<bool, ApiError> {
        let resource = permission.kind.resource();
        let review = json!({"spec": {"resourceAttributes": {
            "verb": permission.verb.to_string(),
            "group": resource.group,
            "resource": resource.plural,
            "subresource": permission.status.then_some("status"),
            "namespace": permission.namespace,
        }}});
        let path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
        Ok(self.ask(path, Some(review)).await?["status"]["allowed"] == true)
    }

    pub async fn server_version(&self) -> Result<String, ApiError> {
        Ok(self.ask("/version", None).await?["gitVersion"].as_str().unwrap_or_default().into())
    }

    async fn ask(&self, path: &str, body: Option<Value>) -> Result<Value, ApiError> {
        let request = if body.is_some() { Request::post(path) } else { Request::get(path) };
        let request = request
            .header(CONTENT_TYPE, "application/json")
            .body(body.as_ref().map(Value::to_string).unwrap_or_default().into())
            .map_err(|error| ApiError::Refused(error.to_string()))?;
        let response = patiently(async || self.main.fetch(request.clone(), TIMEOUT).await).await?;
        serde_json::from_slice(&response).map_err(ApiError::malformed)
    }
}

async fn patiently<T>(mut ask: impl AsyncFnMut() -> Result<T, ApiError>) -> Result<T, ApiError> {
    let mut tries = 1..THROTTLED_TRIES;
    loop {
        match ask().await {
            Err(ApiError::Throttled(delay)) if tries.next().is_some() => {
                tokio::time::sleep(delay).await
            }
            answer => return answer,
        }
    }
}
