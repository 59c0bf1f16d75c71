//! The small tables of a session folder, which an opened profile holds in memory.

pub(crate) mod read;
pub(crate) mod rows;
pub(crate) mod write;
