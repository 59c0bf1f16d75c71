//! The steps in which workers stop for a compile or a checkpoint.

use fleetprof_common::{TimelineId, phrase, stats};

use super::search::Search;
use crate::{model::Activity, rules::finding::Finding};

/// A step stalls if it has this share of the longest stall. Looking a function up in the cache is no compile.
const LEAST_SHARE_OF_LONGEST: f64 = 0.05;

pub(super) struct Stalls {
    pub(super) members: Vec<TimelineId>,
    pub(super) worst: TimelineId,
    /// Places among the cohort's steps.
    pub(super) steps: Vec<usize>,
    /// In each of those steps, on its slowest member.
    mean_ns: f64,
}

fn stalled_steps(by_step_ns: &[f64]) -> Vec<usize> {
    let least_ns = LEAST_SHARE_OF_LONGEST * stats::most(by_step_ns.iter().copied());
    (0..by_step_ns.len()).filter(|&step| by_step_ns[step] >= least_ns).collect()
}

impl Stalls {
    pub(super) fn of(search: &Search, activity: Activity) -> Self {
        let members = search.affected(&[activity]);
        let mut longest_ns = vec![0.0_f64; search.cohort.numbers.len()];
        for &member in &members {
            for (longest, ns) in longest_ns.iter_mut().zip(search.by_step_ns(member, &[activity])) {
                *longest = longest.max(ns);
            }
        }
        let steps = stalled_steps(&longest_ns);
        let mean_ns = stats::mean(steps.iter().map(|&step| longest_ns[step]));
        Self { members, worst: search.worst(&[activity]), steps, mean_ns }
    }

    fn numbers(&self, search: &Search) -> Vec<i64> {
        self.steps.iter().map(|&step| search.cohort.numbers[step]).collect()
    }

    /// `doing` is as `compiling`.
    pub(super) fn sentence(&self, search: &Search, doing: &str) -> String {
        let numbers = self.numbers(search);
        let when = match numbers[..] {
            [only] => format!("step {only}"),
            _ if numbers.len() == search.cohort.numbers.len() => "every step".into(),
            _ => format!("each of steps {}", phrase::ranges(&numbers)),
        };
        format!("{} spends {} {doing} in {when}.", search.subject(&self.members), phrase::time(self.mean_ns))
    }

    /// Gives a finding its workers, its steps and the evidence that all stalls have.
    pub(super) fn describe(&self, search: &Search, mut finding: Finding) -> Finding {
        let cohort = search.cohort;
        if self.members.len() < cohort.members.len() {
            finding.evidence.push("The other workers wait for it. That is no fault of its host.".into());
        }
        if self.steps.len() < cohort.numbers.len() {
            finding.evidence.push(format!(
                "The saving is spread over the {} that were compared. If it is rarer in the whole run, it costs less.",
                phrase::count(cohort.numbers.len(), "step")
            ));
        }
        search.naming(Finding { steps: self.numbers(search), ..finding }, &self.members)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_stalls_from_a_twentieth_of_the_longest_stall() {
        assert_eq!(stalled_steps(&[0.0, 49.0, 1000.0, 51.0]), [2, 3]);
    }
}
