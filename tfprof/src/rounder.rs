//! Nanoseconds into tfprof's whole microseconds.

use fleetprof_common::{Counts, Span, StepId};

pub(crate) const NS_PER_MICRO: i64 = 1000;

/// Turns one worker's self times into whole microseconds. Rounding each span down would lose all ops shorter than a
/// microsecond, so what is left over is carried to the node's next span in the same step.
pub(crate) struct Rounder {
    /// By node.
    remainders: Vec<Remainder>,
}

#[derive(Clone, Copy, Default)]
struct Remainder {
    step: StepId,
    cpu_ns: i64,
    accelerator_ns: i64,
}

impl Rounder {
    pub(crate) fn new(nodes: usize) -> Self {
        Self { remainders: vec![Remainder::default(); nodes] }
    }

    #[inline]
    pub(crate) fn micros(&mut self, span: &Span) -> i64 {
        let remainder = &mut self.remainders[span.node];
        if remainder.step != span.step {
            *remainder = Remainder { step: span.step, ..Remainder::default() };
        }
        let carried_ns =
            if span.counts == Counts::Accelerator { &mut remainder.accelerator_ns } else { &mut remainder.cpu_ns };
        let total_ns = span.self_ns.saturating_add(*carried_ns);
        *carried_ns = total_ns % NS_PER_MICRO;
        total_ns / NS_PER_MICRO
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_spans_add_up_within_a_step_and_a_kind_of_time() {
        let mut rounder = Rounder::new(1);
        let spans = [(1, Counts::Cpu), (1, Counts::Accelerator), (1, Counts::Cpu), (2, Counts::Accelerator)];
        let micros = spans.map(|(step, counts)| {
            rounder.micros(&Span { step: StepId(step), counts, self_ns: 600, ..Span::default() })
        });
        assert_eq!(micros, [0, 0, 1, 0]);
    }
}
