//! `diff`: what changed in step time between two profiles, by part, op and host, and whether noise explains it.

use std::collections::BTreeMap;

use fleetprof_common::{Profile, phrase};
use foldhash::HashMap;
use serde_json::{Value, json};

use crate::{
    QueryError,
    job::{Class, Job, Parts},
    selection::{Filter, Selection},
    stats::{mean, variance},
    table,
    words::{self, time},
};

/// Runs differ by about this part of a step even where the steps of each agree.
const DRIFT: f64 = 0.02;
const LEAST_STEPS: usize = 3;

/// Mean times of some workers, by step.
#[derive(Default, Clone)]
struct Series(BTreeMap<i64, f64>);

/// The mean of a series, the variance of that mean, and the number of steps.
#[derive(Default, Clone, Copy)]
struct Estimate(f64, f64, usize);

/// The time of some workers' steps, as the mean over those workers.
#[derive(Default)]
struct Times<'a> {
    workers: Series,
    step: Series,
    parts: [Series; 5],
    ops: HashMap<&'a str, Series>,
}

impl Times<'_> {
    fn estimate(&self, series: Option<&Series>) -> Estimate {
        let of = |(step, workers): (&i64, &f64)| series.and_then(|it| it.0.get(step)).map_or(0.0, |ns| ns / workers);
        let values: Vec<f64> = self.workers.0.iter().map(of).collect();
        Estimate(mean(values.iter().copied()), variance(&values) / values.len().max(1) as f64, values.len())
    }
}

struct Side<'a> {
    all: Times<'a>,
    hosts: BTreeMap<&'a str, Times<'a>>,
    caveats: Vec<String>,
}

impl<'a> Side<'a> {
    fn read(profile: &'a Profile, filter: &Filter) -> Result<Self, QueryError> {
        let (selection, job) = (Selection::new(profile, filter)?, Job::read(profile, "diff")?);
        let mut side = Self {
            all: Times::default(),
            hosts: BTreeMap::new(),
            caveats: [selection.caveats, job.caveats()].concat(),
        };
        let workers =
            job.workers.iter().zip(&job.parts).filter(|(it, _)| selection.workers.binary_search(&it.worker).is_ok());
        for (activity, parts) in workers {
            let host = side.hosts.entry(&profile.host_of(activity.worker).name).or_default();
            // A first step lacks what came before its first span.
            let is_cut = activity.steps.len() > LEAST_STEPS
                && activity.steps[1].early_ns.is_some_and(|ns| ns > activity.steps[1].duration_ns / 50);
            for (step, parts) in activity.steps.iter().zip(parts).skip(usize::from(is_cut)) {
                let add = |series: &mut Series, ns: f64| *series.0.entry(step.number).or_default() += ns;
                for times in [&mut side.all, &mut *host] {
                    add(&mut times.workers, 1.0);
                    add(&mut times.step, step.duration_ns as f64);
                    times.parts.iter_mut().zip(parts.0).for_each(|(series, ns)| add(series, ns as f64));
                    for work in step.work.iter().filter(|work| work.key.class.is_op() && work.key.class != Class::Host)
                    {
                        add(times.ops.entry(job.ops[work.key.op as usize]).or_default(), work.ns);
                    }
                }
            }
        }
        if side.all.workers.0.is_empty() {
            return Err(QueryError::NotInProfile(
                "one of the profiles has no timed step, so there is nothing to compare".into(),
            ));
        }
        Ok(side)
    }
}

#[derive(Clone)]
struct Change {
    name: String,
    before: f64,
    after: f64,
    /// A change within this is no evidence. None with too few steps to tell.
    noise: Option<f64>,
}

impl Change {
    fn new(name: &str, before: Estimate, after: Estimate, step_ns: f64) -> Self {
        let steps = before.2.min(after.2);
        // Student's t at 99.5%, near enough.
        let t = 3.0 + 12.0 / (steps as f64).powf(1.5);
        let floor = (DRIFT * before.0.max(after.0)).max(DRIFT * step_ns / 4.0);
        let noise = (steps >= LEAST_STEPS).then(|| (t * (before.1 + after.1).sqrt()).max(floor));
        Self { name: name.into(), before: before.0, after: after.0, noise }
    }

