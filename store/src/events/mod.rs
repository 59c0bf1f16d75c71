//! Spans as tables: the narrow `events`, and side tables for what only some events have. Each file is one worker's.

pub(crate) mod columns;
pub(crate) mod form;
pub(crate) mod scan;
mod side;
pub(crate) mod steps;
pub(crate) mod writer;
