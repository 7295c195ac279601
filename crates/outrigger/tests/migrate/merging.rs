//! What is recognised, what is kept, what is added and what is refused.

use super::*;

#[test]
fn mirrored_images_are_recognised_and_look_alikes_are_not() {
    for (image, role) in [
        ("mirror:5000/k8s/csi-attacher@sha256:00", Some("attacher")),
        ("rancher/mirrored-sig-storage-csi-resizer:v2", Some("resizer")),
        ("mirror/registry.example_sig-storage_csi-snapshotter-amd64", Some("snapshotter")),
        ("openshift4/ose-csi-external-provisioner-rhel9:v4", Some("provisioner")),
        ("eks-distro/kubernetes-csi/external-attacher:v4-eks-1", Some("attacher")),
        ("one/repository:csi-resizer-v2.2.1", Some("resizer")),
        ("ebs/volume-modifier-for-k8s:v0.9.5", Some("modifier")),
        ("sig-storage/nfs-subdir-external-provisioner:v4", None),
        ("openshift/cluster-csi-snapshot-controller-operator", None),
        ("csi-resizer/driver:v1", None),
        ("vendor/driver:fix-csi-attacher-race", None),
        ("vendor/outrigger:stable-csi-attacher", Some("attacher")),
    ] {
        let container = &merged([sidecar("c", json!({"image": image}))], &[])[0];
        assert_eq!(
            container["args"][0],
            json!(role.map(|role| format!("--roles={role}"))),
            "{image}"
        );
    }
    let opaque = pod([sidecar("csi-resizer", json!({"image": "release@sha256:00"}))]);
    assert!(migrate(opaque.to_string(), &[]).stderr.contains("left csi-resizer as it is"));
}

#[test]
fn a_kept_container_stays_and_a_modifier_then_follows_its_lease() {
    let resizer = sidecar("csi-resizer", json!({"args": ["--leader-election"]}));
    let result =
        merged([resizer.clone(), sidecar("volumemodifier", json!({}))], &["--keep=csi-resizer"]);
    assert_eq!(result[0], resizer);
    assert_eq!(result[1]["args"], json!(["--roles=modifier", "--leader-election=true"]));
}

#[test]
fn a_variable_with_two_values_is_renamed_in_the_flags_that_use_it() {
    let with = |name, key: &str| {
        let from = json!({"configMapKeyRef": {"name": "tuning", "key": key}});
        let env = json!([{"name": "T", "valueFrom": from}, {"name": "U", "value": "$(T) $$(T)"}]);
        sidecar(name, json!({"args": ["--timeout=$(T)"], "env": env}))
    };
    let container = &merged([with("csi-resizer", "a"), with("csi-attacher", "b")], &[])[0];
    let flags =
        ["--roles=resizer,attacher", "--resizer-timeout=$(T)", "--attacher-timeout=$(ATTACHER_T)"];
    assert_eq!(container["args"], json!(flags));
    assert_eq!(container["env"][2]["name"], "ATTACHER_T");
    assert_eq!(container["env"][3], json!({"name": "ATTACHER_U", "value": "$(ATTACHER_T) $$(T)"}));
}

