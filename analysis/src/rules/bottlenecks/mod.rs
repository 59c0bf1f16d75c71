//! What costs all workers alike a good part of each step. These rules need no peers, and blame no hardware.
//!
//! Each is priced on top of the fixes before it, so their order matters. A stall comes before what it exposes: a
//! compile empties the device's queue, and the batch after it is then no longer loaded behind the device's work. The
//! CPU's causes come before communication, since a collective that is launched late overlaps with nothing. The bubble
//! is last, because every other cause makes it longer.

mod bubble;
mod checkpoint;
mod communication;
mod compile;
mod copies;
mod edges;
mod input;
mod launch;
mod search;
mod stalls;
mod sync;

use fleetprof_files::Result;

pub(super) use self::edges::edges_ns;
use self::search::Search;
use super::{finding::Finding, fixes::Fixes};

/// `knows_waits` is false if calls could not be matched, so that waiting in them looks like transfer.
pub(super) fn findings(fixes: Fixes, knows_waits: bool) -> Result<Vec<Finding>> {
    let mut search = Search::new(fixes);
    let found = [
        compile::finding(&mut search)?,
        checkpoint::finding(&mut search)?,
        input::finding(&mut search)?,
        sync::finding(&mut search)?,
        launch::finding(&mut search)?,
        copies::finding(&mut search),
        communication::finding(&mut search, knows_waits),
        bubble::finding(&mut search),
    ];
    Ok(found.into_iter().flatten().collect())
}
