//! How much of each call no work hides.

use super::{
    activity::Activity,
    fragments::{total_ns, union, within},
    timeline::Timeline,
};

impl Timeline {
    /// By call: the part of it in which only collectives ran. Calls that overlap each have that time.
    pub(crate) fn exposed_by_call_ns(&self) -> Vec<i64> {
        let exposed = union(self.steps.iter().flat_map(|step| step.exposed.iter().copied()), Activity::Collective);
        self.caller.calls.iter().map(|call| total_ns(within(&exposed, call.range()))).collect()
    }
}
