//! The work of a step: the time of each op and activity, in the order in which its lanes did them.

use std::{ops::Range, sync::Arc};

use fleetprof_common::OpId;
use foldhash::HashMap;

use super::activity::{Activity, ByActivity};

/// A kind of work. `op` is the default for an activity that is no op.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct WorkKey {
    pub(crate) activity: Activity,
    pub(crate) op: OpId,
}

/// The time of one key between two marks.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Work {
    pub(crate) key: WorkKey,
    pub(crate) ns: f64,
    /// Its share of the key's time in the step.
    pub(crate) share_of_time: f32,
    /// Its share of the key's runs in the step. Untraced time has no runs, and this is then `share_of_time`.
    pub(crate) share_of_runs: f32,
}

/// [`Work`] without its time.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Entry {
    key: WorkKey,
    share_of_time: f32,
    share_of_runs: f32,
}

/// This is most of a large job's memory, so it is kept small.
#[derive(Debug, Default)]
pub(crate) struct StepWork {
    /// Steps that run the same ops in the same order share these.
    entries: Arc<[Entry]>,
    /// By entry, in units of `unit_ns`.
    times: Box<[u32]>,
    /// It is 1 unless an entry takes over four seconds.
    unit_ns: f64,
    totals_ns: ByActivity<f64>,
}

impl StepWork {
    #[inline]
    pub(crate) fn iter(&self) -> impl Iterator<Item = Work> + Clone {
        self.between(0..self.times.len() as u32)
    }

    #[inline]
    pub(super) fn between(&self, entries: Range<u32>) -> impl Iterator<Item = Work> + Clone {
        let places = entries.start as usize..entries.end as usize;
        self.entries[places.clone()].iter().zip(&self.times[places]).map(|(entry, &time)| Work {
            key: entry.key,
            ns: f64::from(time) * self.unit_ns,
            share_of_time: entry.share_of_time,
            share_of_runs: entry.share_of_runs,
        })
    }

    pub(crate) fn totals_ns(&self) -> &ByActivity<f64> {
        &self.totals_ns
    }

    /// Takes time out of an entry that is no op.
    pub(super) fn shorten(&mut self, entry: u32, ns: i64) {
        let place = entry as usize;
        let units = ((ns as f64 / self.unit_ns).round() as u32).min(self.times[place]);
        self.times[place] -= units;
        let key = self.entries[place].key;
        self.totals_ns[key.activity] -= f64::from(units) * self.unit_ns;
        let total_ns = self.totals_ns[key.activity];
        for (entry, &time) in Arc::make_mut(&mut self.entries).iter_mut().zip(&self.times) {
            if entry.key == key {
                entry.share_of_time = share_of_time(f64::from(time) * self.unit_ns, total_ns);
                entry.share_of_runs = entry.share_of_time;
            }
        }
    }
}

fn share_of_time(ns: f64, total_ns: f64) -> f32 {
    (ns / total_ns.max(1.0)) as f32
}

/// An entry of the step at hand.
struct Draft {
    /// A place in [`WorkBuilder::keys`].
    key: u32,
    runs: f32,
    ns: i64,
}

/// What one key has come to in the step at hand.
struct KeyTotal {
    key: WorkKey,
    latest_entry: Option<u32>,
    runs: f32,
    ns: i64,
}

impl KeyTotal {
    fn new(key: WorkKey) -> Self {
        Self { key, latest_entry: None, runs: 0.0, ns: 0 }
    }
}

/// Makes the work of one timeline, step after step.
#[derive(Default)]
pub(super) struct WorkBuilder {
    /// Both last from step to step, since the same keys come again.
    places: HashMap<WorkKey, u32>,
    keys: Vec<KeyTotal>,
    drafts: Vec<Draft>,
    /// Earlier entries are no longer added to.
    first_open: u32,
    last_entries: Arc<[Entry]>,
}

impl WorkBuilder {
    /// Makes all further work go to new entries. Returns how many there are so far.
    pub(super) fn cut(&mut self) -> u32 {
        self.first_open = self.drafts.len() as u32;
        self.first_open
    }

