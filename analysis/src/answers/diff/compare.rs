//! Sets the two profiles side by side.

use std::{cmp::Reverse, collections::BTreeSet, f64::consts::SQRT_2};

use fleetprof_common::{Caveat, caveat::AnswerCaveat};
use fleetprof_store::Selection;

use super::{
    answer::DiffAnswer,
    causes,
    change::{Change, OpChange, RankChange, WorkChange},
    host_pairs::{self, HostPair},
    noise::Noise,
    set_aside::SetAside,
    side::{Rank, Side},
    summary,
    times::{Figure, Times},
    typical::{LEAST_STEPS, SortedSteps},
    verdict::{DiffVerdict, Evidence},
};
use crate::{error::QueryError, model::Part, rules::detector::robust_deviation};

/// The same workers in both profiles: all of them, those of one host, or one rank.
struct Comparison<'t, 'a> {
    before: &'t Times<'a>,
    after: &'t Times<'a>,
    noise: Noise,
}

impl<'a> Comparison<'_, 'a> {
    fn change(&self, name: &str, figure: Figure<'a>) -> Change {
        let [before, after] = [self.before, self.after].map(|times| times.estimate(figure));
        Change::with_noise(name, before.mean_ns, after.mean_ns, self.noise.between_ns(before, after))
    }

    fn parts(&self) -> Vec<Change> {
        Part::ALL.into_iter().map(|part| self.change(part.name(), Figure::Part(part))).collect()
    }

    fn work(&self, name: &str, hosts: HostPair) -> WorkChange {
        let before_host = (hosts.before != hosts.after).then(|| hosts.before.into());
        WorkChange { own_work: self.change(name, Figure::OwnWork), parts: self.parts(), before_host }
    }
}

struct Sides<'a> {
    before: Side<'a>,
    after: Side<'a>,
    host_pairs: Vec<HostPair<'a>>,
}

impl<'a> Sides<'a> {
    fn shared_hosts(&self, noise: Noise) -> Vec<(HostPair<'a>, Comparison<'_, 'a>)> {
        let compare = |&pair: &HostPair<'a>| {
            (pair, Comparison { before: &self.before.hosts[pair.before], after: &self.after.hosts[pair.after], noise })
        };
        self.host_pairs.iter().map(compare).collect()
    }

    fn shared_ranks(&self) -> impl Iterator<Item = (i64, &Rank<'a>, &Rank<'a>)> {
        self.before.ranks.iter().filter_map(|(&rank, before)| Some((rank, before, self.after.ranks.get(&rank)?)))
    }

    fn noise(&self) -> Noise {
        // Each rank is set against itself, so that stages and slow devices are not taken for noise.
        let ratios = self.shared_ranks().map(|(_, before, after)| {
            let [before_ns, after_ns] = [before, after].map(|rank| rank.times.mean_ns(Figure::Part(Part::Compute)));
            (after_ns / before_ns).ln()
        });
        let ratios: Vec<f64> = ratios.filter(|ratio| ratio.is_finite()).collect();
        Noise {
            step_ns: self.before.job.mean_ns(Figure::Step),
            // A ratio holds the deviations of both profiles.
            worker_deviation: robust_deviation(&ratios) / SQRT_2,
        }
    }

    fn step(&self, job: &Comparison) -> Change {
        let step = job.change("step", Figure::Step);
        // A lone step is a capture's first. It may be as far from a typical one as the other profile's first is.
        let first_off_ns = match [&self.before.steps, &self.after.steps] {
            [lone, other] | [other, lone] if lone.count() == 1 => other.first_step_off_ns(),
            _ => 0.0,
        };
        step.with_more_noise(first_off_ns)
    }

    fn evidence(&self) -> Evidence {
        let [before, after] = [&self.before.steps, &self.after.steps];
        let lacks_what_the_other_has = |one: &SortedSteps, other: &SortedSteps| {
            one.may_lack_typical() && other.typical.iter().any(|step| !step.saves_or_compiles)
        };
        if lacks_what_the_other_has(before, after) || lacks_what_the_other_has(after, before) {
            Evidence::NoTypicalStep
        } else if before.typical.len().min(after.typical.len()) < LEAST_STEPS {
            Evidence::FewSteps
        } else {
            Evidence::EnoughSteps
        }
    }

    fn hosts(&self, noise: Noise) -> Vec<WorkChange> {
        let mut hosts: Vec<_> =
            self.shared_hosts(noise).iter().map(|(pair, times)| times.work(pair.after, *pair)).collect();
        hosts.sort_by_key(|host| Reverse(host.own_work.importance()));
        hosts
    }

    fn ranks(&self, noise: Noise) -> Vec<RankChange> {
        let ranks = self.shared_ranks().map(|(rank, before, after)| {
            let times = Comparison { before: &before.times, after: &after.times, noise };
            let hosts = HostPair { before: before.host, after: after.host };
            RankChange { rank, host: after.host.into(), work: times.work(&format!("rank {rank}"), hosts) }
        });
        let mut ranks: Vec<RankChange> = ranks.collect();
        ranks.sort_by_key(|rank| Reverse(rank.work.own_work.importance()));
        ranks
    }

    fn ops(&self, job: &Comparison<'_, 'a>) -> Vec<OpChange> {
        let hosts = self.shared_hosts(job.noise);
        let names: BTreeSet<&'a str> = job.before.op_names().chain(job.after.op_names()).collect();
        let op_change = |name| {
            let on_hosts = hosts.iter().map(|(pair, times)| times.change(pair.after, Figure::Op(name)));
            OpChange { mean: job.change(name, Figure::Op(name)), host: on_hosts.max_by_key(Change::importance) }
        };
        let mut ops: Vec<OpChange> = names.into_iter().map(op_change).collect();
        ops.sort_by_key(|op| Reverse(op.importance()));
        ops
    }

    fn caveats(&self) -> Vec<Caveat> {
        let earlier = caveats_of(&self.before, self.host_pairs.iter().map(|pair| pair.before).collect())
            .map(AnswerCaveat::Before);
        let later =
            caveats_of(&self.after, self.host_pairs.iter().map(|pair| pair.after).collect()).map(AnswerCaveat::After);
        earlier.chain(later).map(Caveat::from).collect()
    }
}

