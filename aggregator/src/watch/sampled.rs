//! What is known of a worker's sampled steps: its device's waits, and how far it was ahead of the last rank.

use std::collections::VecDeque;

use fleetprof_common::{CommonTime, HostTime, limits::MAX_INSTANT_NS};
use fleetprof_proto::v1::StepSample;

/// As many as the history has summaries.
const KEPT: usize = 512;
/// A sample stands for the steps after it until the next comes. It is too old after this many strides, and as many
/// steps more as a device may lag behind its host.
const MOST_STRIDES: i64 = 4;
const MOST_LAG_STEPS: i64 = 8;

/// The same call on all ranks, within one step.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Collective {
    group: u32,
    calls: u64,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Arrival {
    pub(super) collective: Collective,
    pub(super) time: CommonTime,
    /// Its device still had earlier work to do, so its host's being late held nobody up.
    pub(super) is_hidden: bool,
}

pub(super) struct StepArrivals {
    pub(super) step: i64,
    pub(super) arrivals: Vec<Arrival>,
}

#[derive(Debug, Clone, Copy)]
struct Value {
    step: i64,
    ns: f32,
}

/// A length of time for some steps, in their order.
#[derive(Default)]
struct Series(VecDeque<Value>);

impl Series {
    fn push(&mut self, step: i64, ns: i64) {
        if self.0.len() == KEPT {
            self.0.pop_front();
        }
        self.0.push_back(Value { step, ns: ns.max(0) as f32 });
    }

    fn at(&self, step: i64, oldest_steps: i64) -> Option<f32> {
        let latest = self.0.get(self.0.partition_point(|value| value.step <= step).checked_sub(1)?)?;
        (step.saturating_sub(latest.step) <= oldest_steps).then_some(latest.ns)
    }
}

#[derive(Default)]
pub(super) struct Sampled {
    /// Those that have yet to be compared with the other ranks'.
    pub(super) pending: VecDeque<StepArrivals>,
    pub(super) last_step: Option<i64>,
    pub(super) stride: u32,
    pub(super) has_device: bool,
    device_waits: Series,
    leads: Series,
}

impl Sampled {
    pub(super) fn add(&mut self, sample: StepSample, offset_ns: i64) {
        // The job counts its steps anew.
        if self.last_step >= Some(sample.step) {
            *self = Self::default();
        }
        self.last_step = Some(sample.step);
        self.stride = sample.stride;
        self.has_device |= sample.arrivals.iter().any(|arrival| arrival.is_device_busy.is_some());
        if let Some(wait_ns) = sample.device_wait_ns {
            self.device_waits.push(sample.step, wait_ns);
        }
        let arrivals = sample.arrivals.iter().map(|arrival| Arrival {
            collective: Collective { group: arrival.group, calls: arrival.calls },
            time: HostTime::from_unix_ns(arrival.time_ns.clamp(0, MAX_INSTANT_NS)).aligned(offset_ns),
            is_hidden: arrival.is_device_busy == Some(true),
        });
        if self.pending.len() == KEPT {
            self.pending.pop_front();
        }
        self.pending.push_back(StepArrivals { step: sample.step, arrivals: arrivals.collect() });
    }

    pub(super) fn add_lead(&mut self, step: i64, lead_ns: i64) {
        self.leads.push(step, lead_ns);
    }

    pub(super) fn device_wait_ns(&self, step: i64) -> Option<f32> {
        self.device_waits.at(step, self.oldest_steps())
    }

    /// How long it had to wait at least, for the rank of its role that held the others up most.
    pub(super) fn lead_ns(&self, step: i64) -> Option<f32> {
        self.leads.at(step, self.oldest_steps())
    }

    fn oldest_steps(&self) -> i64 {
        MOST_STRIDES * i64::from(self.stride) + MOST_LAG_STEPS
    }
}
