//! Why a `ProfileProto` cannot be opened.

use fleetprof_proto::wire::WireError;

/// Each message follows "FILE is damaged: ".
#[derive(Debug, thiserror::Error)]
pub(super) enum Damage {
    #[error(transparent)]
    Wire(#[from] WireError),
    #[error("it ends after its nodes, and so is cut short")]
    EndsAfterNodes,
    #[error("its list of workers does not fit its nodes")]
    WorkersDoNotFit,
    #[error("a node's runs name a worker or a step that the profile does not list")]
    RunsDoNotFit,
    #[error("a run has a negative duration")]
    NegativeDuration,
    #[error("a run's time is not a start and a duration")]
    NotATime,
    #[error("a device's name is not text")]
    KeyIsNotText,
    #[error("it has {hosts} hosts times {nodes} nodes, and the limit is {limit}")]
    TooManyHostNodes { hosts: usize, nodes: usize, limit: usize },
    #[error("its nodes skip more than the limit of {limit} output slots")]
    TooManyAbsentSlots { limit: usize },
}

impl From<prost::DecodeError> for Damage {
    fn from(_: prost::DecodeError) -> Self {
        WireError::Malformed.into()
    }
}
