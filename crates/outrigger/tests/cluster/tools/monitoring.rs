//! The alert rules and the dashboard in `deploy`.

use super::*;

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy");

async fn promtool(args: &[&str]) -> Result<()> {
    let mut command = Command::new("promtool");
    command.args(args).current_dir(DEPLOY);
    ensure!(finish(command).await.context("promtool must be on PATH")?.code == Some(0));
    Ok(())
}

#[tokio::test]
async fn each_alert_fires_for_its_fault_and_none_for_a_healthy_pair() -> Result<()> {
    promtool(&["test", "rules", "alerts.test.yaml"]).await
}

#[tokio::test]
async fn every_query_parses_and_names_only_what_outrigger_serves() -> Result<()> {
    let read = |name| std::fs::read_to_string(format!("{DEPLOY}/{name}"));
    let dashboard: Value = serde_json::from_str(&read("dashboard.json")?)?;
    let alerts: Value = serde_saphyr::from_str(&read("alerts.yaml")?)?;
    let panels = list(&dashboard["panels"]).into_iter().map(|panel| panel["targets"][0].clone());
    let queries = panels.chain(list(&alerts["groups"][0]["rules"]));
    let queries: Vec<_> =
        queries.map(|q| text(&q["expr"]).replace("$__rate_interval", "5m")).collect();

    let lab = Lab::new().await?;
    let records =
        queries.iter().enumerate().map(|(n, q)| json!({"record": format!("q{n}"), "expr": q}));
    let rules = json!({"groups": [{"name": "all", "rules": records.collect::<Value>()}]});
    promtool(&["check", "rules", &lab.scratch.write("rules", rules.to_string())?]).await?;

    lab.grant(lab.roles, &["create events"]).await?;
    let outrigger = lab.run(&["--leader-election"])?;
    lab.works("work").await?;
    let words =
        queries.iter().flat_map(|query| query.split(|c: char| !c.is_alphanumeric() && c != '_'));
    let is_metric = |word: &&str| {
        ["outrigger_", "csi_", "workqueue_", "process_"].iter().any(|p| word.starts_with(p))
    };
    let names: Vec<_> = words.filter(is_metric).collect();
    let address = outrigger.address().await?;
    eventually("every metric to be served", async || {
        let (_, metrics) = http_get(&address, "/metrics").await?;
        let missing: Vec<_> =
            names.iter().filter(|name| !metrics.contains(&format!("\n{name}"))).collect();
        ensure!(missing.is_empty(), "{missing:?}");
        Ok(())
    })
    .await
}
