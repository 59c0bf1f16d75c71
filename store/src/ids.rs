//! Ids that hold across a session.
//!
//! In memory an id counts within one worker. In the tables it also has the worker's key in its upper half, so that one
//! column is enough for a join, and a worker can be written before anything is known of the others.

/// The ids of one worker's rows.
#[derive(Debug, Clone, Copy)]
pub(crate) struct SessionIds {
    table_key: u32,
}

impl SessionIds {
    pub(crate) fn of_worker(table_key: u32) -> Self {
        Self { table_key }
    }

    /// The value of the `worker` column.
    pub(crate) fn worker(self) -> i64 {
        self.table_key.into()
    }

    /// What is added to each id of the worker's own.
    pub(crate) fn base(self) -> i64 {
        self.worker() << u32::BITS
    }

    pub(crate) fn stored(self, own: usize) -> i64 {
        self.base().wrapping_add(own as i64)
    }

    /// Own id 0 stands for "none" among strings, steps, lanes and groups, and is stored as null.
    pub(crate) fn stored_or_null(self, own: usize) -> Option<i64> {
        (own != 0).then(|| self.stored(own))
    }

    /// An id of another worker gives a number that is past the end of every table.
    pub(crate) fn own(self, stored: i64) -> usize {
        stored.wrapping_sub(self.base()) as usize
    }
}
