//! What changes in one workload.

use std::fmt;

use serde_json::{Value, json};

use super::{
    Options, Refusal,
    container::{self, NAME},
    environment, flags,
    journal::Journal,
    outline::Edit,
    sidecar::{self, Sidecar},
    yaml,
};
use crate::{
    cli::{Part, Settings},
    tools::{items, text},
};

/// An object that has a pod in it.
pub struct Workload<'a> {
    pub object: &'a Value,
    /// The path from the object to the pod's metadata and spec.
    path: &'static str,
    pub pod: &'a Value,
}

#[derive(Default)]
pub struct Change {
    /// In the order of the containers.
    pub edits: Vec<Edit>,
    pub notes: Vec<String>,
    pub journal: Option<Journal>,
}

impl fmt::Display for Workload<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", text(&self.object["kind"]), self.name())
    }
}

impl<'a> Workload<'a> {
    pub fn of(object: &'a Value) -> Option<Self> {
        // These follow the template of whatever made them.
        let is_owned = !items(&object["metadata"]["ownerReferences"]).is_empty();
        let path = match text(&object["kind"]) {
            "Pod" | "ReplicaSet" if is_owned => return None,
            "Pod" => "",
            _ => "/spec/template",
        };
        Some(Self { object, path, pod: object.pointer(path)? })
    }

