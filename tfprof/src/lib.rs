//! tfprof's views, advisor and `profile.pb`, with its options, numbers and layout, for any set of hosts.
//!
//! A query joins the selected workers' nodes into one [`Graph`], sums each node's spans under tfprof's rules, and
//! arranges the sums as the rows of a [`View`]. Text, JSON and tfprof's own messages are rendered from those rows.
//!
//! ```no_run
//! use fleetprof_store::Selection;
//! use fleetprof_tfprof::{Options, View};
//!
//! let profile = fleetprof_tfprof::open("session/profile.pb".as_ref())?;
//! let mut options = Options::default();
//! options.set("order_by", "micros")?;
//! let answer = fleetprof_tfprof::view(View::Op, &Selection::all(&profile), &options)?;
//! print!("{}", answer.text());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod advise;
mod answer;
mod by_module;
mod checkpoint;
mod mean_step;
mod merged_graph;
mod metrics;
mod nodes;
mod options;
mod profile_pb;
mod render;
mod rounder;
mod sums;
mod view;
mod views;

pub use advise::{Advice, Balance, Diagnosed, DiagnosedFinding, advise};
pub use answer::{Error, FlatRow, ViewAnswer, view};
pub use fleetprof_vocabulary::node;
pub use mean_step::{InModule, MeanStep, NodeFigures};
pub use merged_graph::{Graph, GraphNode, Input, Member};
pub use options::{OPTIONS, OptionError, OptionSpec, Options, option_choices};
pub use profile_pb::{open, write as write_profile_pb};
pub use view::View;
