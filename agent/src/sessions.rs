//! Runs the tracers for the one session that this host is in.

use std::{
    collections::BTreeSet,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use fleetprof_collector::{
    DialList,
    tracers::{Capture, Report, Tracer, Unavailable},
};
use fleetprof_common::{Plan, lock, now_ns};
use fleetprof_proto::v1::{Finished, Heartbeat, HostState, StartTracing, TracerState, tracer_state::Health};
use futures::{StreamExt, stream::FuturesUnordered};
use tokio::sync::{Notify, oneshot, watch};

use crate::{outlet::SpoolOutlet, spool::Spool, state_dir::StateDir};

/// How long tracers get to hand over after a stop. It is less than the aggregator's drain.
const STOP_PATIENCE: Duration = Duration::from_secs(3);
/// How long a departing agent waits for acknowledgements. The rest stays in the spool for the next.
const LAST_CALL: Duration = Duration::from_secs(3);

pub(crate) struct Sessions {
    tracers: Vec<Arc<dyn Tracer>>,
    spool: Arc<Spool>,
    state: StateDir,
    dial: DialList,
    current: Option<Running>,
    /// Set at shutdown. Each running session holds a receiver until it has finished.
    leaving: watch::Sender<bool>,
}

struct Running {
    token: String,
    capture: Capture,
    stopped: Arc<Notify>,
    unfinished: Arc<Mutex<BTreeSet<&'static str>>>,
}

fn tracer_state(name: &str, trouble: Option<Unavailable>) -> TracerState {
    let (health, reason) = match trouble {
        None => (Health::Active, String::new()),
        Some(Unavailable::Disabled(reason)) => (Health::Disabled, reason),
        Some(Unavailable::Failed(reason)) => (Health::Failed, reason),
    };
    TracerState { name: name.into(), health: health.into(), reason }
}

impl Sessions {
    pub(crate) fn new(
        tracers: Vec<Arc<dyn Tracer>>,
        spool: Arc<Spool>,
        state: StateDir,
        dial: Option<DialList>,
    ) -> Self {
        let dial = dial.unwrap_or_else(DialList::loopback);
        Self { tracers, spool, state, dial, current: None, leaving: watch::Sender::new(false) }
    }

    /// Does nothing until it is awaited.
    pub(crate) fn departure(&self) -> impl Future<Output = ()> + use<> {
        let (leaving, spool) = (self.leaving.clone(), self.spool.clone());
        async move {
            leaving.send_replace(true);
            leaving.closed().await;
            let _ = tokio::time::timeout(LAST_CALL, spool.emptied()).await;
        }
    }

    pub(crate) fn state_dir(&self) -> &std::path::Path {
        &self.state.path
    }

    pub(crate) fn host_state(&self) -> HostState {
        HostState {
            tracers: self.tracers.iter().map(|tracer| tracer_state(tracer.name(), tracer.check().err())).collect(),
            workers: self.tracers.iter().flat_map(|tracer| tracer.workers()).collect(),
            unfinished: self
                .current
                .iter()
                .flat_map(|running| lock(&running.unfinished).clone())
                .map(String::from)
                .collect(),
        }
    }

    pub(crate) fn take_heartbeat(&self) -> Heartbeat {
        Heartbeat { workers: self.tracers.iter().flat_map(|tracer| tracer.take_beats()).collect() }
    }

    /// The aggregator repeats this command after each reconnection.
    pub(crate) fn start(&mut self, StartTracing { session: token, options }: StartTracing) {
        if self.current.as_ref().is_some_and(|running| running.token == token) {
            return;
        }
        self.abandon_unless(|_| false);
        let options = options.unwrap_or_default();
        let outlet = Arc::new(SpoolOutlet::new(token.clone(), self.spool.clone()));
        let give_up = |loss: String| outlet.finish(Finished { losses: vec![loss], ..Finished::default() });
        if !self.state.begin(&token) {
            return give_up("Its agent was restarted in mid-session, and traced nothing after that.".into());
        }
        let plan = match Plan::from_options(&options) {
            Ok(plan) => plan,
            Err(faults) => {
                return give_up(format!(
                    "Its agent does not know the session's options ({}). Upgrade it.",
                    faults.join("; ")
                ));
            }
        };
        let wait = Duration::from_nanos(options.start_timestamp_ns.saturating_sub(now_ns() as u64));
        let capture = Capture::new(token.clone(), plan, options, Instant::now() + wait, outlet.clone());
        let capture = capture.dialling_only(self.dial.clone());
        let unfinished = Arc::new(Mutex::new(self.tracers.iter().map(|tracer| tracer.name()).collect::<BTreeSet<_>>()));
        let results = self.tracers.iter().map(|tracer| trace_on_thread(tracer.clone(), capture.clone())).collect();
        let running = Running { token, capture, stopped: Arc::default(), unfinished };
        tokio::spawn(supervise(
            results,
            running.capture.clone(),
            running.stopped.clone(),
            running.unfinished.clone(),
            outlet,
            self.leaving.subscribe(),
        ));
        self.current = Some(running);
    }

    pub(crate) fn stop(&self, token: &str) {
        if let Some(running) = self.current.as_ref().filter(|running| running.token == token) {
            running.capture.end();
            running.stopped.notify_one();
        }
    }

    /// Lets go of a session that the aggregator no longer has open.
    pub(crate) fn abandon_unless(&mut self, is_open: impl Fn(&str) -> bool) {
        if let Some(running) = self.current.take_if(|running| !is_open(&running.token)) {
            running.capture.abandon();
            running.stopped.notify_one();
        }
    }
}

type Outcome = (&'static str, Result<Report, Unavailable>);

/// A thread of its own, so that a tracer that hangs or panics takes nothing with it.
fn trace_on_thread(tracer: Arc<dyn Tracer>, capture: Capture) -> impl Future<Output = Outcome> {
    let (name, (sender, receiver)) = (tracer.name(), oneshot::channel());
    let spawned = thread::Builder::new().name(name.into()).spawn(move || sender.send(tracer.trace(&capture)));
    let failure = spawned
        .map_or_else(|error| format!("its thread cannot start: {error}"), |_| "it crashed; see the agent's log".into());
    async move { (name, receiver.await.unwrap_or(Err(Unavailable::Failed(failure)))) }
}

async fn supervise(
    mut results: FuturesUnordered<impl Future<Output = Outcome>>,
    capture: Capture,
    stopped: Arc<Notify>,
    unfinished: Arc<Mutex<BTreeSet<&'static str>>>,
    outlet: Arc<SpoolOutlet>,
    mut leaving: watch::Receiver<bool>,
) {
    let left_early = AtomicBool::new(false);
    let patience = async {
        tokio::select! {
            biased;
            () = stopped.notified() => {}
            _ = leaving.wait_for(|leaving| *leaving) => left_early.store(true, Relaxed),
        }
        capture.end();
        tokio::time::sleep(STOP_PATIENCE).await;
        // Told that nobody waits, a tracer still gets a moment to say which worker held it up.
        capture.abandon();
        tokio::time::sleep(Duration::from_millis(200)).await;
    };
    let (mut finished, mut outcomes) = (Finished::default(), std::pin::pin!(results.by_ref().take_until(patience)));
    while let Some((name, result)) = outcomes.next().await {
        lock(&unfinished).remove(name);
        match &result {
            Ok(report) => finished.idle_reasons.extend(report.idle_reason.clone()),
            Err(Unavailable::Failed(reason)) => finished.losses.push(format!("Its {name} tracer failed: {reason}.")),
            Err(Unavailable::Disabled(_)) => {}
        }
        finished.tracers.push(tracer_state(name, result.err()));
    }
    for name in std::mem::take(&mut *lock(&unfinished)) {
        finished.losses.push(format!("Its {name} tracer did not finish when told to stop."));
        finished
            .tracers
            .push(tracer_state(name, Some(Unavailable::Failed("it did not finish when told to stop".into()))));
    }
    finished.losses.extend(left_early.load(Relaxed).then(|| "Its agent was shut down in mid-session.".into()));
    finished.tracers.sort_by(|a, b| a.name.cmp(&b.name));
    finished.idle_reasons.sort();
    outlet.finish(finished);
}
