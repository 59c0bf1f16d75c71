//! Collectives as one worker's trace tells of them: the groups, and what a call says of itself.

use serde::{Deserialize, Serialize};

use crate::{GroupId, StringId, named::named_enum};

/// The ranks that call a collective together. Sibling groups may share a name, and then differ in their members.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Group {
    /// Empty if the source gives none, as is the description.
    pub name: String,
    /// What the job made it for, such as `mesh_tp`.
    pub description: String,
    /// Global ranks. Empty if they are unknown, and fewer than `size` if the source cut the list short.
    pub members: Vec<i64>,
    pub size: Option<u32>,
}

named_enum! {
    CollectiveKind {
        /// Also for spans that are no collective.
        #[default]
        Unknown = "unknown",
        AllReduce = "all_reduce",
        AllGather = "all_gather",
        ReduceScatter = "reduce_scatter",
        AllToAll = "all_to_all",
        Barrier = "barrier",
        Broadcast = "broadcast",
        Reduce = "reduce",
        Gather = "gather",
        Scatter = "scatter",
        Send = "send",
        Receive = "receive",
        /// Sends and receives in one call, as in a batch or a permute.
        SendReceive = "send_recv",
    }
}

/// What a [`Kind::Collective`](crate::Kind::Collective) or [`Kind::Enqueue`](crate::Kind::Enqueue) span says of its
/// call. Its size is the span's `payload_bytes`: the output of an all-gather, and else the input.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct CollectiveCall {
    pub kind: CollectiveKind,
    pub group: GroupId,
    /// Its number within its group.
    pub sequence: Option<i64>,
    /// As `bfloat16`.
    pub element_type: StringId,
    /// The global rank at the other end of a send or a receive.
    pub peer: Option<u32>,
}

/// The way in which the members of a group divide a job between them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Axis {
    /// They take different samples, or different parts of them. Sharded parameters count as this too.
    Data,
    /// They hold parts of each layer.
    Tensor,
    /// They hold different layers.
    Pipeline,
    /// They hold different experts.
    Expert,
}

impl Axis {
    pub fn name(self) -> &'static str {
        match self {
            Self::Data => "data",
            Self::Tensor => "tensor",
            Self::Pipeline => "pipeline",
            Self::Expert => "expert",
        }
    }
}
