//! Collectives across timelines: which calls are the same one, and what their ends say of the hosts' clocks.
//!
//! Both rest on one fact: a collective ends at about one instant on all its members, however far apart they began it.

mod align;
mod batches;
mod call;
mod channels;
mod matching;
mod offset;
mod placed;
mod point_to_point;
mod subgroups;

pub use align::align;
pub use call::{Call, CallRef, Caller, Channel, Flow};
pub use matching::{Collective, match_calls};
pub use offset::Clock;
