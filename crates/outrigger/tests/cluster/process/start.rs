//! A wrong configuration, and files as users save them.

use std::path::Path;

use super::*;

impl Lab {
    fn with_kubeconfig(&self, contents: &str) -> Result<Sidecar> {
        let flag = format!("--kubeconfig={}", self.scratch.write("kubeconfig", contents)?);
        self.spawn(Path::new(OUTRIGGER), &["csi-resizer", &flag, &self.driver.flag()])
    }
}

async fn assert_refuses(mut outrigger: Sidecar, code: i32, advice: &str) -> Result<()> {
    assert_eq!(outrigger.exit().await?.code(), Some(code));
    assert_eq!(outrigger.lines(&[]).len(), 1);
    assert_has(&outrigger.log(), advice);
    Ok(())
}

#[tokio::test]
async fn a_wrong_flag_or_kubeconfig_ends_the_start_with_one_line() -> Result<()> {
    let lab = Lab::new().await?;
    for (flag, code, advice) in [
        ("--timeot=1s", 2, "did you mean --timeout?"),
        ("--csi-address=tcp://localhost:1", 2, "expected a Unix socket"),
        ("--kubeconfig=/no/such\nfile", 1, "point --kubeconfig at a readable file"),
    ] {
        assert_refuses(lab.spawn(Path::new(OUTRIGGER), &["run", flag])?, code, advice).await?;
    }
    for (contents, advice) in [
        ("", "choose a context"),
        ("users: [{user: {token: hunter2}\n", "correct the YAML"),
        ("current-context: gone", "choose a context"),
    ] {
        let mut outrigger = lab.with_kubeconfig(contents)?;
        outrigger.exit().await?;
        assert_eq!(outrigger.lines(&["hunter2"]), [""; 0]);
        assert_refuses(outrigger, 1, advice).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_kubeconfig_may_have_a_bom_crlf_comments_and_empty_documents() -> Result<()> {
    let lab = Lab::new().await?;
    let clean = lab.plane.kubeconfig_for(lab.proxy.port, json!({"token": lab.token}));
    let saved = format!("\u{feff}# mine\n---\n---\n{clean}\n---\n").replace('\n', "\r\n");
    let _outrigger = lab.with_kubeconfig(&saved)?;
    lab.works("work").await
}

#[tokio::test]
async fn trap_a_driver_name_that_no_lease_can_have_ends_the_start() -> Result<()> {
    let lab = Lab::with(Profile { name: "Capital.csi.test".into(), ..Profile::default() }).await?;
    let mut outrigger = lab.run(&[ELECT])?;
    assert_eq!(outrigger.exit().await?.code(), Some(1));
    outrigger.logs(&["Capital.csi.test", "cannot have capitals"]).await.map(drop)
}
