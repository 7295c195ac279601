//! One file for each kind of work.

mod at_rest;
mod attach;
mod crowd;
mod hand_over;
mod hardship;
mod provision;
mod resize;
mod scale;
mod snapshots;

use anyhow::Result;
use futures_util::future::LocalBoxFuture;

use super::Bench;

type Workload = fn(&mut Bench) -> LocalBoxFuture<Result<()>>;

pub const ALL: &[(&str, Workload)] = &[
    ("resize", |bench| Box::pin(resize::size(bench))),
    ("size-and-class", |bench| Box::pin(resize::size_and_class(bench))),
    ("snapshots", |bench| Box::pin(snapshots::run(bench))),
    ("provision", |bench| Box::pin(provision::backlog(bench))),
    ("topology", |bench| Box::pin(provision::among_nodes(bench))),
    ("attach", |bench| Box::pin(attach::run(bench))),
    ("sigterm", |bench| Box::pin(hand_over::sigterm(bench))),
    ("sigkill", |bench| Box::pin(hand_over::sigkill(bench))),
    ("crowd", |bench| Box::pin(crowd::run(bench))),
    ("slow-driver", |bench| Box::pin(hardship::slow_driver(bench))),
    ("distant-server", |bench| Box::pin(hardship::distant_server(bench))),
    ("large-claims", |bench| Box::pin(hardship::large_claims(bench))),
    ("behind-a-backlog", |bench| Box::pin(hardship::behind_a_backlog(bench))),
    ("standby", |bench| Box::pin(at_rest::standby(bench))),
    ("idle", |bench| Box::pin(at_rest::idle(bench))),
    ("migrate", |bench| Box::pin(scale::manifests(bench))),
    ("scale", |bench| Box::pin(scale::clusters(bench))),
];
