//! Each stage's own time in a step, and the ways to change it in a replay.

use fleetprof_common::{TimelineId, stats};

use crate::{
    model::{Activity, Cohort},
    rules::fixes::{Fix, Fixes},
};

/// A stage is heavy if it takes this share longer than the usual one. Sound devices differ by a few percent.
const LEAST_EXCESS: f64 = 0.05;
/// Another stage is named with the heaviest if it has this share of that one's excess.
const NEARLY_AS_HEAVY: f64 = 0.75;

/// The two kinds of a stage's load.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Ops,
    Gaps,
}

/// A CPU that feeds a device is no part of the load: if it is slow, moving layers does not mend it.
fn kind_of(cohort: &Cohort, member: TimelineId, activity: Activity) -> Option<Kind> {
    let runs_on_cpu = cohort.job.timelines[member].device.is_none();
    match activity {
        Activity::Compute | Activity::Copy => Some(Kind::Ops),
        Activity::Host if runs_on_cpu => Some(Kind::Ops),
        Activity::BetweenOps if runs_on_cpu => Some(Kind::Gaps),
        _ => None,
    }
}

fn load_ns(fixes: &Fixes, member: TimelineId, step: usize, kind: Kind) -> f64 {
    let work = fixes.cohort.step(member, step).work.iter();
    let load = work.filter(|work| kind_of(fixes.cohort, member, work.key.activity) == Some(kind));
    load.map(|work| fixes.work_ns(member, step, &work)).sum()
}

/// The stages that stand out. All are places in the cohort's roles.
#[derive(Debug, PartialEq)]
pub(super) struct Heavy {
    pub(super) roles: Vec<usize>,
    pub(super) heaviest: usize,
    /// The median of the others.
    pub(super) usual: usize,
}

impl Heavy {
    /// `loads_ns` is by role.
    pub(super) fn among(loads_ns: &[f64]) -> Option<Self> {
        let mut lightest_first: Vec<usize> = (0..loads_ns.len()).collect();
        lightest_first.sort_by(|&a, &b| loads_ns[a].total_cmp(&loads_ns[b]));
        let heaviest = lightest_first.pop()?;
        let usual = *lightest_first.get(lightest_first.len().saturating_sub(1) / 2)?;
        let excess_ns = |role: usize| loads_ns[role] - loads_ns[usual];
        let roles = (0..loads_ns.len()).filter(|&role| excess_ns(role) >= NEARLY_AS_HEAVY * excess_ns(heaviest));
        (excess_ns(heaviest) > LEAST_EXCESS * loads_ns[usual]).then(|| Self { roles: roles.collect(), heaviest, usual })
    }
}

/// By role: the time of its median member, so that one slow or heavy replica does not count.
pub(super) struct Loads {
    ops_ns: Vec<f64>,
    gaps_ns: Vec<f64>,
}

impl Loads {
    /// None unless each member is in a known stage.
    pub(super) fn of(fixes: &Fixes) -> Option<Self> {
        let cohort = fixes.cohort;
        if cohort.roles.len() < 2 || cohort.members.iter().any(|&member| cohort.layout.stage_of(member).is_none()) {
            return None;
        }
        let member_ns = |member: TimelineId, kind: Kind| {
            stats::mean(cohort.all_steps().map(|step| load_ns(fixes, member, step, kind)))
        };
        let by_role = |kind: Kind| {
            let of_role = |role: &Vec<TimelineId>| stats::median(role.iter().map(|&member| member_ns(member, kind)));
            cohort.roles.iter().map(of_role).collect()
        };
        Some(Self { ops_ns: by_role(Kind::Ops), gaps_ns: by_role(Kind::Gaps) })
    }

    pub(super) fn of_kind_ns(&self, kind: Kind) -> &[f64] {
        match kind {
            Kind::Ops => &self.ops_ns,
            Kind::Gaps => &self.gaps_ns,
        }
    }

    pub(super) fn totals_ns(&self) -> Vec<f64> {
        self.ops_ns.iter().zip(&self.gaps_ns).map(|(ops, gaps)| ops + gaps).collect()
    }

