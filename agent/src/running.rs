//! One session on this host: its tracers' threads, and the task that ends the host's part.

use std::{
    collections::BTreeSet,
    pin::pin,
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use fleetprof_collector::tracers::{Capture, HAND_OVER_LIMIT, Report, Tracer, Unavailable};
use fleetprof_common::{caveat::SessionCaveat, lock};
use fleetprof_proto::v1::{Activity, Finished, SessionWork, TracerState, tracer_state::Health};
use futures::{StreamExt, stream::FuturesUnordered};
use tokio::{
    sync::{oneshot, watch},
    time::{Instant, sleep},
};

use crate::outlet::SpoolOutlet;

/// How long tracers get to answer a stop. It is less than the aggregator's drain.
const STOP_PATIENCE: Duration = Duration::from_secs(3);
/// Told that nobody waits, a tracer still gets this long to say which worker held it up.
const LAST_WORD: Duration = Duration::from_millis(200);
const HAND_OVER_POLL: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stop {
    /// Nothing is lost by it.
    Planned,
    AgentShutDown,
}

pub(crate) struct Running {
    capture: Capture,
    outlet: Arc<SpoolOutlet>,
    /// The supervising task holds the only receiver until it has ended the host's part.
    stop: watch::Sender<Option<Stop>>,
    unfinished: Mutex<BTreeSet<&'static str>>,
}

type Outcome = (&'static str, Result<Report, Unavailable>);

pub(crate) fn tracer_state(name: &str, trouble: Option<Unavailable>) -> TracerState {
    let (health, reason) = match trouble {
        None => (Health::Active, String::new()),
        Some(Unavailable::Disabled(reason)) => (Health::Disabled, reason),
        Some(Unavailable::Failed(reason)) => (Health::Failed, reason),
    };
    TracerState { name: name.into(), health: health.into(), reason }
}

impl Running {
    /// `finished` is what is known already of how the host's part will end.
    pub(crate) fn start(
        tracers: &[Arc<dyn Tracer>],
        capture: Capture,
        outlet: Arc<SpoolOutlet>,
        finished: Finished,
    ) -> Arc<Self> {
        let unfinished = Mutex::new(tracers.iter().map(|tracer| tracer.name()).collect());
        let outcomes = tracers.iter().map(|tracer| trace_on_thread(tracer.clone(), capture.clone())).collect();
        let (stop, stopped) = watch::channel(None);
        let running = Arc::new(Self { capture, outlet, stop, unfinished });
        tokio::spawn(running.clone().supervise(outcomes, stopped, finished));
        running
    }

    pub(crate) fn work(&self, token: &str) -> SessionWork {
        SessionWork {
            session: token.into(),
            unfinished_tracers: lock(&self.unfinished).iter().map(|&name| name.into()).collect(),
            activity: self.capture.activities.busiest().into(),
        }
    }

    pub(crate) fn is_using(&self, tracer: &str) -> bool {
        lock(&self.unfinished).contains(tracer)
    }

    /// Tracers hand over what they hold. Only the first stop counts.
    pub(crate) fn stop(&self, stop: Stop) {
        self.capture.end();
        self.stop.send_modify(|first| *first = first.or(Some(stop)));
    }

    /// Nothing more is sent, not even the host's last message.
    pub(crate) fn abandon(&self) {
        self.outlet.seal();
        self.capture.abandon();
        self.stop(Stop::Planned);
    }

    pub(crate) async fn finished(&self) {
        self.stop.closed().await;
    }

    async fn supervise(
        self: Arc<Self>,
        outcomes: FuturesUnordered<impl Future<Output = Outcome>>,
        stopped: watch::Receiver<Option<Stop>>,
        mut finished: Finished,
    ) {
        let mut idle_reasons = Vec::new();
        let mut outcomes = pin!(outcomes.take_until(self.patience(stopped.clone())));
        while let Some((name, result)) = outcomes.next().await {
            lock(&self.unfinished).remove(name);
            match &result {
                Ok(report) => {
                    idle_reasons.extend(report.idle_reasons.iter().cloned());
                    finished.losses.extend(report.losses.iter().cloned().map(Into::into));
                }
                Err(Unavailable::Failed(reason)) => finished
                    .losses
                    .push(SessionCaveat::TracerFailed { tracer: name.into(), reason: reason.clone() }.into()),
                Err(Unavailable::Disabled(_)) => {}
            }
            finished.tracers.push(tracer_state(name, result.err()));
        }
        for name in std::mem::take(&mut *lock(&self.unfinished)) {
            finished.losses.push(SessionCaveat::TracerDidNotStop { tracer: name.into() }.into());
            let trouble = Unavailable::Failed("it did not finish when told to stop".into());
            finished.tracers.push(tracer_state(name, Some(trouble)));
        }
        if *stopped.borrow() == Some(Stop::AgentShutDown) {
            finished.losses.push(SessionCaveat::AgentShutDown.into());
        }
        finished.tracers.sort_by(|a, b| a.name.cmp(&b.name));
        idle_reasons.sort();
        finished.idle_reasons = idle_reasons.into_iter().map(Into::into).collect();
        self.outlet.finish(finished);
    }

    /// Ends when the tracers have had their time after a stop. A trace that is on its way is waited for.
    async fn patience(&self, mut stopped: watch::Receiver<Option<Stop>>) {
        let _ = stopped.wait_for(Option::is_some).await;
        let limit = Instant::now() + HAND_OVER_LIMIT;
        let mut until = Instant::now() + STOP_PATIENCE;
        while Instant::now() < until.min(limit) {
            sleep(HAND_OVER_POLL).await;
            if self.capture.activities.busiest() == Activity::HandingOver {
                until = Instant::now() + STOP_PATIENCE;
            }
        }
        self.capture.abandon();
        sleep(LAST_WORD).await;
    }
}

/// A thread of its own, so that a tracer that hangs or panics takes nothing with it.
fn trace_on_thread(tracer: Arc<dyn Tracer>, capture: Capture) -> impl Future<Output = Outcome> {
    let name = tracer.name();
    let (sender, receiver) = oneshot::channel();
    let failure = match thread::Builder::new().name(name.into()).spawn(move || sender.send(tracer.trace(&capture))) {
        Ok(_) => "it crashed; see the agent's log".into(),
        Err(error) => format!("its thread cannot start: {error}"),
    };
    async move { (name, receiver.await.unwrap_or(Err(Unavailable::Failed(failure)))) }
}