#[test]
fn flags_are_checked_with_the_pods_environment() {
    let args = json!(["--node-deployment"]);
    let env =
        json!([{"name": "NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}]);
    let container =
        &merged([sidecar("csi-snapshotter", json!({"args": args, "env": env}))], &[])[0];
    assert_eq!(container["env"], env);
    let without = pod([sidecar("csi-snapshotter", json!({"args": args}))]);
    assert_refuses(without.to_string(), &[], &["needs the environment variable NODE_NAME"]);
}

#[test]
fn what_cannot_be_merged_safely_is_refused_by_name() {
    let mounts = |volume, path| json!([{"name": "socket", "mountPath": "/run/csi"}, {"name": volume, "mountPath": path}]);
    let first = json!({
        "securityContext": {"runAsUser": 1},
        "volumeMounts": mounts("a", "/etc/x"),
        "envFrom": [{"configMapRef": {"name": "a"}}],
        "args": ["--logging-format=text"],
    });
    for (patch, reason) in [
        (json!({"args": ["--timeot=1s"]}), "did you mean --timeout"),
        (json!({"args": ["--leader-election", "false"]}), "unexpected argument"),
        (json!({"args": ["--csi-address=/run/csi/other"]}), "the driver's socket"),
        (json!({"args": ["--csi-address=/elsewhere/socket"]}), "no volume is mounted"),
        (json!({"args": ["--kubeconfig=/guest"]}), "kubeconfig"),
        (json!({"command": ["sh", "-c", "exec /csi-resizer"]}), "no shell"),
        (json!({"livenessProbe": {"exec": {"command": ["ls"]}}}), "livenessProbe runs a program"),
        (json!({"securityContext": {"runAsUser": 2}}), "securityContext"),
        (json!({"volumeMounts": mounts("b", "/etc/x/")}), "mounted at /etc/x"),
        (json!({"env": [{"name": "HTTPS_PROXY", "value": "proxy"}]}), "HTTPS_PROXY"),
        (json!({"env": [{"name": "POD_NAMESPACE", "value": "other"}]}), "POD_NAMESPACE"),
        (json!({"envFrom": [{"configMapRef": {"name": "b"}}]}), "envFrom"),
        (json!({"envFrom": null}), "envFrom"),
        (json!({"args": ["--logging-format=json"]}), "--logging-format differs"),
        (json!({"image": "csi-attacher"}), "has the same job"),
    ] {
        let input = pod([
            sidecar("csi-attacher", first.clone()),
            sidecar("csi-resizer", merge(json!({"envFrom": first["envFrom"]}), patch)),
        ]);
        // A good document before it is not written either.
        assert_refuses(
            format!("{BEFORE}---\n{input}"),
            &[],
            &["Pod p, container csi-", "csi-", reason],
        );
    }
    let resizer = sidecar("csi-resizer", json!({}));
    let downward = json!({"items": [{"resourceFieldRef": {"containerName": "csi-resizer"}}]});
    let apparmor =
        json!({"container.apparmor.security.beta.kubernetes.io/csi-resizer": "unconfined"});
    for (patch, reason) in [
        (json!({"spec": {"os": {"name": "windows"}}}), "Windows"),
        (json!({"spec": {"initContainers": [resizer]}}), "init container"),
        (
            json!({"spec": {"containers": [resizer, {"name": "outrigger", "image": "x"}]}}),
            "already has",
        ),
        (json!({"spec": {"volumes": [{"downwardAPI": downward}]}}), "resourceFieldRef"),
        (json!({"metadata": {"annotations": apparmor}}), "annotation"),
    ] {
        let input = merge(pod([resizer.clone()]), patch).to_string();
        assert_refuses(input, &[], &["container csi-resizer", reason]);
    }
    let elsewhere = pod([sidecar("csi-resizer", json!({"command": ["/usr/bin/csi-resizer"]}))]);
    assert_refuses(elsewhere.to_string(), &["--swap"], &["not at /usr/bin/csi-resizer"]);
}

#[test]
fn the_journals_rule_is_added_only_where_it_is_missing() {
    let rbac = |namespace: &str, rule: Value| {
        let leases =
            json!({"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["*"]});
        let metadata = json!({"name": "r", "namespace": namespace});
        let role = json!({"kind": "Role", "metadata": metadata, "rules": [merge(leases, rule)]});
        let binding = json!({
            "kind": "RoleBinding",
            "metadata": metadata,
            "roleRef": {"kind": "Role", "name": "r"},
            "subjects": [{"kind": "ServiceAccount", "name": "disks", "namespace": "n"}],
        });
        format!("{role}\n---\n{binding}\n")
    };
    for (flag, rbac, added_in) in [
        ("--v=2", String::new(), Some("n")),
        ("--v=2", rbac("n", json!({})), None),
        ("--v=2", rbac("other", json!({})), Some("n")),
        ("--v=2", rbac("n", json!({"verbs": ["get", "update"]})), Some("n")),
        ("--leader-election-namespace=other", rbac("n", json!({})), Some("other")),
        ("--leader-election", String::new(), None),
        ("--leader-election", rbac("n", json!({"resourceNames": ["disks"]})), Some("n")),
    ] {
        for mode in [&[][..], &["--swap"]] {
            let pod = pod([sidecar("csi-provisioner", json!({"args": [flag]}))]);
            let outcome = migrate(format!("---\n{pod}\n---\n{rbac}"), mode);
            let mut added = objects(&outcome.stdout);
            added.retain(|object| object["metadata"]["name"] == "p-outrigger-journal");
            assert_eq!(
                outcome.stderr.contains("added the Role"),
                added_in.is_some(),
                "{flag} {rbac}"
            );
            assert_eq!(added.len(), if added_in.is_some() { 2 } else { 0 });
            if let [role, binding] = &*added {
                assert_eq!(role["metadata"]["namespace"].as_str(), added_in);
                assert_eq!(role["rules"][0]["verbs"], json!(["get", "create", "update"]));
                assert_eq!(binding["subjects"][0]["namespace"], "n");
            }
        }
    }
}

#[test]
fn host_network_replicas_with_no_anti_affinity_are_told_the_rule() {
    let with = |spec: &str| {
        BEFORE
            .replace("      serviceAccountName", &format!("      {spec}\n      serviceAccountName"))
    };
    let notes = migrate(with("hostNetwork: true"), &[]).stderr;
    let rule = objects(notes.split_once("spec:\n").unwrap().1).remove(0);
    let terms =
        &rule["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    assert_eq!(terms[0]["labelSelector"], json!({"matchLabels": {"app": "disks"}}));

    let heeded = with(&format!("hostNetwork: true\n      affinity: {}", rule["affinity"]));
    assert!(!migrate(heeded, &[]).stderr.contains("host-network"));
}

#[test]
fn a_name_to_keep_that_no_container_has_is_refused() {
    assert_refuses(BEFORE, &["--keep=resizer,provisoner"], &["--keep=provisoner", "no container"]);
}

#[test]
fn what_one_container_gives_the_others_or_loses_is_noted() {
    let port = |name| json!([{"name": name, "containerPort": 8080}]);
    let first = json!({"securityContext": {"runAsUser": 1}, "ports": port("a")});
    let input =
        pod([sidecar("csi-attacher", first), sidecar("csi-resizer", json!({"ports": port("b")}))]);
    let notes = migrate(input.to_string(), &[]).stderr;
    assert!(notes.contains("csi-resizer had no securityContext"), "{notes}");
    assert!(notes.contains("8080 of csi-resizer is no longer named b"), "{notes}");
}

#[test]
fn the_journals_rule_comes_with_advice_where_adding_it_is_not_enough() {
    let flags = json!({"args": ["--leader-election-namespace=other"]});
    let with = |metadata| {
        merge(pod([sidecar("csi-provisioner", flags.clone())]), json!({"metadata": metadata}))
            .to_string()
    };
    let homeless = migrate(with(json!({"namespace": null})), &[]);
    assert!(homeless.stderr.contains("grant that in other") && !homeless.stdout.contains("Role"));
    let stored =
        migrate(with(json!({"resourceVersion": "1", "name": null, "generateName": "g-"})), &[]);
    assert!(
        stored.stderr.contains("`kubectl create`")
            && stored.stdout.contains("\"g-outrigger-journal")
    );
}

#[test]
fn a_comment_at_the_end_of_a_container_that_stays_stays_too() {
    let mounts = "volumeMounts: [{name: s, mountPath: /run/csi}]";
    let input = format!(
        "kind: Pod\nspec:\n  containers:\n  - {{name: a, image: csi-attacher, {mounts}}}\n  - name: driver\n\n    \
         # args: [--debug]\n  # Resizes.\n  - name: r\n    image: csi-resizer\n    {mounts}\n"
    );
    for newline in ["\n", "\r\n"] {
        let output = migrate(input.replace('\n', newline), &[]).stdout;
        assert!(
            output.ends_with(&"driver\n\n    # args: [--debug]\n".replace('\n', newline)),
            "{output}"
        );
    }
}
