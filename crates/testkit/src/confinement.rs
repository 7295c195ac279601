//! Shows a snapshot controller one test's objects alone. It serves a whole cluster, and would
//! otherwise write to those of the tests that share it.

use bytes::Bytes;
use serde_json::Value;

/// The test's namespace.
pub struct Confinement(pub String);

impl Confinement {
    /// Turns a list or watch of all namespaces into one of the test's.
    pub fn narrow(&self, uri: &str) -> Option<String> {
        let resources = ["persistentvolumeclaims?", "volumesnapshots?", "volumegroupsnapshots?"];
        let at = resources.iter().find_map(|resource| uri.find(resource))?;
        let narrowed = format!("{}namespaces/{}/{}", &uri[..at], self.0, &uri[at..]);
        (!uri.contains("/namespaces/")).then_some(narrowed)
    }

    /// Drops other tests' contents, which no selector tells apart, from a list or whole events.
    pub fn sift(&self, response: Bytes) -> Bytes {
        let Ok(mut documents) = serde_json::Deserializer::from_slice(&response)
            .into_iter()
            .collect::<Result<Vec<Value>, _>>()
        else {
            return response;
        };
        documents.retain(|event| self.shows(&event["object"]));
        let lists = documents.iter_mut().filter_map(|list| list.get_mut("items")?.as_array_mut());
        lists.for_each(|items| items.retain(|content| self.shows(content)));
        documents.iter().map(|document| format!("{document}\n")).collect::<String>().into()
    }

    fn shows(&self, content: &Value) -> bool {
        let name = content["metadata"]["name"].as_str().unwrap_or_default();
        let refs = ["volumeSnapshotRef", "volumeGroupSnapshotRef"];
        // Bookmarks and errors have no name.
        name.is_empty()
            || name.starts_with(&format!("{}-", self.0))
            || refs.iter().any(|field| content["spec"][field]["namespace"] == self.0)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn other_tests_contents_are_dropped_from_lists_and_events() {
        let content = |name, namespace| {
            let spec = json!({"volumeSnapshotRef": {"namespace": namespace}});
            json!({"metadata": {"name": name}, "spec": spec})
        };
        let ours = [content("snapcontent-a", "site-1"), content("site-1-b", "elsewhere")];
        let theirs = [content("snapcontent-c", "site-12"), content("site-12-d", "site-12")];
        let sifted = |text: String| Confinement("site-1".into()).sift(text.into());

        let list = |items: &[Value]| format!("{}\n", json!({"items": items}));
        let events = |objects: &[Value]| {
            let all = objects.iter().chain([&Value::Null]);
            all.map(|object| format!("{}\n", json!({"object": object}))).collect()
        };
        let all = [theirs, ours.clone()].concat();
        assert_eq!(sifted(list(&all)), list(&ours));
        assert_eq!(sifted(events(&all)), events(&ours));
    }
}
