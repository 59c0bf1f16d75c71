//! The sessions that this host is in: at most one for each job.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use fleetprof_collector::{
    DialList,
    tracers::{Capture, Tracer, Unavailable},
};
use fleetprof_common::{Plan, caveat::SessionCaveat, lock, now_ns};
use fleetprof_proto::v1::{self, Finished, Heartbeat, HostState, StartTracing};

use crate::{
    ledger::{Entry, Ledger},
    outlet::SpoolOutlet,
    running::{Running, Stop, tracer_state},
    spool::Spool,
};

/// How long a departing agent waits for the next acknowledgement. The rest stays in the spool for the next agent.
const LAST_CALL: Duration = Duration::from_secs(3);

/// Why an agent leaves.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Departure {
    /// A daemon was told to exit.
    Shutdown,
    /// The job of a stand-in has ended. Another stand-in may be waiting to take over.
    JobEnded { has_successor: bool },
    /// A daemon takes over from a stand-in.
    GivingWay,
}

pub(crate) struct Sessions {
    tracers: Vec<Arc<dyn Tracer>>,
    spool: Arc<Spool>,
    ledger: Arc<Ledger>,
    dial: DialList,
    /// By token. A session stays until the aggregator has closed it.
    running: Mutex<BTreeMap<String, Arc<Running>>>,
    departing: AtomicBool,
}

impl Sessions {
    pub(crate) fn new(
        tracers: Vec<Arc<dyn Tracer>>,
        spool: Arc<Spool>,
        ledger: Ledger,
        dial: Option<DialList>,
    ) -> Self {
        Self {
            tracers,
            spool,
            ledger: Arc::new(ledger),
            dial: dial.unwrap_or_else(DialList::loopback),
            running: Mutex::default(),
            departing: AtomicBool::new(false),
        }
    }

    pub(crate) fn host_state(&self) -> HostState {
        HostState {
            tracers: self.tracers.iter().map(|tracer| tracer_state(tracer.name(), tracer.check().err())).collect(),
            workers: self.tracers.iter().flat_map(|tracer| tracer.workers()).collect(),
            sessions: lock(&self.running).iter().map(|(token, running)| running.work(token)).collect(),
        }
    }

    pub(crate) fn take_heartbeat(&self) -> Heartbeat {
        Heartbeat { workers: self.tracers.iter().flat_map(|tracer| tracer.take_beats()).collect() }
    }

    /// The aggregator repeats this command after each reconnection, and so to an agent that takes over.
    pub(crate) fn start(&self, StartTracing { session: token, options, concurrent_sessions }: StartTracing) {
        self.abandon_unless(|other| other == token || concurrent_sessions.iter().any(|open| open == other));
        let earlier = self.ledger.get(&token);
        let is_under_way = lock(&self.running).contains_key(&token);
        if is_under_way || earlier.as_ref().is_some_and(|entry| entry.finished) || self.departing.load(Relaxed) {
            return;
        }
        let attempt = earlier.as_ref().map_or(0, |entry| entry.attempt + 1);
        self.ledger.update(&token, |entry| entry.attempt = attempt);
        let outlet = Arc::new(SpoolOutlet::new(token.clone(), attempt, self.spool.clone(), self.ledger.clone()));
        // An aggregator whose disk was full can die with the end of a session unsaved, and the next takes it for open.
        // What it lacks is gone, so tracing again would make a part of the steps pass for all.
        if self.ledger.was_closed(&token) {
            return outlet.finish(Finished { losses: vec![SessionCaveat::EndNotSaved.into()], ..Finished::default() });
        }
        let options = options.unwrap_or_default();
        let plan = match Plan::from_options(&options) {
            Ok(plan) => plan,
            Err(faults) => {
                let loss = SessionCaveat::UnknownOptions { faults: faults.iter().map(ToString::to_string).collect() };
                return outlet.finish(Finished { losses: vec![loss.into()], ..Finished::default() });
            }
        };
        let mut finished = Finished::default();
        let mut start = instant_of(options.start_timestamp_ns);
        let tracers = match &earlier {
            None => {
                // An order that comes late still gets its whole duration.
                start = start.max(Instant::now());
                self.free_tracers(&token, &plan, &mut finished)
            }
            Some(earlier) => {
                finished.losses = unresumable(earlier);
                if !finished.losses.is_empty() && earlier.workers.is_empty() {
                    return outlet.finish(finished);
                }
                self.tracers.iter().filter(|tracer| !tracer.is_exclusive()).cloned().collect()
            }
        };
        let capture = Capture::new(token.clone(), plan, options, start, outlet.clone())
            .dialling_only(self.dial.clone())
            .taken_over_from(earlier.unwrap_or_default().predecessor());
        lock(&self.running).insert(token, Running::start(&tracers, capture, outlet, finished));
    }

