//! One session as this host's tracers see it: when to start, when to stop, and where records go.

use std::{
    collections::BTreeSet,
    sync::{Arc, Condvar, Mutex},
    time::{Duration, Instant},
};

use fleetprof_common::{Plan, Record, lock};
use fleetprof_proto::tensorflow::ProfileOptions;

use super::Activities;
use crate::DialList;

pub trait Outlet: Send + Sync {
    /// Never waits for the network. When there is no room, the spans are dropped and counted.
    fn send(&self, worker: &str, record: Record);

    /// A source that can wait asks this first.
    fn has_room(&self) -> bool;

    fn armed(&self, tracer: &str);

    /// Until [`Self::worker_finished`], an agent that takes over the session waits for this worker.
    fn worker_joined(&self, worker: &str);

    fn worker_finished(&self, worker: &str);
}

/// What an earlier agent process left of a session, by worker name.
#[derive(Debug, Clone, Default)]
pub struct Predecessor {
    pub finished: BTreeSet<String>,
    pub unfinished: BTreeSet<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
enum Phase {
    Open,
    /// Tracers hand over what they hold.
    Ended,
    /// Nobody waits for the tracers any more.
    Abandoned,
}

#[derive(Clone)]
pub struct Capture {
    /// Unique to this run of a session.
    pub(super) token: String,
    pub(super) plan: Plan,
    /// What `plan` was made from, for tracers that pass options on.
    pub(super) options: ProfileOptions,
    pub(super) outlet: Arc<dyn Outlet>,
    /// Bounds the ports that the session names on this host.
    pub(super) dial: DialList,
    /// Empty unless this agent took the session over.
    pub(super) predecessor: Predecessor,
    pub activities: Activities,
    start: Instant,
    phase: Arc<(Mutex<Phase>, Condvar)>,
}

impl Capture {
    pub fn new(token: String, plan: Plan, options: ProfileOptions, start: Instant, outlet: Arc<dyn Outlet>) -> Self {
        let phase = Arc::new((Mutex::new(Phase::Open), Condvar::new()));
        Self {
            token,
            plan,
            options,
            outlet,
            dial: DialList::loopback(),
            predecessor: Predecessor::default(),
            activities: Activities::default(),
            start,
            phase,
        }
    }

    pub fn taken_over_from(self, predecessor: Predecessor) -> Self {
        Self { predecessor, ..self }
    }

    pub fn dialling_only(self, dial: DialList) -> Self {
        Self { dial, ..self }
    }

    /// Waits for the start. False if the capture ended before it.
    pub(super) fn await_start(&self) -> bool {
        !self.wait(Phase::Ended, self.start)
    }

    pub(super) fn arm(&self, tracer: &str) -> bool {
        let started = self.await_start();
        if started {
            self.outlet.armed(tracer);
        }
        started
    }

    /// Sleeps for at most `pause`, and tells whether the capture has ended.
    /// A duration that counts from a step number is the stepping tracer's to keep.
    pub(super) fn sleep(&self, pause: Duration) -> bool {
        let end = self
            .plan
            .duration
            .filter(|_| self.plan.start_step.is_none())
            .and_then(|duration| self.start.checked_add(duration));
        let wake = Instant::now() + pause;
        self.wait(Phase::Ended, end.map_or(wake, |end| end.min(wake))) || end.is_some_and(|end| Instant::now() >= end)
    }

    /// Whether it was told to end, whatever its duration.
    pub(super) fn is_ended(&self) -> bool {
        self.wait(Phase::Ended, Instant::now())
    }

    /// For a trace that is handed over whole, after the fact: waiting holds up no training.
    pub(super) fn send_when_there_is_room(&self, worker: &str, record: Record) {
        while !self.outlet.has_room() && !self.linger(Duration::from_millis(10)) {}
        self.outlet.send(worker, record);
    }

    /// Sleeps for at most `pause`, and tells whether nobody waits for this tracer any more.
    pub(super) fn linger(&self, pause: Duration) -> bool {
        self.wait(Phase::Abandoned, Instant::now() + pause)
    }

    fn wait(&self, phase: Phase, until: Instant) -> bool {
        let timeout = until.saturating_duration_since(Instant::now());
        self.phase
            .1
            .wait_timeout_while(lock(&self.phase.0), timeout, |now| *now < phase)
            .map_or(true, |(now, _)| *now >= phase)
    }

    fn advance(&self, phase: Phase) {
        let mut now = lock(&self.phase.0);
        if *now < phase {
            *now = phase;
        }
        self.phase.1.notify_all();
    }

    pub fn end(&self) {
        self.advance(Phase::Ended);
    }

    pub fn abandon(&self) {
        self.advance(Phase::Abandoned);
    }
}
