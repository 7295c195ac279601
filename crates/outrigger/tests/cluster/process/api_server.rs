//! An API server that is away, busy or strict.

use std::path::Path;

use super::*;

const STATUS: &str = "patch persistentvolumeclaims/status";

#[tokio::test]
async fn trap_work_resumes_after_an_outage_whose_connections_stay_dead() -> Result<()> {
    let lab = Lab::new().await?;
    let leader = lab.leader(&[ELECT, "--v=0"]).await?;
    lab.works("before").await?;
    let lines_before = leader.lines(&[]).len();
    lab.proxy.cut();
    lab.request("c", "2Gi").await?;
    leader.logs(&["Lost the Lease"]).await?;
    leader.shows(r#"outrigger_api_trouble{cause="unreachable",resource="",verb=""} 1"#).await?;
    let address = leader.address().await?;
    for path in ["/healthz", "/healthz/leader-election"] {
        assert_eq!(http_get(&address, path).await?, (200, "ok".into()));
    }
    lab.proxy.heal();
    lab.reaches("c", "2Gi").await?;
    assert_eq!(leader.lines(&["Cannot reach the API server"]).len(), 1);
    assert!(leader.lines(&[]).len() - lines_before < 10);
    Ok(())
}

#[tokio::test]
async fn an_expired_watch_is_listed_again() -> Result<()> {
    let lab = Lab::new().await?;
    let _outrigger = lab.run(&[])?;
    lab.works("before").await?;
    lab.proxy.go_stale("persistentvolumeclaims");
    lab.request("c", "2Gi").await?;
    lab.proxy.expire_watches();
    lab.reaches("c", "2Gi").await.map(drop)
}

#[tokio::test]
async fn retry_after_is_obeyed() -> Result<()> {
    let lab = Lab::new().await?;
    lab.proxy.fail(STATUS, 1, Fault::Throttle(2));
    let outrigger = lab.run(&[])?;
    lab.request("c", "2Gi").await?;
    lab.reaches("c", "2Gi").await?;
    let writes = lab.proxy.seen(STATUS);
    assert!(writes[1].at - writes[0].at >= Duration::from_secs(2));
    assert_eq!(lab.warnings(outrigger, "c").await?, [""; 0]);
    Ok(())
}

#[tokio::test]
async fn a_request_that_hangs_runs_into_its_deadline() -> Result<()> {
    let lab = Lab::new().await?;
    lab.proxy.fail(STATUS, 1, Fault::Hang);
    let _outrigger = lab.run(&[])?;
    lab.request("c", "2Gi").await?;
    lab.sends(STATUS, 1).await?;
    lab.works("meanwhile").await?;
    lab.reaches("c", "2Gi").await.map(drop)
}

#[tokio::test]
async fn a_missing_permission_is_named_once_and_retried() -> Result<()> {
    for (withheld, rule) in [
        ("list persistentvolumes", "resources: [persistentvolumes], verbs: [list]"),
        (STATUS, "resources: [persistentvolumeclaims/status], verbs: [patch]"),
        ("create leases", "['coordination.k8s.io'], resources: [leases], verbs: [create]"),
    ] {
        let lab = Lab::new().await?;
        lab.grant(lab.roles, &[withheld]).await?;
        lab.request("c", "2Gi").await?;
        let outrigger = lab.run(&[ELECT])?;
        outrigger.logs(&["A permission is missing", rule]).await?;
        lab.grant(lab.roles, &[]).await?;
        lab.reaches("c", "2Gi").await?;
        assert_eq!(outrigger.lines(&["A permission is missing"]).len(), 1);
    }
    Ok(())
}

#[tokio::test]
async fn work_goes_on_without_leave_to_send_events() -> Result<()> {
    let lab = Lab::new().await?;
    lab.grant(lab.roles, &["create events"]).await?;
    let outrigger = lab.run(&[])?;
    lab.works("first").await?;
    outrigger.logs(&["A permission is missing", "[events]"]).await?;
    lab.works("second").await
}

#[tokio::test]
async fn a_bad_token_is_named_even_after_a_reset_and_a_rotated_one_is_picked_up() -> Result<()> {
    let lab = Lab::new().await?;
    lab.proxy.rule(|_| Some(Fault::LoseReply));
    lab.scratch.write("token", "an-expired-token")?;
    let user = json!({"tokenFile": lab.scratch.join("token")});
    let kubeconfig = lab.plane.kubeconfig_for(lab.proxy.port, user);
    let flag = format!("--kubeconfig={}", lab.scratch.write("kubeconfig", kubeconfig)?);
    let outrigger = lab.spawn(Path::new(OUTRIGGER), &["csi-resizer", &flag, &lab.driver.flag()])?;
    outrigger.logs(&["Cannot reach the API server"]).await?;
    lab.proxy.heal();
    outrigger.logs(&["Cannot authenticate", "the credentials were not accepted"]).await?;
    lab.scratch.write("token", format!("{}\r\n", lab.token))?;
    outrigger.logs(&["The credentials are accepted"]).await?;
    lab.works("work").await
}

/// Needs unprivileged user namespaces, to put files where a pod has them.
#[tokio::test]
async fn a_pod_needs_only_its_service_account() -> Result<()> {
    let lab = Lab::new().await?;
    lab.scratch.write("token", &lab.token)?;
    lab.scratch.write("namespace", format!("{}\n", lab.namespace))?;
    lab.scratch.write("ca.crt", lab.plane.certificate.cert.pem())?;
    let pod = r#"
        hostname pod.example && mount -t tmpfs none /var/run &&
        mkdir -p /var/run/secrets/kubernetes.io &&
        ln -s "$1" /var/run/secrets/kubernetes.io/serviceaccount &&
        KUBERNETES_SERVICE_HOST=127.0.0.1 KUBERNETES_SERVICE_PORT=$2 \
            exec "$0" csi-resizer -leader-election "$3""#;
    let (account, port) = (lab.scratch.join("").display().to_string(), lab.proxy.port.to_string());
    let args = ["-rmu", "sh", "-c", pod, OUTRIGGER, &account, &port, &lab.driver.flag()];
    let _outrigger = lab.spawn(Path::new("unshare"), &args)?;
    lab.works("work").await?;
    lab.holder_is("pod-example").await.map(drop)
}

#[tokio::test]
async fn all_work_shares_one_connection_and_the_election_has_another() -> Result<()> {
    let lab = Lab::new().await?;
    let _outrigger = lab.run(&["--leader-election"])?;
    lab.works("work").await?;
    assert_eq!(lab.proxy.connections(), 2);
    Ok(())
}

#[tokio::test]
async fn a_kubeconfigs_proxy_and_server_name_are_used() -> Result<()> {
    use tokio::{
        io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
        net::{TcpListener, TcpStream},
    };
    let (lab, gate) = (Lab::new().await?, TcpListener::bind("127.0.0.1:0").await?);
    let (server, address) = (format!("localhost:{}", lab.proxy.port), gate.local_addr()?);
    let kubeconfig = lab.plane.kubeconfig_for(lab.proxy.port, json!({"token": lab.token}));
    let mut kubeconfig: Value = serde_json::from_str(&kubeconfig)?;
    let cluster = &mut kubeconfig["clusters"][0]["cluster"];
    cluster["server"] = format!("https://{server}").into();
    cluster["tls-server-name"] = "127.0.0.1".into();
    cluster["proxy-url"] = format!("http://{address}").into();
    let flag = format!("--kubeconfig={}", lab.scratch.write("proxied", kubeconfig.to_string())?);
    let _outrigger = lab.spawn(OUTRIGGER.as_ref(), &["csi-resizer", &flag, &lab.driver.flag()])?;

    let (client, _) = tokio::time::timeout(Duration::from_secs(60), gate.accept()).await??;
    let (mut client, mut head) = (BufReader::new(client), String::new());
    while !head.ends_with("\r\n\r\n") && client.read_line(&mut head).await? > 0 {}
    assert_has(&head, &format!("CONNECT {server} "));
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    let mut onward = TcpStream::connect(("127.0.0.1", lab.proxy.port)).await?;
    tokio::spawn(async move { copy_bidirectional(&mut client, &mut onward).await });
    lab.works("work").await
}
