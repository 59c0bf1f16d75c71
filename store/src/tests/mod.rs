//! Folders are written and opened through the public API.

mod events;
mod forged;
mod support;
mod tables;