    /// Returns the entry that it went to.
    #[inline]
    pub(super) fn add(&mut self, key: WorkKey, ns: i64, runs: f32) -> u32 {
        let place = *self.places.entry(key).or_insert_with(|| {
            self.keys.push(KeyTotal::new(key));
            self.keys.len() as u32 - 1
        });
        let total = &mut self.keys[place as usize];
        total.ns = total.ns.saturating_add(ns);
        total.runs += runs;
        if let Some(entry) = total.latest_entry.filter(|&entry| entry >= self.first_open) {
            let draft = &mut self.drafts[entry as usize];
            draft.ns = draft.ns.saturating_add(ns);
            draft.runs += runs;
            return entry;
        }
        self.drafts.push(Draft { key: place, runs, ns });
        *total.latest_entry.insert(self.drafts.len() as u32 - 1)
    }

    /// It must be called once all lanes of a step are added.
    pub(super) fn finish_step(&mut self) -> StepWork {
        let entries = self.drafts.iter().map(|draft| {
            let total = &self.keys[draft.key as usize];
            let share_of_time = share_of_time(draft.ns as f64, total.ns as f64);
            let share_of_runs = if total.key.activity.is_op() { draft.runs / total.runs } else { share_of_time };
            Entry { key: total.key, share_of_time, share_of_runs }
        });
        if !entries.clone().eq(self.last_entries.iter().copied()) {
            self.last_entries = entries.collect();
        }

        let longest_ns = self.drafts.iter().map(|draft| draft.ns).max().unwrap_or(0);
        let unit_ns = longest_ns / i64::from(u32::MAX) + 1;
        let mut totals = ByActivity::<u64>::default();
        let times = self.drafts.drain(..).map(|draft| {
            let total = &mut self.keys[draft.key as usize];
            *total = KeyTotal::new(total.key);
            let time = if unit_ns == 1 { draft.ns } else { draft.ns.saturating_add(unit_ns / 2) / unit_ns } as u32;
            totals[total.key.activity] += u64::from(time);
            time
        });
        let times = times.collect();
        self.first_open = 0;
        let unit_ns = unit_ns as f64;
        let totals_ns = ByActivity::from_fn(|activity| totals[activity] as f64 * unit_ns);
        StepWork { entries: self.last_entries.clone(), times, unit_ns, totals_ns }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OP: WorkKey = WorkKey { activity: Activity::Compute, op: OpId(1) };
    const GAP: WorkKey = WorkKey { activity: Activity::BetweenOps, op: OpId(0) };

    /// An op and a gap on either side of a mark.
    fn step(builder: &mut WorkBuilder, scale: i64) -> StepWork {
        for (key, ns) in [(OP, 10), (GAP, 20), (OP, 20)] {
            builder.add(key, ns * scale, 1.0);
        }
        builder.cut();
        builder.add(OP, 90 * scale, 2.0);
        builder.add(GAP, 60 * scale, 1.0);
        builder.finish_step()
    }

    fn figures(work: &StepWork) -> Vec<(f64, f32, f32)> {
        work.iter().map(|work| (work.ns, work.share_of_time, work.share_of_runs)).collect()
    }

    #[test]
    fn steps_that_share_their_entries_keep_their_own_times() {
        let mut builder = WorkBuilder::default();
        let first = step(&mut builder, 1);
        let mut second = step(&mut builder, 2);
        assert!(Arc::ptr_eq(&first.entries, &second.entries));
        second.shorten(3, 80);
        assert_eq!(figures(&first), [(30.0, 0.25, 0.5), (20.0, 0.25, 0.25), (90.0, 0.75, 0.5), (60.0, 0.75, 0.75)]);
        assert_eq!(figures(&second), [(60.0, 0.25, 0.5), (40.0, 0.5, 0.5), (180.0, 0.75, 0.5), (40.0, 0.5, 0.5)]);
        assert_eq!(second.totals_ns()[Activity::BetweenOps], 80.0);
    }

    #[test]
    fn a_step_of_hours_keeps_its_times_to_a_microsecond() {
        let minute_ns = 60_000_000_000;
        let work = step(&mut WorkBuilder::default(), minute_ns);
        for (work, minutes) in work.iter().zip([30, 20, 90, 60]) {
            assert!((work.ns - (minutes * minute_ns) as f64).abs() < 1000.0, "{work:?}");
        }
    }
}
