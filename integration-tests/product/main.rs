//! The product as its users meet it: real processes, files and sockets, and nothing else installed.

mod access;
mod advisor;
mod counters;
mod damaged;
mod diagnosis;
mod faults;
mod hook_socket;
mod http;
mod kineto;
mod limits;
mod live;
mod offline;
mod parsers;
mod peer_limits;
mod recovery;
mod retention;
mod shares;
mod shell;
mod simulation;
mod snapshots;
mod steps;
mod stored_format;
mod storm;
#[path = "../support/mod.rs"]
mod support;
mod traces;
mod usage;
mod views;
mod watching;
mod xspace;
