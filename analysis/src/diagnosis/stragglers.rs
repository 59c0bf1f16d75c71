//! Why each suspect is slow, and what it costs.

use std::collections::BTreeMap;

use fleetprof_common::phrase;
use foldhash::HashMap;

use super::{
    Cause, Finding, Verdict,
    cohort::Cohort,
    context,
    replay::{Scenario, replay},
    suspects::{self, Suspect},
    typical::Typical,
};
use crate::{
    QueryError,
    job::{Class, Key, Work},
    stats::{mean, median},
    words::{self, percent, time},
};

/// A suspect whose time is hidden behind other waits costs nothing.
const LEAST_COST: f64 = 0.03;
/// With a lead of this part of the step, a worker is not cleared even if noise could explain it.
const NEAR_MISS: f64 = 0.2;

pub(super) struct Stragglers<'a> {
    cohort: &'a Cohort<'a>,
    /// Each with its role.
    suspects: Vec<(Suspect, usize)>,
    /// By role: the members that are no suspects.
    pub(super) peers: Vec<Vec<usize>>,
    /// By role, then by step. Empty for a role with no suspect.
    typical: Vec<Vec<Typical>>,
    /// By member: its role, if it is a suspect.
    role_of: Vec<Option<usize>>,
}

/// A suspect's time beside its peers', in the steps in which it is slow.
#[derive(Default)]
struct Comparison(HashMap<Key, (f64, f64)>);

impl Comparison {
    fn times(&self, includes: impl Fn(Key) -> bool) -> (f64, f64) {
        self.0.iter().filter(|(key, _)| includes(**key)).fold((0.0, 0.0), |sum, (_, it)| (sum.0 + it.0, sum.1 + it.1))
    }

    fn excess(&self, includes: impl Fn(Class) -> bool) -> f64 {
        let (own, peers) = self.times(|key| includes(key.class));
        own - peers
    }

    /// The class that adds most. `Compute` stands for all ops.
    fn worst_class(&self) -> Class {
        let excess = |class: &Class| self.excess(|it| it == *class || (it.is_op() && class.is_op()));
        [Class::Gap, Class::Lead, Class::Input, Class::Compute]
            .into_iter()
            .max_by(|a, b| excess(a).total_cmp(&excess(b)))
            .unwrap_or(Class::Gap)
    }

    /// The op that adds most, unless the others have slowed down about as much.
    fn worst_op(&self) -> Option<Key> {
        let ops = self.0.iter().filter(|(key, _)| key.class.is_op());
        let (&worst, &(own, peers)) =
            ops.max_by(|a, b| (a.1.0 - a.1.1).total_cmp(&(b.1.0 - b.1.1)).then(b.0.op.cmp(&a.0.op)))?;
        let rest = self.times(|key| key.class.is_op() && key != worst);
        let rest_is_as_slow = (rest.0 - rest.1) * peers > 0.5 * (own - peers) * rest.1;
        (rest.0 - rest.1 < 0.25 * (own - peers) || (!rest_is_as_slow && rest.0 - rest.1 < 3.0 * (own - peers)))
            .then_some(worst)
    }
}

impl<'a> Stragglers<'a> {
    pub(super) fn find(cohort: &'a Cohort<'a>) -> Self {
        let role_of = vec![None; cohort.members.len()];
        let mut found = Self { cohort, suspects: Vec::new(), peers: Vec::new(), typical: Vec::new(), role_of };
        for (role, members) in cohort.roles.iter().enumerate() {
            let (suspects, peers) = suspects::find(cohort, members);
            let steps = 0..if suspects.is_empty() { 0 } else { cohort.numbers.len() };
            found.typical.push(steps.map(|step| Typical::over(cohort, &peers, step..step + 1)).collect());
            found.peers.push(peers);
            suspects.iter().for_each(|suspect| found.role_of[suspect.member] = Some(role));
            found.suspects.extend(suspects.into_iter().map(|suspect| (suspect, role)));
        }
        found
    }

