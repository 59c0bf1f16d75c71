//! Looks into the outliers before any is blamed. One that was given more to do is not slow, one that may be noise is
//! let go, and a member that stands out on both sides has one fault.

use std::collections::{BTreeMap, btree_map::Entry};

use fleetprof_common::{TimelineId, stats};
use fleetprof_files::Result;
use rayon::prelude::*;

use super::{
    detector::{Confidence, ENOUGH_STEPS, SlowSteps},
    load::{Growth, Load},
    side::Side,
    suspects::{Suspect, Symptom},
};
use crate::model::{Activity, Cohort};

/// Calls and shapes are read for this many peers.
const SAMPLED_PEERS: usize = 3;
/// An excess is more work if calls and shapes explain this share of it. That is under a half, because the time of an op
/// may grow faster than its inputs, as attention's does.
const MORE_WORK_SHARE: f64 = 1.0 / 3.0;
/// Where the steps and peers are too few to tell the noise, this share of an excess must lie in ops that are slower in
/// nearly all their runs.
const STEADY_SHARE: f64 = 0.5;
/// Or it must be this share of a step, which the jitter of a busy CPU seldom reaches.
const PLAIN_EXCESS: f64 = 0.2;
/// A long batch may add that much to one step. It does not add this much to several in a row.
const LASTING_EXCESS: f64 = 0.3;
/// A CPU that takes this many times as long as its device is a limit of its own, and does not merely wait for the device.
const CPU_IS_THE_LIMIT: f64 = 1.1;

/// What a suspect's load is compared with.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Sample {
    peers: Vec<TimelineId>,
    steps: Vec<usize>,
    side: Side,
}

/// None if more work would not look like that.
fn sample(cohort: &Cohort, suspect: &Suspect) -> Option<Sample> {
    let side = match suspect.symptom {
        Symptom::Ops => Side::Device,
        Symptom::Launches | Symptom::ManyGaps => Side::Cpu,
        _ => return None,
    };
    let peers = &suspect.peers.members;
    let peers = peers.iter().copied().step_by(peers.len().div_ceil(SAMPLED_PEERS).max(1)).collect::<Vec<_>>();
    (!peers.is_empty()).then(|| Sample { peers, steps: suspect.slow_steps(cohort), side })
}

fn read_growths(cohort: &Cohort, suspects: &mut [Suspect]) -> Result<()> {
    let mut by_sample = BTreeMap::<Sample, Vec<&mut Suspect>>::new();
    for suspect in suspects {
        if let Some(sample) = sample(cohort, suspect) {
            by_sample.entry(sample).or_default().push(suspect);
        }
    }
    for (sample, suspects) in by_sample {
        let read = |member| Load::read(cohort, member, &sample.steps, sample.side);
        let peers: Vec<Load> = sample.peers.par_iter().map(|&peer| read(peer)).collect::<Result<_>>()?;
        suspects
            .into_par_iter()
            .try_for_each(|suspect| read(suspect.member).map(|load| suspect.growth = Some(load.growth_over(&peers))))?;
    }
    Ok(())
}

/// `peers_gaps_ns` is the time between the peers' ops, which grows with the number of calls.
fn is_more_work(growth: &Growth, excess_ns: f64, peers_gaps_ns: f64) -> bool {
    let more_gaps_ns = peers_gaps_ns * (growth.calls / growth.peer_calls.max(1.0) - 1.0).max(0.0);
    growth.explained_ns + more_gaps_ns >= MORE_WORK_SHARE * excess_ns
}

fn peers_gaps_ns(cohort: &Cohort, suspect: &Suspect) -> f64 {
    let gaps_ns = |step: usize| -> f64 {
        suspect.peers.work[step].iter().filter(|(key, _)| key.activity == Activity::BetweenOps).map(|(_, ns)| ns).sum()
    };
    if suspect.symptom == Symptom::Ops { 0.0 } else { stats::mean(suspect.slow_steps(cohort).into_iter().map(gaps_ns)) }
}

/// What speaks for an excess.
#[derive(Clone, Copy)]
struct Proof {
    confidence: Confidence,
    symptom: Symptom,
    peers: usize,
    steps: usize,
    /// As a share of a step.
    size: f64,
    /// The share of it in ops that are slower in nearly all their runs.
    steady_share: f64,
}

impl Proof {
    fn holds(self) -> bool {
        if self.confidence == Confidence::Firm || self.steady_share >= STEADY_SHARE {
            return true;
        }
        let is_plain = self.size >= PLAIN_EXCESS;
        match self.symptom {
            // Ops take longer on a longer batch too, so their excess must last, or the peers must agree.
            Symptom::Ops if self.steps >= ENOUGH_STEPS => self.size >= LASTING_EXCESS,
            Symptom::Ops => is_plain && self.confidence == Confidence::FewValues && self.peers >= SAMPLED_PEERS,
            _ => is_plain || self.steps >= ENOUGH_STEPS,
        }
    }
}

