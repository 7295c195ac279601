//! The event loop: carries out what the engine asks for, and brings back what came of it.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use outrigger_core::{
    csi::{CallError, Driver},
    engine::{Engine, Id, Input, Output},
    roles::Role,
    time::{Instant, Now},
};
use outrigger_csi::{Connection, Socket};
use outrigger_kube::Client;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::mpsc,
    task::AbortHandle,
};
use tracing::info;

use crate::{
    cli::Settings,
    http::{self, Sources},
    metrics::{EngineMeter, Metrics},
    nap::Nap,
};

/// Inputs that may wait for the engine. A feed that is further ahead than this is held up.
const BACKLOG: usize = 256;

type Error = Box<dyn std::error::Error + Send + Sync>;

/// Runs until told to stop. Fails only at the start, over a wrong configuration.
pub fn run(settings: Settings) -> Result<(), Error> {
    // The work is all waiting, so a second thread would only add wake-ups.
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let nap = Nap::default();
    let runtime = runtime.enable_all().on_thread_park(nap.taker()).build()?;
    // As a task, the loop is woken without a system call.
    let result = runtime.block_on(runtime.spawn(serve(settings, nap)));
    runtime.shutdown_background();
    result?
}

async fn serve(settings: Settings, nap: Nap) -> Result<(), Error> {
    let mut signals = stop_signals()?;
    let client = match settings.roles.is_empty() {
        true => None,
        false => Some(Arc::new(Client::new(&settings.connection).await?)),
    };
    let roles: Vec<&str> = settings.roles.iter().map(Into::into).collect();
    info!(version = env!("CARGO_PKG_VERSION"), roles = roles.join(","), "Starting");

    let metrics = Arc::new(Metrics::new()?);
    let observer = metrics.clone();
    let observer = Arc::new(move |call: outrigger_csi::Measurement| observer.observe_call(call));
    let socket = Socket { path: settings.socket.clone(), observer };
    let (news, mut presence) = mpsc::channel(1);
    let (attended, asks_modify_v1) = (socket.clone(), settings.roles.contains(&Role::Modifier));
    let timeout = settings.handshake_timeout;
    if settings.roles != [Role::SnapshotController] {
        tokio::spawn(async move { attended.attend(timeout, asks_modify_v1, news).await });
    }

    let (reports, mut report_requests) = mpsc::channel(1);
    let (probe_timeout, elects) = (settings.probe_timeout, !settings.elections.is_empty());
    let sources =
        Arc::new(Sources { socket, probe_timeout, metrics: metrics.clone(), reports, elects });
    for endpoint in &settings.endpoints {
        tokio::spawn(http::serve(endpoint.clone(), sources.clone()));
    }

    let meter = Box::new(EngineMeter::new(metrics.clone()));
    let mut engine = Engine::new(settings.assignments(), settings.grace, fastrand::u64(..), meter);

    let (sender, mut inputs) = mpsc::channel(BACKLOG);
    let mut shell = Shell { client, driver: None, inputs: sender, running: BTreeMap::new() };
    let clock = Clock(tokio::time::Instant::now());
    let mut alarm = Box::pin(tokio::time::sleep_until(clock.0));
    let (mut batch, mut is_stopping) = (Vec::new(), false);
    loop {
        engine.advance(clock.now()).for_each(|output| shell.carry_out(output));
        nap.adjust(engine.requests_in_flight());
        if is_stopping && engine.is_finished() {
            info!("Stopped");
            return Ok(());
        }
        let deadline = engine.deadline().and_then(|at| clock.0.checked_add(at.0));
        if let Some(deadline) = deadline.filter(|at| *at != alarm.deadline()) {
            alarm.as_mut().reset(deadline);
        }
        tokio::select! {
            _ = inputs.recv_many(&mut batch, BACKLOG) => {}
            () = &mut alarm, if deadline.is_some() => tokio::task::yield_now().await,
            Some(presence) = presence.recv() => {
                let (connection, driver) = presence.unzip();
                if let Some(driver) = &driver {
                    if metrics.driver().is_none() {
                        check_lease_names(&settings, driver)?;
                    }
                    metrics.set_driver(driver.name.clone());
                }
                shell.driver = connection;
                batch.push(Input::Driver(driver));
            }
            Some(asker) = report_requests.recv() => drop(asker.send(engine.report(clock.now().instant))),
            Some(()) = signals.recv() => {
                if std::mem::replace(&mut is_stopping, true) {
                    return Err("stopped at once by a second signal".into());
                }
                info!("Stopping; finishing the calls in flight");
                batch.push(Input::Stop);
            }
        }
        let now = clock.now();
        for input in batch.drain(..) {
            if let Input::Response(id, _) | Input::Reply(id, _) = &input {
                shell.running.remove(id);
            }
            engine.handle(input, now);
        }
    }
}

fn stop_signals() -> std::io::Result<mpsc::Receiver<()>> {
    let (sender, receiver) = mpsc::channel(1);
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let (mut signal, sender) = (signal(kind)?, sender.clone());
        tokio::spawn(async move {
            while signal.recv().await.is_some() && sender.send(()).await.is_ok() {}
        });
    }
    Ok(receiver)
}

fn check_lease_names(settings: &Settings, driver: &Driver) -> Result<(), String> {
    match settings.elections.keys().find_map(|role| role.lease_name(&driver.name).err()) {
        Some(cause) => {
            Err(format!("{cause}; rename the driver, or run one replica without --leader-election"))
        }
        None => Ok(()),
    }
}

struct Clock(tokio::time::Instant);

impl Clock {
    fn now(&self) -> Now {
        Now { instant: Instant(self.0.elapsed()), wall: Timestamp::now() }
    }
}

/// Runs each output as a task of its own.
struct Shell {
    /// `None` in a process that only answers probes.
    client: Option<Arc<Client>>,
    driver: Option<Connection>,
    inputs: mpsc::Sender<Input>,
    running: BTreeMap<Id, AbortHandle>,
}

impl Shell {
    fn carry_out(&mut self, output: Output) {
        let Some(client) = self.client.clone() else { return };
        let inputs = self.inputs.clone();
        let (id, task) = match output {
            Output::Cancel(id) => {
                return self.running.remove(&id).iter().for_each(AbortHandle::abort);
            }
            Output::Watch(id, feed, scope) => {
                (id, tokio::spawn(async move { client.follow(id, feed, scope, inputs).await }))
            }
            Output::Request(id, request) => (
                id,
                tokio::spawn(async move {
                    _ = inputs.send(Input::Response(id, client.send(request).await)).await
                }),
            ),
            Output::Call(id, call, secrets) => {
                let driver = self.driver.clone();
                let call = async move {
                    let result = match driver {
                        Some(driver) => driver.call(call, secrets).await,
                        None => Err(CallError::NotSent("the driver is not connected".into())),
                    };
                    _ = inputs.send(Input::Reply(id, result)).await;
                };
                (id, tokio::spawn(call))
            }
        };
        self.running.insert(id, task.abort_handle());
    }
}
