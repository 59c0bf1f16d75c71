//! Which of one thread's nested ranges is the innermost at an instant.

use std::cmp::Reverse;

use crate::{HostTime, TimeRange};

/// Each instant at which the innermost range changes, rising, with the value that holds from then on.
#[derive(Debug, Clone)]
pub struct Innermost<T>(Vec<(HostTime, Option<T>)>);

impl<T: Copy> Innermost<T> {
    /// The ranges may come in any order. Of two that overlap, the one that began later counts as the inner one.
    pub fn of(mut ranges: Vec<(TimeRange, T)>) -> Self {
        ranges.sort_by_key(|(range, _)| (range.start, Reverse(range.end)));
        let mut innermost = Self(Vec::new());
        let mut open = Vec::new();
        for (range, value) in ranges {
            innermost.close(&mut open, range.start);
            innermost.0.push((range.start, Some(value)));
            open.push((range, value));
        }
        innermost.close(&mut open, HostTime::MAX);
        innermost
    }

    fn close(&mut self, open: &mut Vec<(TimeRange, T)>, until: HostTime) {
        while let Some((ended, _)) = open.pop_if(|(range, _)| range.end <= until) {
            // Clocks round, so an outer range may end a little before its inner one.
            while open.pop_if(|(outer, _)| outer.end <= ended.end).is_some() {}
            self.0.push((ended.end, open.last().map(|&(_, value)| value)));
        }
    }

    #[inline]
    pub fn at(&self, instant: HostTime) -> Option<T> {
        let changes_so_far = self.0.partition_point(|&(since, _)| since <= instant);
        self.0[..changes_so_far].last()?.1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_range_that_began_last_holds_until_it_ends() {
        let time = HostTime::from_unix_ns;
        let ranges = [(2, 4, 'b'), (1, 6, 'a'), (5, 7, 'c'), (4, 4, 'x'), (8, 9, 'd')];
        let innermost = Innermost::of(
            ranges.map(|(start, end, name)| (TimeRange { start: time(start), end: time(end) }, name)).into(),
        );
        let names: String = (0..10).map(|instant| innermost.at(time(instant)).unwrap_or('-')).collect();
        assert_eq!(names, "-abbacc-d-");
    }
}
