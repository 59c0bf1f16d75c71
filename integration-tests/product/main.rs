//! The product as its users meet it: real processes, files and sockets, and nothing else installed.

mod counters;
mod damaged;
mod faults;
mod live;
mod offline;
mod stored_format;
#[path = "../support/mod.rs"]
mod support;
mod traces;
mod usage;
