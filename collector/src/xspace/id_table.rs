//! A table of a plane, which is looked into once or more for every event.

use foldhash::HashMap;

/// Tracers count their ids up from 0 or 1, but any number is allowed.
pub(super) struct IdTable<T> {
    /// By id.
    low: Vec<Option<T>>,
    high: HashMap<i64, T>,
}

impl<T> IdTable<T> {
    /// Each id has an entry or None. Of an id that comes twice, the last entry holds.
    pub(super) fn new(entries: impl ExactSizeIterator<Item = (i64, Option<T>)>) -> Self {
        let low = std::iter::repeat_with(|| None).take(entries.len() + 1).collect();
        let mut table = Self { low, high: HashMap::default() };
        for (id, entry) in entries {
            match table.low.get_mut(id as usize) {
                Some(slot) => *slot = entry,
                None => table.high.extend(entry.map(|entry| (id, entry))),
            }
        }
        table
    }

    #[inline]
    pub(super) fn get(&self, id: i64) -> Option<&T> {
        self.low.get(id as usize).map_or_else(|| self.high.get(&id), Option::as_ref)
    }
}
