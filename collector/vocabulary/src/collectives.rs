//! The spellings of each kind of collective.

use fleetprof_common::CollectiveKind::{self, *};

use crate::pattern::look_up;

/// In lower case, with nothing between the words.
const SPELLINGS: &[(&str, CollectiveKind)] = &[
    ("*allreduce*", AllReduce),
    ("*allgather*", AllGather),
    ("*reducescatter*", ReduceScatter),
    ("*alltoall*", AllToAll),
    ("*barrier*", Barrier),
    ("broadcast*", Broadcast),
    ("reduce*", Reduce),
    ("gather*", Gather),
    ("scatter*", Scatter),
    ("sendrecv*", SendReceive),
    ("send*", Send),
    ("recv*", Receive),
];

/// Takes any spelling, such as `_allgather_base`, `all_gather` or `AllGather`.
pub fn kind(word: &str) -> CollectiveKind {
    let letters = word.chars().filter(char::is_ascii_alphabetic);
    let letters: String = letters.map(|letter| letter.to_ascii_lowercase()).collect();
    look_up(SPELLINGS, &letters).unwrap_or_default()
}

/// Whether a kernel whose name says `kernel` can be what runs a call. Some builds of NCCL run every kind
/// in their kernel for sends and receives.
pub fn can_run(kernel: CollectiveKind, call: CollectiveKind) -> bool {
    match kernel {
        Unknown | SendReceive => true,
        AllReduce => matches!(call, AllReduce | Barrier),
        _ => kernel == call,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_its_kind() {
        for (word, expected) in [
            ("_allgather_base", AllGather),
            ("all_gather_into_tensor_coalesced", AllGather),
            ("_reduce_scatter_base", ReduceScatter),
            ("sparse_all_reduce", AllReduce),
            ("all_to_allv", AllToAll),
            ("reduce_", Reduce),
            ("recvAnySource", Receive),
            ("send 0->1", Send),
            ("SendRecv", SendReceive),
            ("monitored_barrier_", Barrier),
            ("wait", Unknown),
            ("coalesced", Unknown),
        ] {
            assert_eq!(kind(word), expected, "{word}");
        }
    }
}
