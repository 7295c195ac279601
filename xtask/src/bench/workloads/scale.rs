//! How memory, the start and the commands grow with their input. Upstream has no part in these.

use std::{process::Command, time::Instant};

use anyhow::{Result, ensure};
use outrigger_testkit::{Scratch, eventually, proxy::Proxy};

use super::{
    crowd::{WHOLE_POD, bound_claim, equip_whole_pod},
    hand_over::new_claim,
    resize::{empty_site, growth, resized},
};
use crate::bench::{
    Bench,
    contender::{Contender, Entrant::*},
    figures::{Figures, Metric::*},
    for_each,
    measure::mebibytes,
    table::Table,
};

const fn table(title: &'static str) -> Table {
    Table { title, yardstick: Tuned, targets: &[] }
}

const CLUSTERS: [(usize, [Table; 2]); 2] = [
    (10_000, [table("Four roles among 10,000 claims"), table("explain -A among 10,000 claims")]),
    (100_000, [table("Four roles among 100,000 claims"), table("explain -A among 100,000 claims")]),
];
const MANIFESTS: [(usize, Table); 2] =
    [(10, table("migrate, a small input")), (1000, table("migrate, a large input"))];
const MANIFEST: &str = include_str!("../../../../crates/outrigger/tests/migrate/before.yaml");

pub async fn clusters(bench: &mut Bench) -> Result<()> {
    let (site, mut staged) = (empty_site().await?, 0);
    equip_whole_pod(&site).await?;
    for (count, [running, explaining]) in &CLUSTERS {
        let count = bench.scaled(*count);
        eprintln!("  Staging {count} claims and volumes");
        for_each(count - staged, async |index| bound_claim(&site, staged + index).await.map(drop))
            .await?;
        staged = count;
        for contender in bench.turns(&WHOLE_POD, &[Outrigger]) {
            let proxy = Proxy::start(&site.plane).await?;
            site.edit(&new_claim(&site).await?, growth()).await?;
            let start = async || contender.start_through(&site, proxy.port, None);
            let (times, team) = resized(&site, 1).time(&site.api, start).await?;
            team.settle().await?;
            let watches = || proxy.seen("watch persistentvolume").len();
            let (memory, before) = (team.peak_memory()?, watches());
            proxy.expire_watches();
            eventually("the claims and the volumes to be listed again", async || {
                ensure!(watches() >= before + 2);
                Ok(())
            })
            .await?;
            let figures = Figures::default()
                .with(Objects, count as f64)
                .with(Time, times[0])
                .with(Memory, mebibytes(memory))
                .with(MemoryAfterRelist, mebibytes(team.peak_memory()?));
            team.dismiss();
            bench.record(running, &contender, figures);

            let kubeconfig = format!("--kubeconfig={}", site.plane.kubeconfig.display());
            let figures = timed(&contender, &["explain", "-A", &kubeconfig])?;
            bench.record(explaining, &contender, figures.with(Objects, count as f64));
        }
    }
    Ok(())
}

pub async fn manifests(bench: &mut Bench) -> Result<()> {
    let scratch = Scratch::new()?;
    for (copies, table) in &MANIFESTS {
        let copies = bench.scaled(*copies);
        let copy = |index| MANIFEST.replace("namespace: ", &format!("namespace: n{index}-"));
        let text = Vec::from_iter((0..copies).map(copy)).join("---\n");
        let file = scratch.write("manifests.yaml", &text)?;
        for contender in bench.turns(&WHOLE_POD, &[Outrigger]) {
            let figures = timed(&contender, &["migrate", &file])?.with(Objects, copies as f64);
            bench.record(table, &contender, figures.with(Input, mebibytes(text.len() as u64)));
        }
    }
    Ok(())
}

fn timed(contender: &Contender, args: &[&str]) -> Result<Figures> {
    let started = Instant::now();
    let output = Command::new(&contender.path).args(args).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(Figures::default().with(Time, started.elapsed().as_secs_f64()))
}
