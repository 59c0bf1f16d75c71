//! Parquet files in general, whatever table they hold.

pub(crate) mod cell;
mod footer;
mod guard;
pub(crate) mod reader;
pub(crate) mod row;
pub(crate) mod writer;
