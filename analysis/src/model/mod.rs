//! The job as a whole: the steps of every device, on one clock and joined by their collectives.
//!
//! It reads only what the collector says a span is (its kind, lane, link and call), and never a name.
//!
//! | Stage | Files |
//! |---|---|
//! | Sort one worker's spans | `events`, `servers`, `background`, `threads`, `syncs` |
//! | Make a timeline of each of its devices | `build`, with `layers`, `windows`, `stretches`, `step` and `work` |
//! | Find what each lane waits for | `action`, `queueing`, `device_lane` |
//! | Join the timelines | `job`, with `hidden_collectives`, `untraced_waits` and `timing` |
//! | Choose what to compare, and run it again | `cohort`, `layout`, `replay` |

mod action;
mod activity;
mod attendance;
mod background;
mod bands;
mod bandwidth;
mod build;
mod caveats;
mod cohort;
mod device_lane;
mod device_time;
mod events;
mod exposure;
mod fragments;
mod hidden_collectives;
mod job;
mod layers;
mod layout;
mod parts;
mod queueing;
mod replay;
mod servers;
mod step;
mod stretches;
mod syncs;
mod threads;
mod timeline;
mod timing;
mod untraced_waits;
mod windows;
mod work;

pub(crate) use activity::{Activity, ByActivity};
pub(crate) use attendance::Attendance;
pub(crate) use bands::{Band, coarsen};
pub(crate) use bandwidth::bus_bytes;
pub(crate) use cohort::{Cohort, LEAST_STEPS};
pub(crate) use device_time::DeviceTime;
pub(crate) use job::Job;
pub(crate) use layout::Layout;
pub use layout::{LayoutSizes, Upstream, roles};
pub use parts::{Part, Parts};
pub(crate) use replay::{Replay, Scenario};
pub(crate) use step::TimedStep;
pub(crate) use syncs::DeviceSync;
pub(crate) use timeline::Timeline;
pub(crate) use work::{Work, WorkKey};
