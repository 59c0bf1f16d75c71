//! What a process has said of its steps since the agent last passed that on.

use std::{
    collections::VecDeque,
    fs,
    time::{Duration, Instant},
};

use fleetprof_proto::v1::{StepSample, StepSummary, WorkerBeat};

use super::beat::Beat;

/// About 20 s of a hook's quickest rate.
const MAX_SUMMARIES: usize = 512;
/// A hook beats once a second.
const MISSED: Duration = Duration::from_millis(1500);
/// A process that has been silent for this long is frozen, and no step is overdue before it.
const LEAST_PATIENCE: Duration = Duration::from_secs(5);
/// A step is overdue once it has taken this many times as long as the one before.
const OVERDUE_FACTOR: i64 = 5;
/// The time that a job gets to save, to compile, or to evaluate on its way to a session's first step.
const LONG_PATIENCE: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct Heartbeats {
    latest: Beat,
    /// None until the first heartbeat.
    heard: Option<Instant>,
    waiting: VecDeque<StepSummary>,
    samples: VecDeque<StepSample>,
    dropped: u64,
    /// The agent is at work on a trace of this process, and its heartbeats wait behind that.
    is_busy: bool,
}

impl Heartbeats {
    /// A beat that cannot be read is left out, and costs the process nothing else.
    pub(super) fn add(&mut self, json: &[u8]) {
        let Ok(mut beat) = serde_json::from_slice::<Beat>(json) else { return };
        for summary in std::mem::take(&mut beat.steps) {
            if self.waiting.len() == MAX_SUMMARIES {
                self.dropped += self.waiting.pop_front().map_or(0, |oldest| oldest.count.into());
            }
            self.waiting.push_back(summary.into());
        }
        self.samples.extend(std::mem::take(&mut beat.samples).into_iter().map(StepSample::from));
        self.samples.drain(..self.samples.len().saturating_sub(MAX_SUMMARIES));
        self.latest = beat;
        self.heard = Some(Instant::now());
    }

    pub(super) fn set_busy(&mut self, is_busy: bool) {
        self.is_busy = is_busy;
        self.heard = self.heard.map(|_| Instant::now());
    }

    /// Whether the process is on its way to another step. `waited` is the time since it joined the session.
    pub(super) fn expects_step(&self, start_step: Option<i64>, waited: Duration) -> bool {
        let answers = self.heard.is_some_and(|heard| self.is_busy || heard.elapsed() < LEAST_PATIENCE);
        if self.latest.ended {
            return false;
        }
        // Native code that saves or compiles may hold the GIL, so that no heartbeat comes meanwhile.
        let task_ns = self.latest.saving_ns.max(self.latest.compiling_ns);
        if let Some(heard) = self.heard.filter(|_| task_ns > 0) {
            return Duration::from_nanos(task_ns as u64) + heard.elapsed() < LONG_PATIENCE;
        }
        if !answers {
            return false;
        }
        let Some(step) = self.latest.step else { return waited < LONG_PATIENCE };
        let length = |ns: i64| Duration::from_nanos(ns.max(0) as u64);
        let is_early = self.latest.finished == 0 || start_step.is_some_and(|first| step < first);
        let least = if is_early || self.latest.evaluating { LONG_PATIENCE } else { LEAST_PATIENCE };
        let overdue_after = least.max(length(self.latest.previous_ns.saturating_mul(OVERDUE_FACTOR)));
        length(self.latest.open_ns) < overdue_after
    }

    pub(super) fn has_steps(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Leaves the worker's identity to the caller. `pid` is None for a process that this agent cannot see.
    pub(super) fn take(&mut self, pid: Option<u32>) -> Option<WorkerBeat> {
        let silent = self.heard.map(|heard| if self.is_busy { Duration::ZERO } else { heard.elapsed() })?;
        let beat = &self.latest;
        let silent_pid = pid.filter(|_| silent > MISSED);
        Some(WorkerBeat {
            steps: self.waiting.drain(..).collect(),
            samples: self.samples.drain(..).collect(),
            finished: beat.finished,
            dropped: beat.dropped.saturating_add(self.dropped),
            step: silent_pid.and_then(|pid| step_under_way(pid, beat.step_file?)).or(beat.step),
            open_ns: beat.open_ns,
            previous_ns: beat.previous_ns,
            silent_ns: silent.as_nanos() as i64,
            process_state: silent_pid.and_then(process_state).unwrap_or_default(),
            ended: beat.ended,
            stack: beat.stack(),
            groups: beat.groups(),
            stage: beat.stage(),
            evaluating: beat.evaluating,
            still_ns: beat.still_ns,
            waiting_ns: beat.waiting_ns,
            saving_ns: beat.saving_ns,
            compiling_ns: beat.compiling_ns,
            ..WorkerBeat::default()
        })
    }
}

/// A frozen process may have begun many steps since its last beat.
fn step_under_way(pid: u32, descriptor: u32) -> Option<i64> {
    let path = format!("/proc/{pid}/fd/{descriptor}");
    // The job may have closed the descriptor, and opened another file under its number.
    fs::read_link(&path).ok().filter(|target| target.to_string_lossy().starts_with("/memfd:fleetprof-step"))?;
    let mut bytes = [0; 8];
    std::io::Read::read_exact(&mut fs::File::open(path).ok()?, &mut bytes).ok()?;
    Some(i64::from_ne_bytes(bytes))
}

fn process_state(pid: u32) -> Option<String> {
    Some(procfs::process::Process::new(pid.try_into().ok()?).ok()?.stat().ok()?.state.into())
}
