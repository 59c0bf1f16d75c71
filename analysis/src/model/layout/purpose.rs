//! What a job uses a group for.

use fleetprof_common::Axis;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Known(Axis),
    /// The traffic fits this axis, but another use as well.
    Perhaps(Axis),
    /// It joins several stages, as for the norm of all gradients.
    AcrossStages,
}

impl Purpose {
    pub(super) fn axis(self) -> Option<Axis> {
        match self {
            Self::Known(axis) => Some(axis),
            _ => None,
        }
    }
}
