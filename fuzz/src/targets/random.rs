//! Random numbers that depend on their seed alone.

/// SplitMix64.
pub(crate) struct Random(pub(crate) u64);

impl Random {
    pub(crate) fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ mixed >> 31) as usize % bound.max(1)
    }

    /// A number near `old`, or near a bound of some type or limit in some unit.
    pub(super) fn number(&mut self, old: i64) -> i64 {
        let bounds = [0, old, i64::MAX, i64::MIN, 1 << 62, 10i64.pow(15), 10i64.pow(18), 1 << self.below(63)];
        let bound = bounds[self.below(bounds.len())] / [1, 1, 1000][self.below(3)];
        bound.wrapping_add([0, 0, 1, -1, -1000, -1_000_000_000][self.below(6)])
    }
}
