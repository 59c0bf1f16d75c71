//! A kernel, a copy or an op on a device. For a worker that has no device, an op's self time.

use fleetprof_common::{LaneId, NodeId, StepId};
use fleetprof_vocabulary::categories::Category;

/// The sizes and the element types of an op's inputs, as the trace writes them. Empty where it does not.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Inputs<'a> {
    pub(crate) shapes: &'a str,
    pub(crate) types: &'a str,
}

pub(crate) struct Piece<'a> {
    /// The innermost op that launched it. Without one, its own name.
    pub(crate) op: &'a str,
    pub(crate) inputs: Inputs<'a>,
    /// The run of that op, which its other pieces share. None if it is a run of its own.
    pub(crate) run: Option<usize>,
    /// Its module, else its name scope, else the innermost range that the job named.
    pub(crate) module: Option<&'a str>,
    pub(crate) category: Category,
    pub(crate) node: NodeId,
    pub(crate) lane: LaneId,
    pub(crate) step: StepId,
    pub(super) ns: i64,
    /// False for a collective, a copy between memories, and a wait.
    pub(crate) computes: bool,
    /// Whether its op's flops are known. One of the op's pieces has them all.
    pub(super) is_covered: bool,
    pub(super) flops: i64,
    /// The least that those flops move to and from memory. 0 if it is not known.
    pub(super) bytes: i64,
    pub(super) element_type: Option<&'static str>,
}
