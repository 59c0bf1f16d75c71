//! The training processes that take part in one session.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use fleetprof_common::{Caveat, caveat::HookCaveat, names::picks_job};
use fleetprof_proto::v1::Activity;

use super::{connection::Connection, part::Progress};
use crate::tracers::Capture;

/// The workers of a session that this agent took over get this long to attach again. They try four times a second.
const RETURN_PATIENCE: Duration = Duration::from_secs(10);

struct Participant {
    connection: Arc<Connection>,
    progress: Arc<Progress>,
    joined: Instant,
    only_serves: bool,
    told_to_stop: bool,
}

pub(super) struct Participants<'a> {
    capture: &'a Capture,
    all: Vec<Participant>,
    /// Every worker name that the session has used on this host.
    names: BTreeSet<String>,
    /// The workers that an earlier agent left unfinished, and that may yet attach to this one.
    awaited: BTreeSet<String>,
    /// Those of them that cannot send their trace again.
    lost: BTreeSet<String>,
    began: Instant,
}

impl<'a> Participants<'a> {
    pub(super) fn new(capture: &'a Capture) -> Self {
        let predecessor = &capture.predecessor;
        Self {
            capture,
            all: Vec::new(),
            names: &predecessor.finished | &predecessor.unfinished,
            awaited: predecessor.unfinished.clone(),
            lost: BTreeSet::new(),
            began: Instant::now(),
        }
    }

    /// Starts those of `connections` that are of the session's job and have not joined it yet.
    pub(super) fn admit(&mut self, connections: &[Arc<Connection>]) {
        for connection in connections {
            let hello = connection.hello();
            let is_of_job = self.capture.plan.job.as_ref().is_none_or(|job| picks_job(job, &hello.job));
            if is_of_job && !self.has(connection) && connection.past_capture(&self.capture.token).is_none() {
                self.start(connection, self.unused_name(&hello.name()));
            }
        }
    }

    /// Starts those of `connections` that an earlier agent left unfinished. They send all that they have traced again.
    pub(super) fn readmit(&mut self, connections: &[Arc<Connection>]) {
        for connection in connections {
            let Some(past) = connection.past_capture(&self.capture.token) else { continue };
            if !self.awaited.remove(&past.worker) {
                continue;
            }
            if !(past.resumable && self.start(connection, past.worker.clone())) {
                self.lost.insert(past.worker);
            }
        }
    }

    fn has(&self, connection: &Arc<Connection>) -> bool {
        self.all.iter().any(|participant| Arc::ptr_eq(&participant.connection, connection))
    }

    /// Processes in separate containers may have the same rank and pid.
    fn unused_name(&self, name: &str) -> String {
        let numbered = (2..).map(|copy| format!("{name}#{copy}"));
        [name.to_owned()].into_iter().chain(numbered).find(|name| !self.names.contains(name)).unwrap_or_default()
    }

    fn start(&mut self, connection: &Arc<Connection>, name: String) -> bool {
        let Some(progress) = connection.start(self.capture, &name) else { return false };
        self.names.insert(name);
        self.all.push(Participant {
            connection: connection.clone(),
            progress,
            joined: Instant::now(),
            only_serves: connection.only_serves(),
            told_to_stop: false,
        });
        true
    }

    pub(super) fn ever_had_any(&self) -> bool {
        !self.names.is_empty()
    }

    pub(super) fn are_armed(&self) -> bool {
        self.all.iter().all(|participant| participant.progress.is_armed())
    }

    fn awaits_return(&self) -> bool {
        !self.awaited.is_empty() && self.began.elapsed() < RETURN_PATIENCE
    }

    /// Whether every worker that runs steps has ended its part. A parameter server never does so by itself.
    pub(super) fn have_their_steps(&self) -> bool {
        let mut stepping = self.all.iter().filter(|participant| !participant.only_serves).peekable();
        let had_any = stepping.peek().is_some() || self.names.len() > self.all.len();
        had_any && !self.awaits_return() && stepping.all(|participant| participant.progress.is_over())
    }

    pub(super) fn are_over(&self) -> bool {
        !self.awaits_return() && self.all.iter().all(|participant| participant.progress.is_over())
    }

    pub(super) fn activity(&self) -> Activity {
        let unfinished = self.all.iter().filter(|participant| !participant.progress.is_over());
        let returning = self.awaits_return().then_some(Activity::HandingOver);
        let activities = unfinished.map(|participant| participant.activity(self.capture.plan.start_step));
        activities.chain(returning).max().unwrap_or_default()
    }

    pub(super) fn stop(&mut self) {
        for participant in self.all.iter_mut().filter(|it| !it.told_to_stop && !it.progress.is_over()) {
            participant.told_to_stop = true;
            participant.connection.stop(self.capture);
        }
    }

    /// Ends every part. Returns a loss for each worker that did not come back to this agent.
    pub(super) fn leave(self) -> Vec<Caveat> {
        for participant in self.all.iter().filter(|participant| !participant.progress.is_over()) {
            participant.connection.leave(self.capture);
        }
        let loss = |worker: &String| HookCaveat::WorkerNotBack { worker: worker.clone() }.into();
        self.lost.union(&self.awaited).map(loss).collect()
    }
}

impl Participant {
    fn activity(&self, start_step: Option<i64>) -> Activity {
        let may_step = !self.only_serves && !self.progress.has_begun_hand_over();
        if self.progress.is_handing_over() {
            Activity::HandingOver
        } else if may_step && self.connection.expects_step(start_step, self.joined.elapsed()) {
            Activity::Stepping
        } else {
            Activity::Waiting
        }
    }
}
