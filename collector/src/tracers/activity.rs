//! Whether more is to be expected of a host in a session.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use fleetprof_common::lock;
use fleetprof_proto::v1::Activity;

/// The longest that a session waits for a trace that is on its way. A framework may take a minute to write a large one.
pub const HAND_OVER_LIMIT: Duration = Duration::from_secs(120);

/// The latest activity of each source of steps, shared between those sources and whoever waits for them.
#[derive(Clone, Default)]
pub struct Activities(Arc<Mutex<BTreeMap<String, Activity>>>);

impl Activities {
    pub(crate) fn set(&self, source: &str, activity: Activity) {
        lock(&self.0).insert(source.into(), activity);
    }

    pub fn busiest(&self) -> Activity {
        lock(&self.0).values().copied().max().unwrap_or_default()
    }
}
