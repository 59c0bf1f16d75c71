//! What a name can say of its spans.

use fleetprof_common::{CollectiveKind, Kind};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Meaning {
    pub kind: Kind,
    /// The collective that the span runs, hands over or wraps, if the name says.
    pub collective: CollectiveKind,
}

impl Meaning {
    pub const fn of(kind: Kind) -> Self {
        Self { kind, collective: CollectiveKind::Unknown }
    }

    pub const fn collective(collective: CollectiveKind) -> Self {
        Self { kind: Kind::Collective, collective }
    }
}

/// What a span says of the steps in a trace that has no step markers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StepSign {
    /// A step ends with it, unless another follows with no backward pass between them.
    Optimizer,
    Backward,
    /// A call of a compiled function or of a session.
    Call,
    /// A wait for the next batch.
    Batch,
    /// A range that the job named, or a call of one of its modules. It may as well be a layer.
    Range,
}