    /// The tracers that a new session can have. Those that another session keeps are noted in `finished`.
    fn free_tracers(&self, token: &str, plan: &Plan, finished: &mut Finished) -> Vec<Arc<dyn Tracer>> {
        let mut free = Vec::new();
        for tracer in &self.tracers {
            let name = tracer.name();
            if tracer.is_exclusive() && tracer.has_source(plan) {
                if lock(&self.running).values().any(|running| running.is_using(name)) {
                    let trouble = Unavailable::Disabled("another job's session has it".into());
                    finished.tracers.push(tracer_state(name, Some(trouble)));
                    continue;
                }
                self.ledger.update(token, |entry| entry.exclusive_tracers.push(name.into()));
            }
            free.push(tracer.clone());
        }
        free
    }

    pub(crate) fn stop(&self, token: &str) {
        if let Some(running) = lock(&self.running).get(token) {
            running.stop(Stop::Planned);
        }
    }

    /// Lets go of the sessions that the aggregator no longer has open.
    pub(crate) fn abandon_unless(&self, is_open: impl Fn(&str) -> bool) {
        if self.departing.load(Relaxed) {
            return;
        }
        lock(&self.running).extract_if(.., |token, _| !is_open(token)).for_each(|(_, running)| running.abandon());
        self.ledger.retain(is_open);
    }

    /// Ends each session's part, or leaves it to the next agent. The uplink must keep running meanwhile.
    pub(crate) async fn depart(&self, departure: Departure) {
        self.departing.store(true, Relaxed);
        let all = lock(&self.running).clone();
        let mut ending = Vec::new();
        for (token, running) in &all {
            if let Some(stop) = self.stop_for(departure, token) {
                running.stop(stop);
                ending.push(running.finished());
            }
        }
        futures::future::join_all(ending).await;
        let tracers = self.tracers.clone();
        let _ = tokio::task::spawn_blocking(move || tracers.iter().for_each(|tracer| tracer.close())).await;
        all.values().for_each(|running| running.abandon());
        if departure != Departure::GivingWay {
            self.spool.drained(LAST_CALL).await;
        }
    }

    /// None if the session is left to the next agent.
    fn stop_for(&self, departure: Departure, token: &str) -> Option<Stop> {
        let had_workers = self.ledger.get(token).is_some_and(|entry| !entry.workers.is_empty());
        let job_is_over = had_workers && !self.tracers.iter().any(|tracer| tracer.awaits_live_worker(token));
        match departure {
            Departure::JobEnded { .. } if job_is_over => Some(Stop::Planned),
            Departure::JobEnded { has_successor: true } | Departure::GivingWay => None,
            Departure::JobEnded { has_successor: false } | Departure::Shutdown => Some(Stop::AgentShutDown),
        }
    }
}

/// What a session lost with the agent process that had it before.
fn unresumable(earlier: &Entry) -> Vec<v1::Caveat> {
    let loss = |tracer: &String| SessionCaveat::TracerLostInRestart { tracer: tracer.clone() }.into();
    earlier.exclusive_tracers.iter().map(loss).collect()
}

fn instant_of(unix_ns: u64) -> Instant {
    let now = Instant::now();
    let now_ns = now_ns() as u64;
    let distance = Duration::from_nanos(unix_ns.abs_diff(now_ns));
    let instant = if unix_ns > now_ns { now.checked_add(distance) } else { now.checked_sub(distance) };
    instant.unwrap_or(now)
}
