//! One worker's latest beat and recent steps.

use std::{collections::VecDeque, time::Duration};

use fleetprof_proto::v1::{StepSummary, WorkerBeat, WorkerPace};
use tokio::time::Instant;

use super::median;

/// Hooks sum steps to 40 ms at least, so this is 20 s or more, in 24 kB.
const HISTORY: usize = 512;
/// Hooks speak once a second, and agents twice.
const SILENT: Duration = Duration::from_secs(3);
const SHOWN_NS: i64 = 3_000_000_000;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Presence {
    Answers,
    /// Its agent answers, and the process does not.
    Silent,
    /// Its agent does not answer.
    Unreachable,
    Exited,
}

/// A [`StepSummary`] in less room.
#[derive(Debug, Clone, Copy)]
pub(super) struct Steps {
    number: i64,
    pub(super) end_ns: i64,
    pub(super) count: u32,
    pub(super) duration_ns: f32,
    pub(super) wait_ns: Option<f32>,
    pub(super) queued_ns: f32,
}

pub(super) struct Worker {
    pub(super) host: String,
    /// Without its steps.
    pub(super) beat: WorkerBeat,
    pub(super) heard: Instant,
    pub(super) presence: Presence,
    pub(super) history: VecDeque<Steps>,
    /// While its steps are slower than they were: what they took before, and since when.
    pub(super) slowed: Option<(f64, Instant)>,
}

impl Worker {
    pub(super) fn new(host: &str, now: Instant) -> Self {
        let (beat, history) = Default::default();
        Self { host: host.into(), beat, heard: now, presence: Presence::Answers, history, slowed: None }
    }

    pub(super) fn hear(&mut self, mut beat: WorkerBeat, offset_ns: i64, now: Instant) {
        for steps in std::mem::take(&mut beat.steps).into_iter().filter(|it| it.count > 0 && it.duration_ns > 0) {
            let end_ns = steps.end_ns.saturating_sub(offset_ns).clamp(0, i64::MAX / 2);
            // A clock was set back, or a new process has the old one's name.
            if self.history.back().is_some_and(|last| last.end_ns > end_ns + 1_000_000_000) {
                self.history.clear();
            }
            if self.history.len() == HISTORY {
                self.history.pop_front();
            }
            let part = |ns: i64| ns.clamp(0, steps.duration_ns) as f32;
            self.history.push_back(Steps {
                number: steps.number,
                end_ns,
                count: steps.count,
                duration_ns: steps.duration_ns as f32,
                wait_ns: steps.wait_ns.map(part),
                queued_ns: part(steps.queued_ns),
            });
        }
        (self.beat, self.heard) = (beat, now);
    }

    /// `host_heard` is its host's latest heartbeat.
    pub(super) fn review(&mut self, host_heard: Option<Instant>, now: Instant) {
        self.presence = if self.beat.ended || host_heard.is_some_and(|heard| heard > self.heard) {
            Presence::Exited
        } else if now.duration_since(self.heard) > SILENT {
            Presence::Unreachable
        } else if self.beat.silent_ns > SILENT.as_nanos() as i64 {
            Presence::Silent
        } else {
            Presence::Answers
        };
    }

    pub(super) fn is_present(&self) -> bool {
        matches!(self.presence, Presence::Answers | Presence::Silent)
    }

    /// By SIGSTOP or a debugger.
    pub(super) fn is_stopped(&self) -> bool {
        self.is_present() && matches!(self.beat.process_state.as_str(), "T" | "t")
    }

    pub(super) fn looks_stuck(&self) -> bool {
        self.is_stopped() || (self.is_present() && self.beat.waiting_ns > 0)
    }

    /// Its steps make no call that the hook brackets, so it may be waiting wherever it is.
    pub(super) fn waits_unseen(&self) -> bool {
        self.history.back().is_some_and(|steps| steps.wait_ns.is_none())
    }

    /// The time since it began a step, as of its agent's last word.
    pub(super) fn quiet_ns(&self) -> i64 {
        self.beat.open_ns.saturating_add(self.beat.silent_ns)
    }

    pub(super) fn typical_ns(&self) -> f64 {
        let latest = self.history.iter().rev().take(9).map(|it| f64::from(it.duration_ns) / f64::from(it.count));
        median(latest).unwrap_or(self.beat.previous_ns as f64)
    }

    pub(super) fn pace(&self, recent_steps: usize, now: Instant) -> WorkerPace {
        let since = self.history.back().map_or(0, |last| last.end_ns - SHOWN_NS);
        let shown = || self.history.iter().rev().take_while(move |steps| steps.end_ns > since);
        let count: f64 = shown().map(|steps| f64::from(steps.count)).sum();
        let mean = |total: Option<f32>| total.filter(|_| count > 0.0).map(|total| (f64::from(total) / count) as i64);
        let summary = |steps: &Steps| StepSummary {
            number: steps.number,
            count: steps.count,
            end_ns: steps.end_ns,
            duration_ns: steps.duration_ns as i64,
            wait_ns: steps.wait_ns.map(|ns| ns as i64),
            queued_ns: steps.queued_ns as i64,
        };
        WorkerPace {
            host: self.host.clone(),
            worker: self.beat.name.clone(),
            rank: self.beat.rank,
            job: self.beat.job.clone(),
            last_step: self.beat.step,
            last_step_age_ns: self.quiet_ns().saturating_add(now.duration_since(self.heard).as_nanos() as i64),
            step_ns: mean(Some(shown().map(|steps| steps.duration_ns).sum())),
            wait_ns: mean(shown().map(|steps| steps.wait_ns).sum()),
            finished_steps: self.beat.finished,
            dropped_steps: self.beat.dropped,
            recent_steps: self.history.range(self.history.len().saturating_sub(recent_steps)..).map(summary).collect(),
        }
    }

    /// `rank 3 on node-b`.
    pub(super) fn title(&self) -> String {
        let who = self.beat.rank.map_or_else(|| self.beat.name.clone(), |rank| format!("rank {rank}"));
        format!("{who} on {}", self.host)
    }
}