    /// A worker that seems slower than its peers, in too few steps to be sure.
    pub(super) fn near_miss(&self) -> Option<String> {
        let (cohort, steps) = (self.cohort, 0..self.cohort.numbers.len());
        let own = |member: usize| median(steps.clone().map(|step| cohort.own_ns(member, step)));
        let leads = self.peers.iter().flat_map(|peers| {
            let usual = median(peers.iter().map(|&peer| own(peer)));
            peers.iter().map(move |&peer| (own(peer) - usual, peer))
        });
        let (lead, member) = leads.max_by(|a, b| a.0.total_cmp(&b.0))?;
        let who = words::opening(&words::workers(cohort.job.profile, &[cohort.worker(member)]));
        (lead > NEAR_MISS * mean(cohort.durations())).then(|| {
            format!(
                "{who} works {} a step longer than its peers, but in {} steps that may be noise. Capture more.",
                time(lead),
                steps.len()
            )
        })
    }

    /// The duration with every suspect as fast as its peers.
    pub(super) fn fixed(&self, member: usize, step: usize, work: &Work) -> f64 {
        let typical = self.role_of[member].filter(|_| !matches!(work.key.class, Class::Server | Class::Fetch));
        typical.map_or(work.ns, |role| self.typical[role][step].of(work.key) * f64::from(work.of_time))
    }

    fn replay_fixing(&self, is_fixed: impl Fn(usize) -> bool + Sync) -> f64 {
        let work = |member, step, work: &Work| if is_fixed(member) { self.fixed(member, step, work) } else { work.ns };
        replay(self.cohort, Scenario { work: &work, ..Scenario::default() })
    }

    fn slow_steps(&self, suspect: &Suspect) -> Vec<usize> {
        suspect.steps.clone().unwrap_or_else(|| (0..self.cohort.numbers.len()).collect())
    }

    fn compare(&self, suspects: &[&(Suspect, usize)]) -> Comparison {
        let mut all = Comparison::default();
        for (suspect, role) in suspects {
            let steps = self.slow_steps(suspect);
            let count = (suspects.len() * steps.len()) as f64;
            for step in steps {
                let own = &self.cohort.step(suspect.member, step).work;
                own.iter().for_each(|work| all.0.entry(work.key).or_default().0 += work.ns / count);
                self.typical[*role][step].0.iter().for_each(|(key, ns)| all.0.entry(*key).or_default().1 += ns / count);
            }
        }
        all
    }

    /// `measured` is the replayed step as it was, and `mended` with every suspect fixed.
    pub(super) fn findings(
        &self,
        measured: f64,
        mended: f64,
        caveats: &mut Vec<String>,
    ) -> Result<Vec<Finding>, QueryError> {
        let mut groups = BTreeMap::<(usize, bool), Vec<_>>::new();
        for suspect in &self.suspects {
            groups
                .entry((self.compare(&[suspect]).worst_class() as usize, suspect.0.steps.is_some()))
                .or_default()
                .push(suspect);
        }
        let mut findings = Vec::new();
        for (&(class, _), group) in &groups {
            let mut is_ours = vec![false; self.role_of.len()];
            group.iter().for_each(|(suspect, _)| is_ours[suspect.member] = true);
            let mut finding = self.explain(Class::ALL[class], group)?;
            // Two slow workers hide each other, so each is priced as if it were the only one.
            finding.saving_ns =
                if groups.len() > 1 { self.replay_fixing(|it| !is_ours[it]) } else { measured } - mended;
            let alone =
                if groups.len() > 1 { measured - self.replay_fixing(|it| is_ours[it]) } else { finding.saving_ns };
            if alone < 0.9 * finding.saving_ns {
                let alone = time(alone.max(0.0));
                finding.evidence.push(format!(
                    "While the other slow workers stay as they are, a fix here saves only {alone} a step."
                ));
            }
            if finding.saving_ns >= LEAST_COST * measured {
                findings.push(finding);
            } else {
                caveats.push(format!("{} In a replay, that does not hold the job up.", finding.summary));
            }
        }
        Ok(findings)
    }

