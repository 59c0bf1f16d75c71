//! The two halves of a timeline's own time. A CPU that runs ahead hides its time behind its device's, so their sum
//! says nothing, and each is judged alone.

use crate::model::{Activity, TimedStep};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Side {
    Device,
    Cpu,
    /// For timelines with one lane, on which the times do add up.
    Both,
}

impl Side {
    /// Compiling and saving are on no side, since they are no worker's fault. Neither are the gaps on a device, which
    /// may be waits that the trace does not explain.
    pub(super) fn holds(self, activity: Activity) -> bool {
        match activity {
            Activity::Compile | Activity::Checkpoint | Activity::DeviceGap => false,
            Activity::Compute | Activity::Copy => self != Self::Cpu,
            _ => self != Self::Device && activity.is_own(),
        }
    }

    pub(super) fn time_ns(self, step: &TimedStep) -> f64 {
        step.work.iter().filter(|work| self.holds(work.key.activity)).map(|work| work.ns).sum()
    }
}
