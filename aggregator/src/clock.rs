//! A host's clock offset, from ping exchanges.

use std::collections::VecDeque;

/// Pings come once a second. Older samples would let drift in.
const SAMPLES: usize = 32;

#[derive(Debug, Clone, Copy, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Offset {
    /// The host's clock less ours.
    pub(crate) ns: i64,
    /// The true offset is within this much of `ns`, however unequal the two directions' delays.
    pub(crate) error_ns: i64,
}

#[derive(Debug, Default)]
pub(crate) struct Clock(VecDeque<Offset>);

impl Clock {
    /// `sent` and `received` are by our clock, and `theirs` is the host's reading in between.
    pub(crate) fn add(&mut self, sent: i64, theirs: i64, received: i64) {
        let Some(error_ns) = received.checked_sub(sent).filter(|trip| *trip >= 0).map(|trip| trip / 2 + 1) else {
            return;
        };
        let new = Offset { ns: theirs.saturating_sub(sent + error_ns), error_ns };
        // Samples that cannot both be true mean that a clock was set between them.
        self.0.retain(|old| old.ns.abs_diff(new.ns) <= old.error_ns as u64 + new.error_ns as u64);
        if self.0.len() == SAMPLES {
            self.0.pop_front();
        }
        self.0.push_back(new);
    }

    /// From the quickest exchange. A clock that cannot be told from ours is taken to be ours, so that times which
    /// already agree are not moved by the noise of a ping.
    pub(crate) fn offset(&self) -> Offset {
        let best = self.0.iter().copied().min_by_key(|sample| sample.error_ns).unwrap_or_default();
        if best.ns.unsigned_abs() <= best.error_ns as u64 {
            Offset { ns: 0, error_ns: best.error_ns + best.ns.abs() }
        } else {
            best
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quickest_exchange_wins_until_the_clock_is_set() {
        let mut clock = Clock::default();
        clock.add(1000, 6900, 2000);
        clock.add(3000, 8010, 3020);
        clock.add(4000, 9100, 4800);
        assert_eq!(clock.offset(), Offset { ns: 4999, error_ns: 11 });
        clock.add(5000, 5100, 5200);
        assert_eq!(clock.offset(), Offset { ns: 0, error_ns: 102 });
    }
}
