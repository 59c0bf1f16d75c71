//! One worker's latest heartbeat and recent steps.

use std::{collections::VecDeque, time::Duration};

use fleetprof_common::{CommonTime, HostTime, limits::MAX_INSTANT_NS, stats};
use fleetprof_proto::v1::{AlertWorker, SavedWorker, StepSummary, WorkerBeat, WorkerPace};
use tokio::time::Instant;

use super::sampled::Sampled;

/// Hooks sum steps to 40 ms at least, so this is 20 s or more, in 24 kB.
const HISTORY: usize = 512;
/// Hooks send a heartbeat once a second, and agents twice.
const SILENT_AFTER: Duration = Duration::from_secs(3);
/// `status` shows means over this much of the latest steps.
const SHOWN_NS: i64 = 3_000_000_000;
/// The typical step is the median of this many of the latest summaries.
const TYPICAL_OF: usize = 9;
/// Steps that end this much before the last ones mean that a clock was set back, or that a new process has the old
/// one's name. Less than this can come from a new estimate of the clock's offset.
const BACKWARDS_JUMP_NS: i64 = 1_000_000_000;
/// Two heartbeats, and a little more.
const REST_OF_STEP_NS: i64 = 2_500_000_000;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Presence {
    Answers,
    /// Its agent answers, and the process does not.
    Silent,
    /// Its agent does not answer.
    Unreachable,
    Exited,
}

/// What the kernel says of a process that has missed a heartbeat.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum ProcessState {
    Running,
    BlockedInKernel,
    /// By SIGSTOP or a debugger.
    Stopped,
    Other,
}

/// A [`StepSummary`] in less room. The lengths are sums over its `count` steps.
#[derive(Debug, Clone, Copy)]
pub(super) struct Steps {
    last_number: i64,
    pub(super) end: CommonTime,
    pub(super) count: u32,
    pub(super) duration_ns: f32,
    /// As the host saw it.
    wait_ns: Option<f32>,
    pub(super) queued_ns: f32,
    pub(super) excused_ns: f32,
}

/// Work that may hold up a step for minutes, and is no fault.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum LongTask {
    Checkpoint,
    Compile,
    Evaluation,
}

/// A long task, as of the last heartbeat that showed it.
#[derive(Debug, Clone, Copy)]
pub(super) struct SeenTask {
    pub(super) task: LongTask,
    /// How long it had lasted, and how long its step had.
    pub(super) lasted_ns: i64,
    pub(super) step_age_ns: i64,
}

/// A worker's steps have been slower than they were.
#[derive(Debug, Clone, Copy)]
pub(super) struct Slowed {
    pub(super) earlier_step_ns: f64,
    pub(super) since: Instant,
}

pub(super) struct Worker {
    pub(super) host: String,
    /// The latest, without its steps.
    pub(super) heartbeat: WorkerBeat,
    pub(super) heartbeat_came: Instant,
    pub(super) presence: Presence,
    pub(super) history: VecDeque<Steps>,
    pub(super) sampled: Sampled,
    /// It is compared only with workers of the same role, such as those of its pipeline stage.
    pub(super) role: usize,
    pub(super) slowed: Option<Slowed>,
    /// The latest in the step under way.
    pub(super) long_task: Option<SeenTask>,
}

impl SeenTask {
    fn of(heartbeat: &WorkerBeat) -> Option<Self> {
        let tasks = [(LongTask::Checkpoint, heartbeat.saving_ns), (LongTask::Compile, heartbeat.compiling_ns)];
        let Some((task, ns)) = tasks.into_iter().find(|&(_, ns)| ns > 0) else {
            // An evaluation is seen anew at each heartbeat, so it needs no limit.
            let evaluation = Self { task: LongTask::Evaluation, lasted_ns: 0, step_age_ns: heartbeat.open_ns };
            return heartbeat.evaluating.then_some(evaluation);
        };
        // Native code may hold the GIL meanwhile, so the task is taken to go on while the process is silent.
        let until_now = |ns: i64| ns.saturating_add(heartbeat.silent_ns);
        Some(Self { task, lasted_ns: until_now(ns), step_age_ns: until_now(heartbeat.open_ns) })
    }

    /// A model that runs just after a save or a compile is the step's own work, and no evaluation.
    fn only_follows(&self, earlier: Self) -> bool {
        let is_just_after = self.step_age_ns.saturating_sub(earlier.step_age_ns) < REST_OF_STEP_NS;
        self.task == LongTask::Evaluation && earlier.task != LongTask::Evaluation && is_just_after
    }
}

