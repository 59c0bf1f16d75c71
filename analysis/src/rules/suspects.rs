//! Feeds the detector with the timelines' own times, and says in what way each of its outliers is slow.

use std::{collections::BTreeMap, sync::Arc};

use fleetprof_common::{TimelineId, stats};
use rayon::prelude::*;

use super::{
    detector::{Confidence, Outlier, Row, SlowSteps, Table, Thresholds},
    load::Growth,
    side::Side,
    typical::Typical,
};
use crate::model::{Activity, ByActivity, Cohort, Work};

/// The detector's shares are of this quantile of the steps, which slow steps do not raise.
const CALM_STEP_QUANTILE: f64 = 0.25;
/// An excess of untraced time is one gap if the longest gap of a step makes up this share of it.
const ONE_GAP_SHARE: f64 = 0.5;

/// Where most of a suspect's excess lies.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Symptom {
    /// Its kernels, or its ops if it has no device.
    Ops,
    /// The ops and the many gaps of a CPU that feeds a device.
    Launches,
    /// Many gaps between the ops of a worker that has no device.
    ManyGaps,
    /// One gap between ops, in every step.
    OneGap,
    Input,
    /// A gap before the first op of every step.
    UntracedInput,
    /// A gap in some steps.
    Pause,
    /// A gap that falls on other members in other steps, or could.
    MovingPause,
    /// More calls or larger shapes.
    MoreWork,
}

/// What the suspects of one role are compared with.
pub(super) struct Peers {
    /// Those that are slow in no step.
    pub(super) members: Vec<TimelineId>,
    /// By step: the mean of those that are not slow in it.
    pub(super) work: Vec<Typical>,
}

pub(super) struct Suspect {
    pub(super) member: TimelineId,
    pub(super) side: Side,
    pub(super) steps: SlowSteps,
    /// In each of those steps.
    pub(super) excess_ns: f64,
    pub(super) confidence: Confidence,
    pub(super) symptom: Symptom,
    pub(super) peers: Arc<Peers>,
    /// How its calls and shapes compare with its peers', if the symptom could come from those.
    pub(super) growth: Option<Growth>,
}

impl Suspect {
    /// Places among the cohort's steps.
    pub(super) fn slow_steps(&self, cohort: &Cohort) -> Vec<usize> {
        cohort.all_steps().filter(|&step| self.steps.holds(step)).collect()
    }

    /// Whether a fix of this suspect changes that work. A launch that blocks leaves a gap on the device too.
    pub(super) fn answers_for(&self, step: usize, work: &Work) -> bool {
        let activity = work.key.activity;
        (self.side.holds(activity) || activity == Activity::DeviceGap) && self.steps.holds(step)
    }

    /// The mean over its slow steps.
    fn excess_by_activity(&self, cohort: &Cohort) -> ByActivity<f64> {
        let steps = self.slow_steps(cohort);
        let mut excess_ns = ByActivity::<f64>::default();
        for &step in &steps {
            let own = cohort.step(self.member, step).work.iter().map(|work| (work.key, work.ns));
            let peers = self.peers.work[step].iter().map(|(key, ns)| (key, -ns));
            for (key, ns) in own.chain(peers).filter(|(key, _)| self.side.holds(key.activity)) {
                excess_ns[key.activity] += ns / steps.len() as f64;
            }
        }
        excess_ns
    }

