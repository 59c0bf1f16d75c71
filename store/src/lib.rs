//! The session folder. docs/format.md describes it for other readers.

mod chunk;
mod events;
mod folder;
mod manifest;
mod pages;
mod profile_pb;
mod table;
mod tables;
mod xspace;

pub use events::EventWriter;
pub(crate) use events::scan as scan_events;
pub(crate) use folder::open as open_folder;
pub use folder::{DEFAULT_PROFILE_PB_BYTES, PROFILE_PB, write as write_folder};
pub use manifest::{MANIFEST, Manifest, SessionOptions, StoredFile};
pub use profile_pb::write as write_profile_pb;
pub(crate) use profile_pb::{HOST_PREFIX, open as open_profile_pb};
pub(crate) use tables::read_counters;
pub use xspace::XSpaceWriter;