impl Steps {
    fn new(summary: &StepSummary, offset_ns: i64) -> Self {
        let end = HostTime::from_unix_ns(summary.end_ns).aligned(offset_ns);
        let part = |ns: i64| ns.clamp(0, summary.duration_ns) as f32;
        Self {
            last_number: summary.number,
            end: end.clamp(CommonTime::default(), CommonTime::from_unix_ns(MAX_INSTANT_NS)),
            count: summary.count,
            duration_ns: summary.duration_ns as f32,
            wait_ns: summary.wait_ns.map(part),
            queued_ns: part(summary.queued_ns),
            excused_ns: part(summary.excused_ns),
        }
    }
}

impl Worker {
    pub(super) fn new(host: &str, now: Instant) -> Self {
        Self {
            host: host.into(),
            heartbeat: WorkerBeat::default(),
            heartbeat_came: now,
            presence: Presence::Answers,
            history: VecDeque::new(),
            sampled: Sampled::default(),
            role: 0,
            slowed: None,
            long_task: None,
        }
    }

    pub(super) fn record_heartbeat(&mut self, mut heartbeat: WorkerBeat, offset_ns: i64, now: Instant) {
        self.add_steps(&std::mem::take(&mut heartbeat.steps), offset_ns);
        for sample in std::mem::take(&mut heartbeat.samples) {
            self.sampled.add(sample, offset_ns);
        }
        let is_same_step = heartbeat.step == self.heartbeat.step;
        let earlier_task = self.long_task.filter(|_| is_same_step);
        let is_rest_of_step = |seen: &SeenTask| earlier_task.is_some_and(|earlier| seen.only_follows(earlier));
        self.long_task = SeenTask::of(&heartbeat).filter(|seen| !is_rest_of_step(seen)).or(earlier_task);
        self.heartbeat = heartbeat;
        self.heartbeat_came = now;
    }

    pub(super) fn restore(&mut self, saved: &SavedWorker, now: Instant) {
        self.add_steps(&saved.steps, 0);
        self.slowed = saved.earlier_step_ns.map(|earlier_step_ns| Slowed { earlier_step_ns, since: now });
    }

    pub(super) fn saved(&self) -> SavedWorker {
        SavedWorker {
            job: self.heartbeat.job.clone(),
            host: self.host.clone(),
            name: self.heartbeat.name.clone(),
            steps: self.history.iter().map(|steps| self.summary(steps)).collect(),
            earlier_step_ns: self.slowed.map(|slowed| slowed.earlier_step_ns),
        }
    }

    fn add_steps(&mut self, summaries: &[StepSummary], offset_ns: i64) {
        for summary in summaries.iter().filter(|summary| summary.count > 0 && summary.duration_ns > 0) {
            let steps = Steps::new(summary, offset_ns);
            if self.last_end().is_some_and(|last_end| last_end - steps.end > BACKWARDS_JUMP_NS) {
                self.history.clear();
            }
            if self.history.len() == HISTORY {
                self.history.pop_front();
            }
            self.history.push_back(steps);
        }
    }

    /// How long it waited for other ranks in these steps at least, by all that is known. None if nothing is.
    pub(super) fn least_wait_ns(&self, steps: &Steps) -> Option<f32> {
        let sampled = [self.sampled.device_wait_ns(steps.last_number), self.sampled.lead_ns(steps.last_number)];
        let in_all = sampled.into_iter().flatten().map(|ns| (ns * steps.count as f32).min(steps.duration_ns));
        in_all.chain(steps.wait_ns).reduce(f32::max)
    }

    /// The same, for showing. A host's lead alone says nothing of how long its device waits for other devices.
    fn wait_ns(&self, steps: &Steps) -> Option<f32> {
        let is_unseen = self.sampled.has_device && self.sampled.device_wait_ns(steps.last_number).is_none();
        if is_unseen { steps.wait_ns } else { self.least_wait_ns(steps) }
    }

    fn summary(&self, steps: &Steps) -> StepSummary {
        StepSummary {
            number: steps.last_number,
            count: steps.count,
            end_ns: steps.end.unix_ns(),
            duration_ns: steps.duration_ns as i64,
            wait_ns: self.wait_ns(steps).map(|ns| ns as i64),
            queued_ns: steps.queued_ns as i64,
            excused_ns: steps.excused_ns as i64,
        }
    }

