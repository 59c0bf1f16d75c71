//! The verdict of a diff, and its few sentences.

use fleetprof_common::phrase;
use serde::Serialize;
use ts_rs::TS;

use super::{
    change::{Change, HostChange, OpChange},
    side::LEAST_STEPS,
};
use crate::{model::Part, words};

/// A change is named as a cause only if it is at least this share of the step's change.
const LEAST_EXPLAINED_SHARE: f64 = 0.2;
const OP_NAME_WIDTH: usize = 80;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, TS)]
#[serde(rename_all = "snake_case")]
pub enum DiffVerdict {
    Slower,
    Faster,
    Unchanged,
    Unknown,
}

impl DiffVerdict {
    pub(super) fn of(step: &Change) -> Self {
        match step.noise_ns {
            None => Self::Unknown,
            Some(_) if !step.significant => Self::Unchanged,
            Some(_) if step.change_ns > 0 => Self::Slower,
            Some(_) => Self::Faster,
        }
    }
}

/// `hosts` and `ops` have the most important change first.
pub(super) fn summary(step: &Change, parts: &[Change], hosts: &[HostChange], ops: &[OpChange]) -> String {
    let [before, after] = [step.before_ns, step.after_ns].map(|ns| phrase::time(ns as f64));
    let went = format!("A step went from {before} to {after} ({})", step.signed_time());
    let direction = match DiffVerdict::of(step) {
        DiffVerdict::Unknown => {
            return format!("{went}, but it takes {LEAST_STEPS} steps in each profile to tell that from noise.");
        }
        DiffVerdict::Unchanged => {
            let noise = phrase::time(step.noise_ns.unwrap_or_default() as f64);
            return format!("{went}, which is within the noise of ±{noise}.");
        }
        DiffVerdict::Slower => "slower",
        DiffVerdict::Faster => "faster",
    };
    let mut sentences =
        vec![format!("{went}, {} {direction}.", phrase::percent(step.size_ns(), step.before_ns as f64))];
    sentences.extend(on_a_host(step, hosts).or_else(|| in_a_part(step, parts)));
    sentences.extend(in_an_op(step, ops));
    sentences.join(" ")
}

fn explains(change: &Change, step: &Change) -> bool {
    change.significant
        && change.change_ns.signum() == step.change_ns.signum()
        && change.size_ns() > LEAST_EXPLAINED_SHARE * step.size_ns()
}

fn largest_cause<'a>(changes: impl Iterator<Item = &'a Change>, step: &Change) -> Option<&'a Change> {
    changes.filter(|change| explains(change, step)).max_by_key(|change| change.importance())
}

/// None if all hosts changed, since none of them is the cause then.
fn on_a_host(step: &Change, hosts: &[HostChange]) -> Option<String> {
    if hosts.iter().all(|host| explains(&host.own_work, step)) {
        return None;
    }
    let host = hosts.iter().find(|host| explains(&host.own_work, step))?;
    let is_own = |part: &Part| !matches!(part, Part::Transfer | Part::Wait);
    let own_parts = Part::ALL.iter().zip(&host.parts).filter(|(part, _)| is_own(part)).map(|(_, change)| change);
    let part = largest_cause(own_parts, step).map(|part| format!(", most in {}", part.name)).unwrap_or_default();
    let work = &host.own_work;
    Some(format!("The own work of {} changed most, by {} a worker{part}.", work.name, work.signed_time()))
}

fn in_a_part(step: &Change, parts: &[Change]) -> Option<String> {
    let part = largest_cause(parts.iter(), step)?;
    Some(format!("The largest change is in {}, {}.", part.name, part.signed_time()))
}

fn in_an_op(step: &Change, ops: &[OpChange]) -> Option<String> {
    let op = ops.iter().find(|op| op.host.iter().chain([&op.mean]).any(|change| explains(change, step)))?;
    let by = match op.on_one_host() {
        Some(host) => format!("{} on {}", host.signed_time(), host.name),
        None => op.mean.signed_time(),
    };
    Some(format!("The op that changed most is {}, by {by}.", words::short(&op.mean.name, OP_NAME_WIDTH)))
}
