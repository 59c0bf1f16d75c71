//! Nanoseconds into tfprof's whole microseconds.

use fleetprof_common::{Counts, Span};

/// Turns one worker's self times into tfprof's whole microseconds. Rounding each alone would lose ops shorter than
/// that, so the remainder is carried along each node's step.
pub struct Rounder(Vec<(u32, [i64; 2])>);

impl Rounder {
    pub fn new(nodes: usize) -> Self {
        Self(vec![(0, [0; 2]); nodes])
    }

    #[inline]
    pub fn micros(&mut self, span: &Span) -> i64 {
        let (step_id, remainders) = &mut self.0[span.node as usize];
        if *step_id != span.step_id {
            (*step_id, *remainders) = (span.step_id, [0; 2]);
        }
        let remainder = &mut remainders[usize::from(span.counts == Counts::Accelerator)];
        let nanos = span.self_ns.saturating_add(*remainder);
        *remainder = nanos % 1000;
        nanos / 1000
    }
}
