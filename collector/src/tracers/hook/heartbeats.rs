//! What a process has said of its steps since the agent last passed that on.
//! The other end is python/fleetprof/_steps/heartbeat.py.

use std::{
    collections::VecDeque,
    fs,
    time::{Duration, Instant},
};

use fleetprof_proto::v1::{StepSummary, WorkerBeat};
use serde::Deserialize;

/// About 20 s of a hook's quickest rate.
const MAX_SUMMARIES: usize = 512;
const MAX_FRAMES: usize = 64;
const MAX_FRAME_CHARS: usize = 400;
/// A hook beats once a second.
const MISSED: Duration = Duration::from_millis(1500);
/// A process that has been silent for this long is frozen, and no step is overdue before it.
const LEAST_PATIENCE: Duration = Duration::from_secs(5);
/// A step is overdue once it has taken this many times as long as the one before.
const OVERDUE_FACTOR: i64 = 5;
/// The time that a job gets to save, to compile, or to evaluate on its way to a session's first step.
const LONG_PATIENCE: Duration = Duration::from_secs(600);

/// One or more steps in a row. It travels as an array, in the order of these fields.
#[derive(Debug, Deserialize)]
struct Summary {
    /// Of the last step.
    number: i64,
    count: u32,
    end_ns: i64,
    duration_ns: i64,
    wait_ns: Option<i64>,
    /// The time that the training thread was ready to run, with no core free.
    queued_ns: i64,
    #[serde(default)]
    save_or_compile_ns: i64,
}

impl From<Summary> for StepSummary {
    fn from(Summary { number, count, end_ns, duration_ns, wait_ns, queued_ns, save_or_compile_ns }: Summary) -> Self {
        Self { number, count, end_ns, duration_ns, wait_ns, queued_ns, save_or_compile_ns }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Beat {
    steps: Vec<Summary>,
    finished: u64,
    dropped: u64,
    step: Option<i64>,
    open_ns: i64,
    previous_ns: i64,
    ended: bool,
    stack: Vec<String>,
    still_ns: i64,
    waiting_ns: i64,
    saving_ns: i64,
    compiling_ns: i64,
    /// The process's descriptor of a memory file that holds the number of the step under way.
    step_file: Option<u32>,
}

#[derive(Default)]
pub(super) struct Heartbeats {
    latest: Beat,
    /// None until the first heartbeat.
    heard: Option<Instant>,
    waiting: VecDeque<Summary>,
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
            self.waiting.push_back(summary);
        }
        let innermost = &beat.stack[beat.stack.len().saturating_sub(MAX_FRAMES)..];
        beat.stack = innermost.iter().map(|frame| frame.chars().take(MAX_FRAME_CHARS).collect()).collect();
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
        let least = if is_early { LONG_PATIENCE } else { LEAST_PATIENCE };
        let overdue_after = least.max(length(self.latest.previous_ns.saturating_mul(OVERDUE_FACTOR)));
        length(self.latest.open_ns) < overdue_after
    }

    /// Leaves the worker's identity to the caller.
    pub(super) fn take(&mut self, pid: u32) -> Option<WorkerBeat> {
        let silent = self.heard.map(|heard| if self.is_busy { Duration::ZERO } else { heard.elapsed() })?;
        let beat = &self.latest;
        let missed = silent > MISSED;
        Some(WorkerBeat {
            steps: self.waiting.drain(..).map(StepSummary::from).collect(),
            finished: beat.finished,
            dropped: beat.dropped.saturating_add(self.dropped),
            step: beat.step_file.filter(|_| missed).and_then(|file| step_under_way(pid, file)).or(beat.step),
            open_ns: beat.open_ns,
            previous_ns: beat.previous_ns,
            silent_ns: silent.as_nanos() as i64,
            process_state: missed.then(|| process_state(pid)).flatten().unwrap_or_default(),
            ended: beat.ended,
            stack: beat.stack.clone(),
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
    // In another PID namespace, this is some other process's file.
    fs::read_link(&path).ok().filter(|target| target.to_string_lossy().starts_with("/memfd:fleetprof-step"))?;
    let mut bytes = [0; 8];
    std::io::Read::read_exact(&mut fs::File::open(path).ok()?, &mut bytes).ok()?;
    Some(i64::from_ne_bytes(bytes))
}

fn process_state(pid: u32) -> Option<String> {
    Some(procfs::process::Process::new(pid.try_into().ok()?).ok()?.stat().ok()?.state.into())
}
