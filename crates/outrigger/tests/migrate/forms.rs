//! The ways in which manifests are written and saved.

use super::*;

fn json_objects(stream: &str) -> Vec<Value> {
    serde_json::Deserializer::from_str(stream).into_iter().map(Result::unwrap).collect()
}

#[test]
fn crlf_a_bom_and_empty_documents_are_no_obstacle() {
    let dress =
        |text: &str| format!("---\n# Grüße\n---\nnull\n---\n{text}---\n").replace('\n', "\r\n");
    assert_eq!(migrate(format!("\u{feff}{}", dress(BEFORE)), &[]).stdout, dress(AFTER));

    let utf16 = format!("\u{feff}{BEFORE}");
    let utf16: Vec<u8> = utf16.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(migrate(utf16, &[]).stdout, AFTER);
    assert_eq!(migrate("", &[]).stdout, "");
}

#[test]
fn json_lists_and_streams_stay_json() {
    let list = |yaml| json!({"apiVersion": "v1", "kind": "List", "items": objects(yaml)});
    for input in [format!("{:#}", list(BEFORE)), list(BEFORE).to_string()] {
        let outcome = migrate(input, &[]);
        assert_eq!(json_objects(&outcome.stdout), [list(AFTER)]);
        assert!(!outcome.stderr.contains("in full"));
    }
    let stream: String = objects(BEFORE).iter().map(Value::to_string).collect();
    assert_eq!(json_objects(&migrate(stream, &[]).stdout), objects(AFTER));

    let as_kubectl = serde_saphyr::to_string(&list(BEFORE)).unwrap();
    assert_eq!(objects(&migrate(as_kubectl, &[]).stdout), [list(AFTER)]);
}

#[test]
fn files_of_any_form_become_one_stream() {
    let folder = tempfile::tempdir().unwrap();
    let [json, yaml] = ["a.json", "b.yaml"].map(|name| folder.path().join(name));
    std::fs::write(&json, r#"{"kind": "ConfigMap", "data": {"on": "yes"}}"#).unwrap();
    std::fs::write(&yaml, BEFORE.trim_end()).unwrap();
    let output = run("kind: Secret", &[json.to_str().unwrap(), yaml.to_str().unwrap(), "-"]).stdout;
    let first = json!({"kind": "ConfigMap", "data": {"on": "yes"}});
    assert_eq!(
        objects(&output),
        [vec![first], objects(AFTER), vec![json!({"kind": "Secret"})]].concat()
    );
    assert_refuses("", &["no-such.yaml"], &["cannot read no-such.yaml"]);
}

const ANCHORED: &str = "\
kind: Pod # note
metadata: {name: p, labels: {a: 'no', b: '0644', c: '1e3', d: 'null'}}
spec:
  containers:
  - &base
    name: a
    image: csi-attacher
    volumeMounts: &mounts [{name: socket, mountPath: /run/csi}]
  - <<: *base
    name: b
    image: csi-resizer
    resources:
  - name: driver
    volumeMounts: MOUNTS
  volumes: [{name: key, secret: {defaultMode: 0440}}]
";

#[test]
fn anchors_are_followed_and_expanded_only_if_something_left_needs_them() {
    let kept = migrate(ANCHORED.replace("MOUNTS", "[]"), &[]).stdout;
    assert!(kept.contains("# note") && kept.contains("--roles=resizer,attacher"), "{kept}");

    let outcome = migrate(ANCHORED.replace("MOUNTS", "*mounts"), &[]);
    assert!(outcome.stderr.contains("written out in full"));
    let pod = &objects(&outcome.stdout)[0];
    assert_eq!(pod["spec"]["containers"][1]["volumeMounts"][0]["name"], "socket");
    assert_eq!(pod["spec"]["volumes"][0]["secret"]["defaultMode"], 0o440);
    for quoted in ["no", "0644", "1e3", "null"] {
        assert!(outcome.stdout.contains(&format!("\"{quoted}\"")), "{}", outcome.stdout);
    }
}

#[test]
fn input_past_a_limit_is_refused() {
    assert_refuses("#".repeat((16 << 20) + 1), &[], &["over 16 MiB"]);
    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(10));
    let nested: String = (1..12).map(level).collect();
    assert_refuses(format!("a0: &a0 [x]\n{nested}"), &[], &["alias"]);
    let long = format!("a: &a {}\nb: [{}]", "x".repeat(1 << 20), "*a,".repeat(10_000));
    assert_refuses(long, &[], &["stdin"]);
    assert_refuses(format!("a: {}", "[".repeat(100_000)), &[], &["stdin"]);
}

#[test]
fn what_is_not_a_manifest_is_refused_without_quoting_it() {
    assert_refuses("kind: Secret\npassword: [hunter2\n", &[], &["stdin", "line"]);
    assert!(!run("kind: Secret\npassword: [hunter2\n", &[]).stderr.contains("hunter2"));
    assert_refuses("Error: no such chart\n---\njust text", &[], &["not a Kubernetes object"]);
    assert_refuses(b"kind: \xff", &[], &["not UTF-8"]);
}

#[test]
fn a_live_object_comes_with_advice_and_its_pods_are_left_alone() {
    let containers = [sidecar("csi-resizer", json!({}))];
    let live = merge(pod(containers.clone()), json!({"metadata": {"resourceVersion": "7"}}));
    assert!(migrate(live.to_string(), &[]).stderr.contains("kubectl replace"));
    let owned = merge(pod(containers), json!({"metadata": {"ownerReferences": [{}]}})).to_string();
    assert_eq!(migrate(&owned, &[]).stdout, owned);
}

#[test]
fn variables_that_double_at_each_step_are_not_expanded() {
    let double =
        |n: usize| json!({"name": format!("V{n}"), "value": format!("x$(V{0})$(V{0})", n - 1)});
    let env: Value = (1..100).map(double).collect();
    assert_eq!(merged([sidecar("csi-resizer", json!({"env": env}))], &[])[0]["env"], env);
}