    /// How far each step's slowest member of the heaviest stage lies above that stage's ops, as a share of their excess.
    pub(super) fn variation(&self, fixes: &Fixes, heavy: &Heavy) -> f64 {
        let members = &fixes.cohort.roles[heavy.heaviest];
        let slowest_ns = |step: usize| stats::most(members.iter().map(|&it| load_ns(fixes, it, step, Kind::Ops)));
        let own_ns = self.ops_ns[heavy.heaviest];
        (stats::mean(fixes.cohort.all_steps().map(slowest_ns)) - own_ns) / (own_ns - self.ops_ns[heavy.usual]).max(1.0)
    }

    /// More ops bring more gaps with them, so gaps are the cause only if they grew the more, also for their size.
    pub(super) fn kind_of_excess(&self, heavy: &Heavy) -> Kind {
        let growth_of_ops = self.ops_ns[heavy.heaviest] / self.ops_ns[heavy.usual].max(1.0);
        let unexplained_gaps_ns = self.gaps_ns[heavy.heaviest] - growth_of_ops.max(1.0) * self.gaps_ns[heavy.usual];
        let totals_ns = self.totals_ns();
        let excess_ns = totals_ns[heavy.heaviest] - totals_ns[heavy.usual];
        if 2.0 * unexplained_gaps_ns > excess_ns { Kind::Gaps } else { Kind::Ops }
    }

    /// The heavy stages take as long as the usual one: in their gaps, or in all their load.
    pub(super) fn without_excess<'a>(&self, cohort: &'a Cohort<'a>, heavy: &Heavy, kind: Kind) -> Fix<'a> {
        let only = Some(kind).filter(|&kind| kind == Kind::Gaps);
        let loads_ns = if only.is_some() { self.gaps_ns.clone() } else { self.totals_ns() };
        let mut factors = vec![1.0; loads_ns.len()];
        heavy.roles.iter().for_each(|&role| factors[role] = loads_ns[heavy.usual] / loads_ns[role].max(1.0));
        scaled(cohort, factors, only)
    }

    /// Every stage takes the mean.
    pub(super) fn evened<'a>(&self, cohort: &'a Cohort<'a>) -> Fix<'a> {
        let loads_ns = self.totals_ns();
        let even_ns = stats::mean(loads_ns.iter().copied());
        scaled(cohort, loads_ns.iter().map(|ns| even_ns / ns.max(1.0)).collect(), None)
    }
}

/// `factors` is by role.
fn scaled<'a>(cohort: &'a Cohort<'a>, factors: Vec<f64>, only: Option<Kind>) -> Fix<'a> {
    Fix::work(move |member, _, work, ns| match kind_of(cohort, member, work.key.activity) {
        Some(kind) if only.is_none_or(|only| only == kind) => ns * factors[cohort.role_of(member)],
        _ => ns,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_heavy_stage_takes_a_twentieth_longer_than_the_usual_one() {
        assert_eq!(Heavy::among(&[100.0, 104.9]), None);
        assert_eq!(Heavy::among(&[100.0, 105.1]), Some(Heavy { roles: vec![1], heaviest: 1, usual: 0 }));
        assert_eq!(Heavy::among(&[100.0, 50.0, 101.0, 100.0]), None);
        assert_eq!(Heavy::among(&[100.0]), None);
    }

    #[test]
    fn a_stage_with_three_quarters_of_the_excess_is_named_too() {
        let named = |first_ns| Heavy::among(&[first_ns, 100.0, 100.0, 200.0]).unwrap().roles;
        assert_eq!(named(174.0), [3]);
        assert_eq!(named(176.0), [0, 3]);
    }

    #[test]
    fn gaps_are_the_cause_only_beyond_what_more_ops_bring() {
        let kind = |gaps_ns| {
            let loads = Loads { ops_ns: vec![10.0, 20.0], gaps_ns: vec![20.0, gaps_ns] };
            loads.kind_of_excess(&Heavy { roles: vec![1], heaviest: 1, usual: 0 })
        };
        assert_eq!([kind(69.0), kind(71.0)], [Kind::Ops, Kind::Gaps]);
    }
}