/// Settles its symptom. Returns whether it stays a suspect.
fn confirm(cohort: &Cohort, suspect: &mut Suspect, step_ns: f64) -> bool {
    let growth = suspect.growth.as_ref();
    if growth.is_some_and(|growth| is_more_work(growth, suspect.excess_ns, peers_gaps_ns(cohort, suspect))) {
        suspect.symptom = Symptom::MoreWork;
        suspect.side = Side::Both;
        return true;
    }
    let proof = Proof {
        confidence: suspect.confidence,
        symptom: suspect.symptom,
        peers: suspect.peers.members.len(),
        steps: cohort.numbers.len(),
        size: suspect.excess_ns / step_ns,
        steady_share: growth.map_or(0.0, |growth| growth.steady_excess_ns / suspect.excess_ns),
    };
    // In one or two steps, a gap that came once may fall on another member the next time.
    let may_move = cohort.numbers.len() < ENOUGH_STEPS && suspect.slow_steps(cohort).len() == 1;
    let is_a_gap = matches!(suspect.symptom, Symptom::OneGap | Symptom::UntracedInput | Symptom::Pause);
    if is_a_gap && may_move {
        suspect.symptom = Symptom::MovingPause;
    }
    proof.holds()
}

/// Whether a member's excess on its CPU only follows from that on its device: the CPU launches the extra work too,
/// and its launches block while a slow device keeps the queue full.
fn follows_from(cohort: &Cohort, cpu: &Suspect, device: &Suspect) -> bool {
    let steps = cpu.slow_steps(cohort);
    let time_ns = |side: Side| steps.iter().map(|&step| side.time_ns(cohort.step(cpu.member, step))).sum::<f64>();
    let is_the_limit = time_ns(Side::Cpu) > CPU_IS_THE_LIMIT * time_ns(Side::Device);
    steps.iter().all(|&step| device.steps.holds(step))
        && (device.symptom == Symptom::MoreWork || (cpu.symptom == Symptom::Launches && !is_the_limit))
}

/// `outliers` has the devices before the CPUs.
pub(super) fn vet(cohort: &Cohort, mut outliers: Vec<Suspect>) -> Result<Vec<Suspect>> {
    // Slow ops and batches that go round are left to `variation`.
    outliers.retain_mut(|suspect| match (&suspect.steps, suspect.symptom) {
        (SlowSteps::Moving(_), Symptom::Pause | Symptom::Launches) => {
            suspect.symptom = Symptom::MovingPause;
            true
        }
        (steps, _) => !matches!(steps, SlowSteps::Moving(_)),
    });
    read_growths(cohort, &mut outliers)?;
    let step_ns = stats::median(cohort.durations_ns());
    outliers.retain_mut(|suspect| confirm(cohort, suspect, step_ns));

    let mut suspects = Vec::<Suspect>::new();
    let mut first_places = BTreeMap::<TimelineId, usize>::new();
    for suspect in outliers {
        match first_places.entry(suspect.member) {
            Entry::Occupied(first) if follows_from(cohort, &suspect, &suspects[*first.get()]) => {
                suspects[*first.get()].side = Side::Both;
            }
            entry => {
                entry.or_insert(suspects.len());
                suspects.push(suspect);
            }
        }
    }
    Ok(suspects)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_and_shapes_must_explain_a_third_of_an_excess() {
        let growth = |explained_ns, calls| Growth { explained_ns, calls, peer_calls: 100.0, ..Growth::default() };
        assert!(!is_more_work(&growth(33.0, 100.0), 100.0, 50.0));
        assert!(is_more_work(&growth(34.0, 100.0), 100.0, 50.0));
        assert!(!is_more_work(&growth(0.0, 166.0), 100.0, 50.0));
        assert!(is_more_work(&growth(0.0, 168.0), 100.0, 50.0));
    }

    #[test]
    fn a_small_sample_needs_steady_runs_or_a_large_excess() {
        let weak = Proof {
            confidence: Confidence::FewValues,
            symptom: Symptom::Ops,
            peers: 3,
            steps: 2,
            size: 0.19,
            steady_share: 0.49,
        };
        assert!(!weak.holds());
        assert!(Proof { confidence: Confidence::Firm, ..weak }.holds());
        assert!(Proof { steady_share: 0.51, ..weak }.holds());
        let large = Proof { size: 0.21, ..weak };
        assert!(large.holds());
        assert!(!Proof { peers: 2, ..large }.holds());
        assert!(!Proof { confidence: Confidence::WideSpread, ..large }.holds());
        assert!(Proof { peers: 1, symptom: Symptom::Input, ..large }.holds());
        let lasting = Proof { confidence: Confidence::WideSpread, steps: 3, ..weak };
        assert!(!Proof { size: 0.29, ..lasting }.holds() && Proof { size: 0.31, ..lasting }.holds());
        assert!(!Proof { symptom: Symptom::Input, ..weak }.holds());
        assert!(Proof { symptom: Symptom::Input, steps: 3, ..weak }.holds());
    }
}