    pub fn name(&self) -> &'a str {
        let metadata = &self.object["metadata"];
        metadata["name"].as_str().unwrap_or(text(&metadata["generateName"]).trim_end_matches('-'))
    }

    pub fn has_container(&self, name: &str) -> bool {
        let spec = &self.pod["spec"];
        let mut all = items(&spec["containers"]).iter().chain(items(&spec["initContainers"]));
        all.any(|container| container["name"] == name)
    }

    pub fn is_from_cluster(&self) -> bool {
        self.object["metadata"]["resourceVersion"].is_string()
    }

    pub fn migrate(&self, options: &Options) -> Result<Change, Refusal> {
        let mut change = Change::default();
        let sidecars = self.sidecars(options, &mut change.notes)?;
        let mut own = Vec::new();
        for sidecar in &sidecars {
            container::refuse_programs(sidecar)?;
            let settings = flags::settings(sidecar.part.command().0, &sidecar.words, sidecar.spec);
            own.push(settings.map_err(|cause| sidecar.refuse(cause))?);
        }
        change.journal = own.iter().find_map(Journal::of);
        change.edits = match options.swap {
            true => self.swap(&sidecars, &options.image)?,
            false => self.merge(sidecars.clone(), &own, &options.image, &mut change.notes)?,
        };
        if change.edits.is_empty() {
            return Ok(change);
        }
        let names: Vec<_> = sidecars.iter().map(Sidecar::name).collect();
        let done = if options.swap { "swapped the images of" } else { "merged" };
        change.notes.insert(0, format!("{done} {}", names.join(", ")));
        change.notes.extend(self.advice(options));
        Ok(change)
    }

    /// The containers to replace, roles first. A pod with only a probe is a node's, and has none.
    fn sidecars(
        &self,
        options: &Options,
        notes: &mut Vec<String>,
    ) -> Result<Vec<Sidecar<'a>>, Refusal> {
        let spec = &self.pod["spec"];
        let candidates = |field: &str| {
            let all = items(&spec[field]).iter().enumerate();
            all.filter(|(_, container)| !options.keep.iter().any(|name| container["name"] == *name))
        };
        let has_role = |part: Option<Part>| part.and_then(Part::role).is_some();
        let mut found = Vec::new();
        for (index, container) in candidates("containers") {
            let name = text(&container["name"]);
            match sidecar::recognise(container) {
                Some(part) => found.push((part, index, container)),
                None if has_role(Part::of_program(name)) => notes.push(format!(
                    "left {name} as it is, since its image is not known to be that sidecar"
                )),
                None => {}
            }
        }
        let refusal = |container: &Value, reason: &str| Refusal {
            container: text(&container["name"]).into(),
            reason: reason.into(),
        };
        if let Some((_, early)) =
            candidates("initContainers").find(|(_, c)| has_role(sidecar::recognise(c)))
        {
            return Err(refusal(early, "it is an init container; move it to `containers`"));
        }
        let Some((.., first)) = found.iter().find(|(part, ..)| part.role().is_some()) else {
            return Ok(Vec::new());
        };
        if spec["os"]["name"] == "windows" || spec["nodeSelector"]["kubernetes.io/os"] == "windows"
        {
            return Err(refusal(first, "the pod runs on Windows, and outrigger only on Linux"));
        }
        found.sort_by_key(|(part, ..)| part.role().is_none());
        found.into_iter().map(|(part, index, spec)| Sidecar::read(part, index, spec)).collect()
    }

    fn edit(&self, index: usize, field: &str, value: Option<Value>) -> Edit {
        Edit { path: format!("{}/spec/containers/{index}{field}", self.path), value }
    }

    fn swap(&self, sidecars: &[Sidecar], image: &str) -> Result<Vec<Edit>, Refusal> {
        let mut edits = Vec::new();
        for sidecar in sidecars {
            if let Some(path) =
                sidecar.program().filter(|p| p.trim_start_matches('/').contains('/'))
            {
                return Err(sidecar.refuse(format!(
                    "outrigger's image has its programs in /, and not at {path}; remove that word"
                )));
            }
            let image = sidecar::image_for(sidecar.part, image);
            if sidecar.spec["image"] != image {
                edits.push(self.edit(sidecar.index, "/image", Some(image.into())));
            }
        }
        Ok(edits)
    }

    fn merge(
        &self,
        mut sidecars: Vec<Sidecar>,
        own: &[Settings],
        image: &str,
        notes: &mut Vec<String>,
    ) -> Result<Vec<Edit>, Refusal> {
        let Some(first) = sidecars.first().cloned() else { return Ok(Vec::new()) };
        self.refuse_entanglements(&sidecars)?;
        let mut merged = container::merge(&sidecars, notes)?;
        let variables = environment::merge(&mut sidecars)?;
        if !variables.is_empty() {
            merged["env"] = variables.into();
        }
        let words = flags::merge(&sidecars, own)?;
        flags::settings("run", &words, &merged)
            .map_err(|cause| first.refuse(format!("the merged flags would not start: {cause}")))?;
        merged["args"] = words.iter().map(ToString::to_string).collect();
        (merged["name"], merged["image"]) = (NAME.into(), image.into());

        sidecars.sort_by_key(|sidecar| sidecar.index);
        let mut merged = Some(merged);
        Ok(sidecars.iter().map(|sidecar| self.edit(sidecar.index, "", merged.take())).collect())
    }

    /// Refuses where the pod needs these containers to stay apart, or to keep their names.
    fn refuse_entanglements(&self, sidecars: &[Sidecar]) -> Result<(), Refusal> {
        let spec = &self.pod["spec"];
        let containers = items(&spec["containers"]).iter().chain(items(&spec["initContainers"]));
        let others = containers.filter(|other| sidecars.iter().all(|ours| ours.spec != *other));
        let others: Vec<_> = others.chain(items(&spec["volumes"])).collect();
        let annotations = self.pod["metadata"]["annotations"].as_object();
        for (position, sidecar) in sidecars.iter().enumerate() {
            let (name, earlier) = (sidecar.name(), &sidecars[..position]);
            let mut keys = annotations.into_iter().flatten().map(|(key, _)| key);
            let names_it =
                |key: &&String| key.starts_with("container.") && key.ends_with(&format!("/{name}"));
            let reason = if let Some(twin) = earlier.iter().find(|other| other.part == sidecar.part)
            {
                format!(
                    "{} has the same job, and one process serves one driver; use --swap",
                    twin.name()
                )
            } else if others.iter().any(|other| other["name"] == NAME && other["image"].is_string())
            {
                format!("the pod already has a container {NAME}; migrate the original manifest")
            } else if let Some(key) = keys.find(names_it) {
                format!("the pod's annotation {key} names it; use its securityContext instead")
            } else if others.iter().any(|other| reads_resources_of(other, name)) {
                "a resourceFieldRef elsewhere in the pod names it".into()
            } else {
                continue;
            };
            return Err(sidecar.refuse(reason));
        }
        Ok(())
    }

    fn advice(&self, options: &Options) -> Vec<String> {
        let (spec, mut advice) = (&self.pod["spec"], Vec::new());
        let can_share_a_node = !matches!(text(&self.object["kind"]), "DaemonSet" | "Pod");
        let is_kept_apart =
            spec["affinity"]["podAntiAffinity"].as_object().is_some_and(|rules| !rules.is_empty());
        if spec["hostNetwork"] == true && can_share_a_node && !is_kept_apart {
            let selector = &self.object["spec"]["selector"];
            let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": selector});
            let rule = json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}});
            advice.push(format!(
                "two host-network replicas on one node would fight over ports and answer each \
                 other's probes. Add this to the pod's spec:\n  {}",
                yaml::write(&rule).unwrap_or_default().replace('\n', "\n  ")
            ));
        }
        if !options.swap && self.is_from_cluster() {
            advice.push(
                "this came from a cluster; send it back with `kubectl replace`, since `kubectl \
                 apply` may keep the old containers"
                    .into(),
            );
        }
        advice
    }
}

fn reads_resources_of(value: &Value, container: &str) -> bool {
    let fields = value.as_object().into_iter().flat_map(|fields| fields.values());
    value["containerName"] == container
        || fields.chain(items(value)).any(|inner| reads_resources_of(inner, container))
}
