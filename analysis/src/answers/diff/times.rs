//! The times of some timelines, by figure and step.

use std::collections::BTreeMap;

use fleetprof_common::stats;
use foldhash::HashMap;

use super::noise::Estimate;
use crate::model::{Activity, Part, TimedStep, Timeline};

/// Something that takes time in every step.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Figure<'a> {
    Step,
    Part(Part),
    /// The step less transfer and wait.
    OwnWork,
    Op(&'a str),
}

#[derive(Default)]
pub(super) struct Times<'a> {
    /// By step number: how many timelines have the step.
    timelines: BTreeMap<i64, u32>,
    /// Summed over those timelines.
    sums_ns: HashMap<Figure<'a>, BTreeMap<i64, f64>>,
    computes_on_a_cpu: bool,
}

impl<'a> Times<'a> {
    fn add(&mut self, figure: Figure<'a>, step: &TimedStep, ns: f64) {
        *self.sums_ns.entry(figure).or_default().entry(step.number).or_default() += ns;
    }

    /// Leaves out its ops.
    pub(super) fn add_step(&mut self, timeline: &Timeline, step: &TimedStep) {
        self.computes_on_a_cpu |= timeline.device.is_none();
        *self.timelines.entry(step.number).or_default() += 1;
        self.add(Figure::Step, step, step.duration_ns as f64);
        self.add(Figure::OwnWork, step, step.parts.own_ns() as f64);
        for part in Part::ALL {
            self.add(Figure::Part(part), step, step.parts[part] as f64);
        }
    }

    /// The ops of a CPU that feeds a device are left out. The device's work hides most of their time, so a change in
    /// them need not be one in the step.
    pub(super) fn add_ops(&mut self, step: &TimedStep, op_names: &[&'a str]) {
        for work in step.work.iter().filter(|work| matches!(work.key.activity, Activity::Compute | Activity::Copy)) {
            self.add(Figure::Op(op_names[work.key.op]), step, work.ns);
        }
    }

    pub(super) fn op_names(&self) -> impl Iterator<Item = &'a str> {
        self.sums_ns.keys().filter_map(|figure| if let Figure::Op(name) = figure { Some(*name) } else { None })
    }

    /// For the mean timeline. A figure that is absent from a step takes no time there.
    fn by_step_ns(&self, figure: Figure<'a>) -> Vec<f64> {
        let sums_ns = self.sums_ns.get(&figure);
        let in_step = |(step, &timelines): (&i64, &u32)| {
            sums_ns.and_then(|sums| sums.get(step)).map_or(0.0, |ns| ns / f64::from(timelines))
        };
        self.timelines.iter().map(in_step).collect()
    }

    pub(super) fn mean_ns(&self, figure: Figure<'a>) -> f64 {
        stats::mean(self.by_step_ns(figure))
    }

    pub(super) fn estimate(&self, figure: Figure<'a>) -> Estimate {
        let values = self.by_step_ns(figure);
        let mean_ns = stats::mean(values.iter().copied());
        let on_device_ns = match figure {
            _ if self.computes_on_a_cpu => 0.0,
            Figure::Op(_) | Figure::Part(Part::Compute) => mean_ns,
            Figure::OwnWork => self.mean_ns(Figure::Part(Part::Compute)),
            // A wait is the other workers' work, and as steady as that is.
            Figure::Step => {
                let without_wait_ns = (mean_ns - self.mean_ns(Figure::Part(Part::Wait))).max(1.0);
                mean_ns * self.mean_ns(Figure::Part(Part::Compute)) / without_wait_ns
            }
            Figure::Part(_) => 0.0,
        };
        Estimate { mean_ns, on_device_ns, variance: stats::variance(&values), steps: values.len() }
    }
}