fn caveats_of(side: &Side, paired_hosts: BTreeSet<&str>) -> impl Iterator<Item = Box<Caveat>> + use<> {
    let mut caveats = side.caveats.clone();
    let only_here = side.hosts.keys().filter(|&&name| !paired_hosts.contains(name));
    let hosts: Vec<String> = only_here.map(|&name| name.into()).collect();
    if !hosts.is_empty() {
        caveats.push(AnswerCaveat::HostsOnlyHere { hosts }.into());
    }
    caveats.into_iter().map(Box::new)
}

impl DiffAnswer {
    /// A `limit` of 0 keeps every op.
    pub(crate) fn new<'a>(before: &Selection<'a>, after: &Selection<'a>, limit: usize) -> Result<Self, QueryError> {
        let before = Side::read(before)?;
        let after = Side::read(after)?;
        let sides = Sides { host_pairs: host_pairs::find(&before, &after), before, after };
        let noise = sides.noise();
        let job = Comparison { before: &sides.before.job, after: &sides.after.job, noise };
        let step = sides.step(&job);
        let parts = job.parts();
        let set_aside = SetAside::of(&sides.before.steps, &sides.after.steps, noise.step_ns);
        let unusual_cost = set_aside.as_ref().map(|set_aside| &set_aside.per_step);
        let evidence = sides.evidence();
        let verdict = DiffVerdict::of(&step, unusual_cost, evidence);
        let causes = causes::compare(&sides.before.findings, &sides.after.findings);
        let cause = match verdict {
            DiffVerdict::Unchanged | DiffVerdict::Unknown => None,
            _ if step.significant => causes::of_typical(&causes, &step, &parts, set_aside.is_some()),
            _ => unusual_cost.and_then(|cost| causes::of_unusual(&causes, cost)),
        };
        let mut diff = Self {
            verdict,
            summary: String::new(),
            cause,
            step,
            parts,
            set_aside,
            causes,
            ops: sides.ops(&job),
            hosts: sides.hosts(noise),
            ranks: sides.ranks(noise),
            caveats: sides.caveats(),
        };
        diff.summary = summary::summary(&diff, evidence);
        if limit > 0 {
            diff.ops.truncate(limit);
        }
        Ok(diff)
    }
}
