//! What a merge reads from: files and a session's journal look alike here.

use crate::Record;

/// Takes one worker's records, in order.
pub type Sink<'a> = &'a mut dyn FnMut(Record);

/// One worker's records, not yet read.
pub struct Feed {
    pub host: String,
    /// Unique on its host. Empty for the host's own counters.
    pub worker: String,
    /// What cannot be read goes into a record's `losses`, so reading itself never fails.
    pub read: Box<dyn FnOnce(Sink) + Send>,
}