    fn size(&self) -> f64 {
        (self.after - self.before).abs()
    }

    fn is_real(&self) -> bool {
        self.noise.is_some_and(|noise| self.size() > noise)
    }

    fn json(&self) -> Value {
        let [before, after] = [self.before, self.after].map(|ns| ns.round() as i64);
        json!({
            "name": self.name, "before_ns": before, "after_ns": after, "change_ns": after - before,
            "noise_ns": self.noise.map(|ns| ns.round() as i64), "significant": self.is_real(),
        })
    }

    fn signed(&self) -> String {
        format!("{}{}", if self.after < self.before { '-' } else { '+' }, time(self.size()))
    }

    fn row(&self, name: String) -> Vec<String> {
        let noise = self.noise.map_or("unknown".into(), |ns| format!("±{}", time(ns)));
        vec![
            name,
            time(self.before),
            time(self.after),
            self.signed(),
            noise,
            if self.is_real() { "changed" } else { "" }.into(),
        ]
    }
}

pub(crate) struct Diff {
    step: Change,
    parts: Vec<Change>,
    /// Each as a mean over all workers, and on the host where it changed most.
    ops: Vec<(Change, Option<Change>)>,
    /// Each host's own work, which is its step less transfer and wait, and its parts.
    hosts: Vec<(Change, Vec<Change>)>,
    pub(crate) caveats: Vec<String>,
}

