//! Why a protobuf message of a trace is refused.

use fleetprof_proto::wire::WireError;

use crate::recorder::{MAX_NAME_BYTES, NAME_LIMIT};

#[derive(Debug, Clone, Copy, PartialEq, thiserror::Error)]
pub(crate) enum Fault {
    #[error(transparent)]
    Wire(#[from] WireError),
    #[error("it {NAME_LIMIT}")]
    LongName,
}

impl Fault {
    #[inline(always)]
    pub(crate) fn check_name(name: &[u8]) -> Result<&[u8], Self> {
        if name.len() > MAX_NAME_BYTES { Err(Self::LongName) } else { Ok(name) }
    }

    pub(crate) fn check_names<'a>(mut names: impl Iterator<Item = &'a String>) -> Result<(), Self> {
        names.try_for_each(|name| Self::check_name(name.as_bytes()).map(drop))
    }
}
