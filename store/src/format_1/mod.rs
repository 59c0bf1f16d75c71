//! Reads a session of stored format 1 as today's model. The folder itself is never changed.
//!
//! Format 1 had caveats as sentences, ids that count within a worker, and one wide table of events. It had no lanes,
//! devices or groups: each event named its placement, thread and group, and left much of its meaning to its name.

pub(crate) mod events;
pub(crate) mod summary;
pub(crate) mod tables;
mod variants;
