//! Decides when a run with no aggregator traces, and which of its captures is the answer.
//!
//! The first capture is of the job's first steps. Heartbeats then show whether those were typical, and if not it traces
//! again.

use std::{collections::BTreeSet, time::Duration};

use anyhow::bail;
use fleetprof_common::{Plan, SessionRequest, phrase};
use fleetprof_proto::v1::{SessionRef, SessionState, StepsRequest, WorkerPace};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::{
    answer::{self, Answers, Trace},
    whole_run::{FIRST_STEP, WholeRun},
};
use crate::{args::TraceArgs, client::Client, output};

const STEPS: u64 = 8;
/// A capture is made this long at most so as to hold one of the job's long steps.
const MOST_STEPS: u64 = 32;
const MAX_TRACE_MS: u64 = 300_000;
/// Captures that find steps, and those that the job's own profiler gets in the way of.
const MOST_CAPTURES: u32 = 3;
const MOST_DISTURBED_CAPTURES: u32 = 10;
/// The pause after such a capture. It doubles each time.
const PAUSE_FOR_OWN_PROFILER: Duration = Duration::from_secs(1);
/// An answer is given once the run has had this many times its steps, or this long after it, and it is still typical.
const CONFIRMING_STEPS: u64 = 4;
const CONFIRMING_TIME: Duration = Duration::from_secs(10);
/// Workers that have not all attached are traced once no more have come for this long.
const ATTACHING_TIME: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(200);
/// More than come in between, also while an answer is worked out.
const POLLED_SUMMARIES: u32 = 256;
/// The agent passes a worker's last steps on within this.
const LAST_HEARTBEAT: Duration = Duration::from_millis(600);

/// Where the job's workers may be.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reach {
    ThisHost,
    /// The aggregator then listens on every interface, with TLS and a token that only the job gets.
    AllNodes,
    /// On this host, and they run already.
    Running,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum JobState {
    Running,
    Succeeded,
    /// It failed, or we no longer follow it.
    Ended,
}

pub(super) struct Tracing {
    client: Client,
    wanted: TraceArgs,
    reach: Reach,
    answers: Answers,
    /// Begun ahead of the job.
    first_session: Option<SessionRef>,
    run: WholeRun,
    /// The worker whose steps stand for the run, as last heard.
    followed: Option<WorkerPace>,
    best: Option<Trace>,
    is_best_given: bool,
    captures: u32,
    disturbed_captures: u32,
}

impl Tracing {
    pub(super) async fn begin(
        client: Client,
        wanted: TraceArgs,
        reach: Reach,
        answers: Answers,
    ) -> anyhow::Result<Self> {
        let mut tracing = Self {
            client,
            wanted,
            reach,
            answers,
            first_session: None,
            run: WholeRun::default(),
            followed: None,
            best: None,
            is_best_given: false,
            captures: 0,
            disturbed_captures: 0,
        };
        if reach == Reach::ThisHost {
            let start_step = tracing.wanted.start_step.or(Some(FIRST_STEP));
            tracing.first_session = Some(tracing.start_session(start_step, Vec::new()).await?);
        }
        Ok(tracing)
    }

    /// Returns once the job has ended, or, for one that ran already, once there is an answer.
    pub(super) async fn follow(mut self, mut job: watch::Receiver<JobState>) -> anyhow::Result<()> {
        let mut session = match self.first_session.take() {
            Some(session) => Some(session),
            None => self.start_once_attached(&job).await?,
        };
        while let Some(open) = session {
            let state = self.await_stored(open, &mut job).await?;
            self.consider(Trace::of(state).await?);
            session = None;
            if self.await_reason_to_trace(&mut job).await? {
                let hosts = self.hosts_with_workers().await?;
                // It is refused if the job has just ended.
                session = self.start_session(None, hosts).await.ok();
            }
        }
        self.conclude(&job).await
    }

    async fn start_session(&self, start_step: Option<i64>, hosts: Vec<String>) -> anyhow::Result<SessionRef> {
        let own_choice = self.run.steps_between_long_ones().map_or(STEPS, |steps| steps.clamp(STEPS, MOST_STEPS));
        let plan = Plan {
            start_step,
            steps: self.wanted.duration_ms.is_none().then(|| self.wanted.steps.unwrap_or(own_choice)),
            duration: self.wanted.duration_ms.map(Duration::from_millis),
            wait_for_job: hosts.is_empty(),
            hosts,
            ..self.wanted.levels.plan()
        };
        // With a limit of 0, the session waits for the job however long that takes to reach its steps.
        let request = SessionRequest { plan, limit_ms: Some(0), ..SessionRequest::default() };
        Ok(SessionRef { session_id: self.client.start_session(request.into_options()).await?.session_id })
    }

