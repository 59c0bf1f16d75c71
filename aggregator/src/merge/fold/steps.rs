//! A worker's steps, and what their spans say of them.

use fleetprof_common::{Counts, HostTime, Span, Step, StepId};
use fleetprof_proto::v1::{StepNumber, StepUsage};
use foldhash::HashMap;

use super::tables::LaneFacts;

pub(super) struct Steps {
    ids: HashMap<StepNumber, StepId>,
    steps: Vec<Step>,
    /// By step id.
    seen: Vec<Seen>,
}

/// What the spans of one step have shown so far.
#[derive(Clone, Copy, Default)]
pub(super) struct Seen {
    has_gpu_ops: bool,
    has_kernels: bool,
    own: Extent,
    /// Spans of other tasks carry other clocks, so they time a step only if it has none of its own.
    remote: Extent,
}

#[derive(Clone, Copy)]
struct Extent {
    first_start: HostTime,
    last_end: HostTime,
}

impl Default for Extent {
    fn default() -> Self {
        Self { first_start: HostTime::MAX, last_end: HostTime::UNKNOWN }
    }
}

impl Seen {
    #[inline]
    pub(super) fn add(&mut self, span: &Span, lane: LaneFacts) {
        if lane.is_on_gpu && span.counts != Counts::Nothing {
            self.has_gpu_ops = true;
            self.has_kernels |= span.counts == Counts::Accelerator;
        }
        if span.start.is_known() {
            let extent = if lane.is_remote { &mut self.remote } else { &mut self.own };
            extent.first_start = extent.first_start.min(span.start);
            extent.last_end = extent.last_end.max(span.end());
        }
    }
}

impl Default for Steps {
    fn default() -> Self {
        Self { ids: HashMap::default(), steps: Vec::new(), seen: vec![Seen::default()] }
    }
}

impl Steps {
    pub(super) fn id_of(&mut self, step: Option<StepNumber>) -> StepId {
        let Some(step @ StepNumber { number, from_job }) = step else { return StepId::NONE };
        *self.ids.entry(step).or_insert_with(|| {
            self.steps.push(Step { number, local_number: number, from_job, ..Step::default() });
            self.seen.push(Seen::default());
            StepId::of_step(self.steps.len() - 1)
        })
    }

    /// That of a step which the worker has not sent is left out.
    pub(super) fn add_usage(&mut self, usage: StepUsage) {
        if let Some(place) = usage.step.and_then(|step| self.ids.get(&step)?.step()) {
            self.steps[place].usage = usage.into();
        }
    }

    pub(super) fn seen(&self, id: StepId) -> Seen {
        self.seen[id]
    }

    pub(super) fn update(&mut self, id: StepId, seen: Seen, new_events: usize) {
        self.seen[id] = seen;
        let Some(place) = id.step() else { return };
        let step = &mut self.steps[place];
        step.events += new_events as u64;
        if let Some(extent) = [seen.own, seen.remote].into_iter().find(|extent| extent.last_end.is_known()) {
            step.start = extent.first_start;
            step.end = extent.last_end;
        }
    }

    /// Whether some step ran ops on a GPU and has no kernel times.
    pub(super) fn lack_kernel_times(&self) -> bool {
        self.ids.values().map(|&id| self.seen[id]).any(|seen| seen.has_gpu_ops && !seen.has_kernels)
    }

    pub(super) fn finish(self) -> Vec<Step> {
        self.steps
    }
}
