//! The faults. Each pod has one at a time and so has the control plane, so they overlap freely.

use std::time::{Duration, Instant};

use anyhow::Result;
use fastrand::Rng;
use outrigger_testkit::{Signal, Site, driver::Answer, proxy::Fault};
use tokio::time::sleep;

use super::{
    cluster::{EXERCISED, FOR_GROUPS},
    note,
    pod::Pod,
};

#[derive(Clone, Copy, Debug)]
enum PodFault {
    Kill,
    Stop,
    Pause,
    DriverRestart,
    Cut,
    Delays,
    LostReplies,
    Refusals,
    /// One kind's events are held back, and then every watch ends with 410.
    StaleWatch,
}

#[derive(Clone, Copy, Debug)]
enum SharedFault {
    ApiServerRestart,
    EtcdRestart,
    Compaction,
    /// The next call of each method takes effect and is never answered.
    LostCalls,
}

const WATCHED: [&str; 6] = [
    "persistentvolumeclaims",
    "persistentvolumes",
    "volumeattachments",
    "volumesnapshots",
    "volumesnapshotcontents",
    "leases",
];

/// Every fault once in a random order, again and again, so that a short run repeats few.
fn deal<T: Copy, const N: usize>(mut deck: [T; N], mut rng: Rng) -> impl Iterator<Item = T> {
    std::iter::repeat_with(move || {
        rng.shuffle(&mut deck);
        deck
    })
    .flatten()
}

pub async fn harass(pod: &mut Pod<'_>, end: Instant) -> Result<()> {
    use PodFault::*;
    let deck = [Kill, Stop, Pause, DriverRestart, Cut, Delays, LostReplies, Refusals, StaleWatch];
    let is_steady = pod.is_steady();
    let deck =
        deal(deck, pod.rng.fork()).filter(|fault| !(is_steady && matches!(fault, Kill | Stop)));
    for fault in deck {
        for _ in 0..pod.rng.u32(2..8) {
            sleep(Duration::from_secs(1)).await;
            pod.supervise()?;
            if Instant::now() >= end {
                return Ok(());
            }
        }
        // Some are shorter than a Lease, and some outlast it.
        let span = Duration::from_millis(pod.rng.u64(500..13_000));
        note(format_args!("{}: {fault:?} for {span:.1?}", pod.name));
        strike(pod, fault, span).await?;
    }
    Ok(())
}

async fn strike(pod: &mut Pod<'_>, fault: PodFault, span: Duration) -> Result<()> {
    use PodFault::*;
    let mut rng = pod.rng.fork();
    match fault {
        Kill => pod.kill()?,
        Stop => pod.stop().await?,
        Pause => pod.signal(Signal::STOP)?,
        DriverRestart => pod.driver.stop(),
        Cut => pod.proxy.cut(),
        Delays => {
            pod.proxy.rule(move |_| Some(Fault::Delay(Duration::from_millis(rng.u64(..1500)))))
        }
        LostReplies => pod.proxy.rule(move |_| rng.bool().then_some(Fault::LoseReply)),
        Refusals => pod.proxy.rule(move |_| {
            rng.choice([Some(Fault::Refuse(500)), Some(Fault::Throttle(1)), None]).flatten()
        }),
        StaleWatch => pod.proxy.go_stale(WATCHED[rng.usize(..WATCHED.len())]),
    }
    sleep(span).await;
    match fault {
        Kill | Stop => pod.start()?,
        Pause => {
            pod.wakings.push(Instant::now());
            pod.signal(Signal::CONT)?;
        }
        DriverRestart => pod.driver.restart(|_| {})?,
        StaleWatch => pod.proxy.expire_watches(),
        Cut | Delays | LostReplies | Refusals => pod.proxy.heal(),
    }
    Ok(())
}

pub async fn shake(site: &Site, rng: &mut Rng, end: Instant) -> Result<()> {
    use SharedFault::*;
    let deck = [ApiServerRestart, EtcdRestart, Compaction, LostCalls];
    // Each comes about twice in a round, however long that is.
    let pause = end.saturating_duration_since(Instant::now()) / (2 * deck.len() as u32);
    for fault in deal(deck, rng.fork()) {
        let at = Instant::now() + pause.mul_f64(0.5 + rng.f64());
        if at >= end {
            break;
        }
        tokio::time::sleep_until(at.into()).await;
        note(format_args!("{fault:?}"));
        match fault {
            ApiServerRestart => restart(site, "kube-apiserver").await?,
            EtcdRestart => restart(site, "etcd").await?,
            Compaction => site.plane.compact().await?,
            LostCalls => {
                for method in EXERCISED.into_iter().chain(FOR_GROUPS) {
                    site.driver.script(method, [Answer::Lost, Answer::Normal]);
                }
            }
        }
    }
    Ok(())
}

/// The controller manager follows, or its watches would back off until it bound next to nothing.
async fn restart(site: &Site, server: &'static str) -> Result<()> {
    site.plane.restart(server).await?;
    site.plane.restart("kube-controller-manager").await
}