impl Diff {
    /// A `limit` of 0 keeps every op.
    pub(crate) fn of(before: &Profile, after: &Profile, filter: &Filter, limit: usize) -> Result<Self, QueryError> {
        let (before, after) = (Side::read(before, filter)?, Side::read(after, filter)?);
        let step_ns = before.all.estimate(Some(&before.all.step)).0;
        let change = |name: &str, times: [&Times; 2], series: &dyn for<'t> Fn(&'t Times) -> Option<&'t Series>| {
            let [before, after] = times.map(|times| times.estimate(series(times)));
            Change::new(name, before, after, step_ns)
        };
        let parts = |times: [&Times; 2]| -> Vec<Change> {
            Parts::NAMES.iter().zip(0..).map(|(name, part)| change(name, times, &|it| Some(&it.parts[part]))).collect()
        };
        let all = [&before.all, &after.all];
        let shared: Vec<_> =
            before.hosts.iter().filter_map(|(name, times)| Some((*name, [times, after.hosts.get(name)?]))).collect();
        let by_size = |a: &Change, b: &Change| a.is_real().cmp(&b.is_real()).then(a.size().total_cmp(&b.size()));

        let names: std::collections::BTreeSet<&str> = all.iter().flat_map(|times| times.ops.keys().copied()).collect();
        let op = |name: &str| {
            let on_hosts = shared.iter().map(|&(host, times)| change(host, times, &|it| it.ops.get(name)));
            (change(name, all, &|it| it.ops.get(name)), on_hosts.max_by(by_size))
        };
        let mut ops: Vec<_> = names.into_iter().map(op).collect();
        let largest =
            |op: &'_ (Change, Option<Change>)| op.1.iter().chain([&op.0]).max_by(|a, b| by_size(a, b)).cloned();
        ops.sort_by_cached_key(|op| largest(op).map(|it| std::cmp::Reverse((it.is_real(), it.size() as i64))));
        ops.truncate(if limit == 0 { usize::MAX } else { limit });

        let host = |&(name, times): &(&str, [&Times; 2])| {
            let [before, after] = times.map(|times| {
                let mut own = Series::default();
                [0, 1, 4]
                    .iter()
                    .flat_map(|&part| &times.parts[part].0)
                    .for_each(|(step, ns)| *own.0.entry(*step).or_default() += ns);
                times.estimate(Some(&own))
            });
            (Change::new(name, before, after, step_ns), parts(times))
        };
        let mut hosts: Vec<_> = shared.iter().map(host).collect();
        hosts.sort_by(|a, b| by_size(&b.0, &a.0));

        let mut caveats = Vec::new();
        for (label, side, other) in [("Before", &before, &after), ("After", &after, &before)] {
            caveats.extend(side.caveats.iter().map(|caveat| format!("{label}: {caveat}")));
            let own: Vec<_> = side.hosts.keys().filter(|name| !other.hosts.contains_key(*name)).collect();
            caveats.extend((!own.is_empty()).then(|| {
                format!("{label}: {} is only in this profile, and counts only in the means.", phrase::list(own, 5))
            }));
        }
        Ok(Self { step: change("step", all, &|it| Some(&it.step)), parts: parts(all), ops, hosts, caveats })
    }

    fn verdict(&self) -> &'static str {
        match self.step.noise {
            None => "unknown",
            Some(_) if !self.step.is_real() => "unchanged",
            Some(_) if self.step.after > self.step.before => "slower",
            Some(_) => "faster",
        }
    }

    fn summary(&self) -> String {
        let step = &self.step;
        let went = format!("A step went from {} to {} ({})", time(step.before), time(step.after), step.signed());
        let mut text = match step.noise {
            None => {
                return format!("{went}, but it takes {LEAST_STEPS} steps in each profile to tell that from noise.");
            }
            Some(noise) if !step.is_real() => return format!("{went}, which is within the noise of ±{}.", time(noise)),
            Some(_) => format!("{went}, {} {}.", words::percent(step.size(), step.before), self.verdict()),
        };
        let explains = |it: &&Change| {
            it.is_real() && (it.after > it.before) == (step.after > step.before) && it.size() > 0.2 * step.size()
        };
        let largest =
            |changes: &[Change]| changes.iter().filter(explains).max_by(|a, b| a.size().total_cmp(&b.size())).cloned();
        let hosts: Vec<_> = self.hosts.iter().filter(|(host, _)| explains(&host)).collect();
        if let Some((host, parts)) = hosts.first().filter(|_| hosts.len() < self.hosts.len()) {
            let part = largest(&[0, 1, 4].map(|part| parts[part].clone()))
                .map_or(String::new(), |it| format!(", most in {}", it.name));
            text += &format!(" The own work of {} changed most, by {} a worker{part}.", host.name, host.signed());
        } else if let Some(part) = largest(&self.parts) {
            text += &format!(" The largest change is in {}, {}.", part.name, part.signed());
        }
        if let Some((op, host)) =
            self.ops.iter().find(|(op, host)| explains(&op) || host.iter().any(|it| explains(&it)))
        {
            let host = host.as_ref().filter(|host| host.size() > 1.5 * op.size());
            let by = host.map_or(op.signed(), |host| format!("{} on {}", host.signed(), host.name));
            text += &format!(" The op that changed most is {}, by {by}.", words::short(&op.name, 80));
        }
        text
    }

    pub(crate) fn json(&self) -> Value {
        let with = |change: &Change, key: &str, more: Value| {
            let mut row = change.json();
            row[key] = more;
            row
        };
        let all = |changes: &[Change]| changes.iter().map(Change::json).collect::<Value>();
        let ops = self.ops.iter().map(|(op, host)| with(op, "host", host.as_ref().map(Change::json).into()));
        let hosts = self.hosts.iter().map(|(host, parts)| with(host, "parts", all(parts)));
        json!({
            "verdict": self.verdict(), "summary": self.summary(), "step": self.step.json(), "parts": all(&self.parts),
            "ops": ops.collect::<Value>(), "hosts": hosts.collect::<Value>(),
        })
    }

    pub(crate) fn text(&self) -> String {
        let table =
            |title, rows: Vec<Vec<String>>| table::render(&[title, "BEFORE", "AFTER", "CHANGE", "NOISE", ""], rows);
        let plain = |change: &Change| change.row(change.name.clone());
        let ops = self.ops.iter().map(|(op, host)| {
            match host.as_ref().filter(|host| host.is_real() && host.size() > 1.5 * op.size()) {
                Some(host) => host.row(format!("{} on {}", words::short(&op.name, 50), host.name)),
                None => op.row(words::short(&op.name, 60)),
            }
        });
        let tables = [
            table("A WORKER'S STEP", [&self.step].into_iter().chain(&self.parts).map(plain).collect()),
            table("OWN WORK ON", self.hosts.iter().take(20).map(|host| plain(&host.0)).collect()),
            table("OP", ops.collect()),
        ];
        format!("{}\n\n{}", phrase::printable(&self.summary()), tables.join("\n"))
    }
}