    /// `host_heartbeat` is when its host's latest came.
    pub(super) fn update_presence(&mut self, host_heartbeat: Option<Instant>, now: Instant) {
        let was_left_out = host_heartbeat.is_some_and(|came| came > self.heartbeat_came);
        self.presence = if self.heartbeat.ended || was_left_out {
            Presence::Exited
        } else if now.duration_since(self.heartbeat_came) > SILENT_AFTER {
            Presence::Unreachable
        } else if self.heartbeat.silent_ns > SILENT_AFTER.as_nanos() as i64 {
            Presence::Silent
        } else {
            Presence::Answers
        };
    }

    pub(super) fn is_present(&self) -> bool {
        matches!(self.presence, Presence::Answers | Presence::Silent)
    }

    /// It is present and has begun a step, which a parameter server never does.
    pub(super) fn runs_steps(&self) -> bool {
        self.is_present() && self.heartbeat.step.is_some()
    }

    /// By the letter in `/proc/PID/stat`.
    pub(super) fn process_state(&self) -> ProcessState {
        match self.heartbeat.process_state.as_str() {
            "R" => ProcessState::Running,
            "D" => ProcessState::BlockedInKernel,
            "T" | "t" => ProcessState::Stopped,
            _ => ProcessState::Other,
        }
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.is_present() && self.process_state() == ProcessState::Stopped
    }

    pub(super) fn looks_stuck(&self) -> bool {
        self.is_stopped() || (self.is_present() && self.heartbeat.waiting_ns > 0)
    }

    /// Its steps make no call that the hook times as a wait, so it may be waiting wherever it is.
    pub(super) fn has_hidden_waits(&self) -> bool {
        let knows_its_calls = self.heartbeat.groups.iter().any(|group| group.is_recorded);
        !knows_its_calls && self.history.back().is_some_and(|steps| steps.wait_ns.is_none())
    }

    /// The time since it began a step, as of its agent's latest heartbeat.
    pub(super) fn step_age_ns(&self) -> i64 {
        self.heartbeat.open_ns.saturating_add(self.heartbeat.silent_ns)
    }

    pub(super) fn last_end(&self) -> Option<CommonTime> {
        self.history.back().map(|steps| steps.end)
    }

    pub(super) fn typical_step_ns(&self) -> f64 {
        if self.history.is_empty() {
            return self.heartbeat.previous_ns as f64;
        }
        let latest = self.history.iter().rev().take(TYPICAL_OF);
        stats::median(latest.map(|steps| f64::from(steps.duration_ns) / f64::from(steps.count)))
    }

    pub(super) fn step_times(&self, recent_steps: usize, now: Instant) -> WorkerPace {
        let shown_from = self.last_end().unwrap_or_default() - SHOWN_NS;
        let shown = || self.history.iter().rev().take_while(move |steps| steps.end > shown_from);
        let count: f64 = shown().map(|steps| f64::from(steps.count)).sum();
        let mean = |total_ns: f32| (count > 0.0).then(|| (f64::from(total_ns) / count) as i64);
        let since_heartbeat_ns = now.duration_since(self.heartbeat_came).as_nanos() as i64;
        let first_recent = self.history.len().saturating_sub(recent_steps);
        WorkerPace {
            host: self.host.clone(),
            worker: self.heartbeat.name.clone(),
            rank: self.heartbeat.rank,
            job: self.heartbeat.job.clone(),
            last_step: self.heartbeat.step,
            last_step_age_ns: self.step_age_ns().saturating_add(since_heartbeat_ns),
            step_ns: mean(shown().map(|steps| steps.duration_ns).sum()),
            wait_ns: shown().map(|steps| self.wait_ns(steps)).sum::<Option<f32>>().and_then(mean),
            finished_steps: self.heartbeat.finished,
            dropped_steps: self.heartbeat.dropped,
            recent_steps: self.history.range(first_recent..).map(|steps| self.summary(steps)).collect(),
        }
    }

    /// `rank 3 on node-b`.
    pub(super) fn title(&self) -> String {
        let who = self.heartbeat.rank.map_or_else(|| self.heartbeat.name.clone(), |rank| format!("rank {rank}"));
        format!("{who} on {}", self.host)
    }

    /// `reason` is a phrase that follows its name.
    pub(super) fn blamed_for(&self, reason: String) -> AlertWorker {
        AlertWorker {
            host: self.host.clone(),
            worker: self.heartbeat.name.clone(),
            rank: self.heartbeat.rank,
            last_step: self.heartbeat.step,
            blamed: true,
            reason,
            stack: Vec::new(),
        }
    }
}
