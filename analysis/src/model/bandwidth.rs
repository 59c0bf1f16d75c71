//! Bus bandwidth: a collective's speed in the terms of one link, so that it does not depend on the size of the group.

use fleetprof_common::CollectiveKind;

/// What the busiest link carries in one call. `bytes` is the output of an all-gather, and else the input.
/// None if nothing is known to move.
pub(crate) fn bus_bytes(kind: CollectiveKind, bytes: i64, members: usize) -> Option<f64> {
    use CollectiveKind::*;
    let others = members.checked_sub(1).filter(|&others| others > 0 && bytes > 0)? as f64;
    let factor = match kind {
        AllReduce => 2.0 * others / members as f64,
        AllGather | ReduceScatter | AllToAll | Scatter => others / members as f64,
        Gather => others,
        Broadcast | Reduce | Send | Receive | SendReceive => 1.0,
        Barrier | Unknown => return None,
    };
    Some(factor * bytes as f64)
}

#[cfg(test)]
mod tests {
    use CollectiveKind::*;

    use super::*;

    #[test]
    fn each_kind_has_its_factor() {
        let moved = [AllReduce, AllGather, Gather, Send, Barrier].map(|kind| bus_bytes(kind, 800, 8));
        assert_eq!(moved, [Some(1400.0), Some(700.0), Some(5600.0), Some(800.0), None]);
        assert_eq!(bus_bytes(AllReduce, 800, 1), None);
        assert_eq!(bus_bytes(AllReduce, 0, 8), None);
    }
}