    /// A session takes only the hosts that are there at its start. None if the job ends first.
    async fn start_once_attached(&mut self, job: &watch::Receiver<JobState>) -> anyhow::Result<Option<SessionRef>> {
        let mut attached = 0;
        let mut last_came = Instant::now();
        while *job.borrow() == JobState::Running {
            let status = self.client.status().await?;
            let workers = || status.agents.iter().flat_map(|agent| &agent.state).flat_map(|state| &state.workers);
            if workers().count() != attached {
                attached = workers().count();
                last_came = Instant::now();
            }
            let world_size = workers().filter_map(|worker| worker.identity.as_ref()?.world_size).max();
            let are_all_here = self.reach == Reach::Running || world_size.is_none_or(|size| size <= attached as i64);
            if attached > 0 && (are_all_here || last_came.elapsed() > ATTACHING_TIME) {
                // A job that has only just begun may still be warming up.
                let has_stepped = self.reach == Reach::Running || status.paces.iter().any(|it| it.finished_steps > 0);
                let start_step = self.wanted.start_step.or((!has_stepped).then_some(FIRST_STEP));
                return self.start_session(start_step, self.hosts_with_workers().await?).await.map(Some);
            }
            sleep(POLL).await;
        }
        Ok(None)
    }

    async fn hosts_with_workers(&self) -> anyhow::Result<Vec<String>> {
        let mut agents = self.client.status().await?.agents;
        agents.retain(|agent| agent.connected && agent.state.as_ref().is_some_and(|state| !state.workers.is_empty()));
        Ok(agents.into_iter().map(|agent| agent.host).collect::<BTreeSet<_>>().into_iter().collect())
    }

    /// Stops the session when the job ends, or its profilers have run for too long.
    async fn await_stored(
        &mut self,
        session: SessionRef,
        job: &mut watch::Receiver<JobState>,
    ) -> anyhow::Result<SessionState> {
        let limit_ms = self.wanted.max_trace_ms.unwrap_or(MAX_TRACE_MS.max(self.wanted.duration_ms.unwrap_or(0) * 2));
        let limit = Duration::from_millis(limit_ms);
        let mut states = self.client.sessions().watch_session(session.clone()).await?.into_inner();
        let mut state = SessionState::default();
        let mut tracing_since = None;
        let mut is_stopped = false;
        let mut polls = tokio::time::interval(POLL);
        loop {
            tokio::select! {
                next = states.message() => match next.map_err(|status| self.client.explain(status))? {
                    Some(next) => state = next,
                    None => return Ok(state),
                },
                _ = polls.tick() => self.poll_steps().await?,
                Ok(()) = job.changed() => {}
            }
            if self.last_step() >= Some(self.wanted.start_step.unwrap_or(FIRST_STEP)) {
                tracing_since.get_or_insert_with(Instant::now);
            }
            let is_too_long = tracing_since.is_some_and(|since| since.elapsed() > limit);
            if !is_stopped && (is_too_long || *job.borrow() != JobState::Running) {
                is_stopped = true;
                let _ = self.client.sessions().stop_session(session.clone()).await;
                if is_too_long {
                    let limit = phrase::time(limit.as_nanos() as f64);
                    output::tell("fleetprof", &format!("tracing has reached its limit of {limit} (--max-trace-ms)."));
                }
            }
        }
    }

    fn last_step(&self) -> Option<i64> {
        self.followed.as_ref()?.last_step
    }

    /// Follows the lowest rank that runs steps.
    async fn poll_steps(&mut self) -> anyhow::Result<()> {
        let host = self.followed.as_ref().map(|pace| pace.host.clone()).unwrap_or_default();
        let recent_steps = if host.is_empty() { 0 } else { POLLED_SUMMARIES };
        let reply = self.client.sessions().get_steps(StepsRequest { host, recent_steps, job: None }).await;
        let mut stepping = reply.map_err(|status| self.client.explain(status))?.into_inner().paces;
        stepping.retain(|pace| pace.last_step.is_some());
        let is_followed = |pace: &WorkerPace| self.followed.as_ref().is_some_and(|it| it.worker == pace.worker);
        // After a restart of the job's processes, another takes its place.
        let place = stepping.iter().position(is_followed).unwrap_or(0);
        self.followed = stepping.into_iter().nth(place);
        self.run.add(self.followed.as_ref().map_or(&[], |pace| &pace.recent_steps));
        Ok(())
    }