    fn explain(&self, class: Class, group: &[&(Suspect, usize)]) -> Result<Finding, QueryError> {
        let (cohort, profile, (first, role)) = (self.cohort, self.cohort.job.profile, group[0]);
        let (members, comparison): (Vec<usize>, _) =
            (group.iter().map(|it| it.0.member).collect(), self.compare(group));
        let workers: Vec<usize> = members.iter().map(|&member| cohort.worker(member)).collect();
        let mut steps: Vec<i64> =
            group.iter().flat_map(|it| self.slow_steps(&it.0)).map(|it| cohort.numbers[it]).collect();
        steps.sort_unstable();
        steps.dedup();
        let when = match &first.steps {
            Some(_) => format!("in step{} {}", if steps.len() > 1 { "s" } else { "" }, phrase::ranges(&steps)),
            None => "in every step".into(),
        };
        let against = |includes: &dyn Fn(Key) -> bool| {
            let (own, peers) = comparison.times(includes);
            format!("{} {when}, against {} on the others", time(own), time(peers))
        };
        let is_gap = matches!(class, Class::Gap | Class::Lead);
        let gaps: Vec<(i64, i64)> =
            self.slow_steps(first).into_iter().map(|it| cohort.step(first.member, it).longest_gap).collect();
        let at = gaps.iter().max().filter(|_| is_gap).map(|gap| gap.1);
        let around = at.map(|at| context::around(profile, workers[0], at)).transpose()?.unwrap_or_default();
        let is_one_gap = median(gaps.iter().map(|gap| gap.0 as f64)) > 0.5 * comparison.excess(|it| it == class);

        let mut evidence = Vec::new();
        let (cause, op, what) = match (class, first.steps.is_some(), &around.range) {
            (Class::Input, ..) => {
                (Cause::Input, None, format!("waits for input {}", against(&|key| key.class == class)))
            }
            (Class::Lead, false, _) => (
                Cause::Input,
                None,
                format!(
                    "spends untraced time before its first op, most likely on input: {}",
                    against(&|key| key.class == class)
                ),
            ),
            (Class::Gap, false, Some(range)) if is_one_gap => (
                Cause::Compute,
                Some(range.clone()),
                format!("spends time outside any op in {range}: {}", against(&|key| key.class == class)),
            ),
            (Class::Gap, false, _) if !is_one_gap => (
                Cause::Compute,
                None,
                format!(
                    "is slow between its ops, in Python or in launching them: {}",
                    against(&|key| key.class == class)
                ),
            ),
            _ if is_gap => {
                let lost = time(comparison.excess(|it| it == class));
                (Cause::Pause, None, format!("pauses for {lost} {when}, outside any op"))
            }
            _ => match comparison.worst_op() {
                Some(worst) => {
                    let name = cohort.job.ops[worst.op as usize];
                    evidence.extend(context::of_op(profile, workers[0], name)?.sentence(name));
                    (
                        Cause::Compute,
                        Some(name.into()),
                        format!("is slow in {}: {}", words::short(name, 80), against(&|key| key == worst)),
                    )
                }
                None => (
                    Cause::Compute,
                    None,
                    format!("computes slowly across its ops: {}", against(&|key| key.class.is_op())),
                ),
            },
        };
        evidence.extend(around.sentence("The gap"));
        evidence.extend(self.lateness(&members, &self.peers[*role]));
        if members.iter().any(|&member| cohort.is_lossy(member)) {
            evidence.push("Some of its events were lost. It is late all the same, but lost ops look like gaps, so the cause is in doubt.".into());
        }
        let who = words::opening(&words::workers(profile, &workers));
        let summary = format!("{who}{} {what}.", if workers.len() > 1 { ": each" } else { "" });
        Ok(Finding {
            op,
            steps,
            evidence,
            ..Finding::new(Verdict::Straggler, cause, summary).blaming(profile, &workers)
        })
    }

    fn lateness(&self, members: &[usize], peers: &[usize]) -> Option<String> {
        let waited = |members: &[usize]| mean(members.iter().map(|&member| self.cohort.mean_parts(member)[3]));
        let (own, others) = (waited(members), waited(peers));
        let share = percent(others, mean(self.cohort.durations()));
        (others > own)
            .then(|| format!("The others wait {} a step, {share} of it, and this one {}.", time(others), time(own)))
    }
}