    fn find_symptom(&self, cohort: &Cohort) -> Symptom {
        use Activity::*;
        let excess_ns = self.excess_by_activity(cohort);
        let gaps = self.slow_steps(cohort).into_iter().map(|step| cohort.step(self.member, step).longest_gap);
        let longest_gap_ns = stats::median(gaps.map(|gap| gap.duration_ns())) as f64;
        let is_one_gap = longest_gap_ns > ONE_GAP_SHARE * excess_ns[BetweenOps];
        let is_steady = self.steps == SlowSteps::All;
        let has_device = cohort.job.timelines[self.member].device.is_some();

        let between_ops = match (is_one_gap, has_device) {
            (false, true) => Symptom::Launches,
            _ if !is_steady => Symptom::Pause,
            (false, false) => Symptom::ManyGaps,
            (true, _) => Symptom::OneGap,
        };
        let cpu_ops = if has_device { Symptom::Launches } else { Symptom::Ops };
        let parts = [
            (between_ops, excess_ns[BetweenOps]),
            (if is_steady { Symptom::UntracedInput } else { Symptom::Pause }, excess_ns[BeforeFirstOp]),
            (Symptom::Input, excess_ns[Input]),
            (cpu_ops, excess_ns[Host] + excess_ns[Sync]),
            (Symptom::Ops, excess_ns[Compute] + excess_ns[Copy]),
        ];
        let mut by_symptom = BTreeMap::<Symptom, f64>::new();
        parts.into_iter().for_each(|(symptom, ns)| *by_symptom.entry(symptom).or_default() += ns);
        by_symptom.into_iter().max_by(|(_, a), (_, b)| a.total_cmp(b)).map_or(Symptom::Ops, |(symptom, _)| symptom)
    }
}

/// A row for each of the cohort's members.
fn table(cohort: &Cohort, side: Side) -> Table {
    let row = |&member: &TimelineId| {
        // Without a lane of its own, most of a CPU's time does not show.
        let shows_less = side == Side::Cpu && !cohort.job.timelines[member].has_cpu_lane();
        Row {
            own_ns: cohort.steps_of(member).iter().map(|step| side.time_ns(step)).collect(),
            role: 2 * cohort.role_of(member) + usize::from(shows_less),
            host: cohort.job.host_of(member).index(),
            is_whole: !cohort.is_lossy(member),
        }
    };
    Table {
        rows: cohort.members.par_iter().map(row).collect(),
        step_ns: stats::quantile(cohort.durations_ns(), CALM_STEP_QUANTILE),
        thresholds: Thresholds::default(),
    }
}

/// `outliers` are in the order of their rows.
fn peers(cohort: &Cohort, table: &Table, outliers: &[Outlier], role: usize) -> Peers {
    let mut rows: Vec<usize> = (0..table.rows.len()).filter(|&row| table.rows[row].role == role).collect();
    if rows.iter().any(|&row| table.rows[row].is_whole) {
        rows.retain(|&row| table.rows[row].is_whole);
    }
    let members_without = |is_slow: &dyn Fn(&Outlier) -> bool| -> Vec<TimelineId> {
        let is_sound =
            |row: &&usize| !outliers.binary_search_by_key(*row, |it| it.row).is_ok_and(|at| is_slow(&outliers[at]));
        rows.iter().filter(is_sound).map(|&row| cohort.members[row]).collect()
    };
    let work_in = |step| Typical::over(cohort, &members_without(&|outlier| outlier.steps.holds(step)), step..step + 1);
    Peers { members: members_without(&|_| true), work: cohort.all_steps().map(work_in).collect() }
}

/// The devices come before the CPUs. A member may be a suspect on both sides.
pub(super) fn find(cohort: &Cohort) -> Vec<Suspect> {
    let has_cpu_lanes = cohort.members.iter().any(|&member| cohort.job.timelines[member].has_cpu_lane());
    let sides: &[Side] = if has_cpu_lanes { &[Side::Device, Side::Cpu] } else { &[Side::Both] };
    let mut suspects = Vec::new();
    for &side in sides {
        let table = table(cohort, side);
        let outliers = table.outliers();
        let mut peers_by_role = BTreeMap::<usize, Arc<Peers>>::new();
        for outlier in &outliers {
            let role = table.rows[outlier.row].role;
            let peers = peers_by_role.entry(role).or_insert_with(|| peers(cohort, &table, &outliers, role).into());
            let mut suspect = Suspect {
                member: cohort.members[outlier.row],
                side,
                steps: outlier.steps.clone(),
                excess_ns: outlier.excess_ns,
                confidence: outlier.confidence,
                symptom: Symptom::Ops,
                peers: peers.clone(),
                growth: None,
            };
            suspect.symptom = suspect.find_symptom(cohort);
            suspects.push(suspect);
        }
    }
    suspects
}
