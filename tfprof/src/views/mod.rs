//! The four views. Each arranges the measured nodes as rows, and applies the options that choose and order them.

pub(crate) mod code;
pub(crate) mod graph;
pub(crate) mod op;
pub(crate) mod row;
pub(crate) mod scope;
pub(crate) mod tree;