    fn consider(&mut self, trace: Trace) {
        *(if trace.was_disturbed { &mut self.disturbed_captures } else { &mut self.captures }) += 1;
        if self.best.as_ref().is_none_or(|best| self.is_better(&trace, best)) {
            self.best = Some(trace);
            self.is_best_given = false;
        }
    }

    fn is_better(&self, later: &Trace, earlier: &Trace) -> bool {
        if later.is_hang || !earlier.has_events {
            return later.is_hang || later.has_events;
        }
        // A job that ended in mid-capture leaves too few steps to tell.
        let has_enough_steps = later.has_events && 2 * later.steps >= earlier.steps.min(STEPS as usize);
        let is_closer = !self.run.is_typical(earlier.step_ns)
            && self.run.distance(later.step_ns) < self.run.distance(earlier.step_ns);
        has_enough_steps && !later.was_disturbed && (earlier.was_disturbed || is_closer)
    }

    /// Gives the best answer once that is safe. False if there will be no further capture.
    async fn await_reason_to_trace(&mut self, job: &mut watch::Receiver<JobState>) -> anyhow::Result<bool> {
        let stored_at = Instant::now();
        self.poll_steps().await?;
        let (steps_then, step_then) = (self.run.steps, self.last_step());
        while *job.borrow() == JobState::Running {
            let Some(best) = &self.best else { return Ok(false) };
            if best.is_hang && self.last_step() > step_then {
                self.note_that_job_went_on().await?;
                return Ok(self.captures <= MOST_CAPTURES);
            }
            let pause = PAUSE_FOR_OWN_PROFILER * 2u32.pow(self.disturbed_captures.saturating_sub(1));
            let awaits_own_profiler = best.was_disturbed && self.disturbed_captures < MOST_DISTURBED_CAPTURES;
            if awaits_own_profiler && stored_at.elapsed() > pause {
                return Ok(true);
            }
            let may_trace_again = self.wanted.start_step.is_none() && self.captures < MOST_CAPTURES && !best.is_hang;
            let has_new_steps = self.run.steps >= steps_then + best.steps as u64 / 2;
            let is_typical = self.run.is_typical(best.step_ns) && best.has_events;
            if may_trace_again && !awaits_own_profiler && !is_typical && has_new_steps && self.followed.is_some() {
                output::tell("fleetprof", "the traced steps were not typical of the run, so it is traced again.");
                return Ok(true);
            }
            let is_confirmed = self.followed.is_none()
                || self.run.steps >= CONFIRMING_STEPS * best.steps as u64
                || stored_at.elapsed() > CONFIRMING_TIME;
            if !awaits_own_profiler && (!may_trace_again || is_confirmed) {
                if best.has_events || best.is_hang {
                    self.give_best().await?;
                }
                if self.reach == Reach::Running {
                    return Ok(false);
                }
            }
            let _ = tokio::time::timeout(POLL, job.changed()).await;
            self.poll_steps().await?;
        }
        Ok(false)
    }

    async fn note_that_job_went_on(&mut self) -> anyhow::Result<()> {
        if let Some(hung) = self.best.take() {
            self.best = Some(hung.after_job_went_on().await?);
            self.is_best_given = false;
            output::tell("fleetprof", "the job has gone on, so it did not hang.");
        }
        Ok(())
    }

    async fn give_best(&mut self) -> anyhow::Result<()> {
        let Some(best) = &self.best else { bail!(answer::no_step()) };
        if !std::mem::replace(&mut self.is_best_given, true) {
            self.answers.give(&self.client, best).await?;
        }
        Ok(())
    }

    async fn conclude(mut self, job: &watch::Receiver<JobState>) -> anyhow::Result<()> {
        let state = *job.borrow();
        if state == JobState::Succeeded && self.best.as_ref().is_some_and(|best| best.is_hang) {
            self.note_that_job_went_on().await?;
        }
        self.give_best().await?;
        if state != JobState::Running {
            sleep(LAST_HEARTBEAT).await;
        }
        // The first poll may only find the worker.
        self.poll_steps().await?;
        self.poll_steps().await?;
        let timed = self.best.as_ref().filter(|best| best.steps > 0);
        match timed.and_then(|best| self.run.describe(best.step_ns)) {
            Some(text) => output::print(format!("\n{text}")),
            None => Ok(()),
        }
    }
}
