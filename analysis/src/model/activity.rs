//! What a timeline can be doing at an instant.

use std::ops::{Index, IndexMut};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Activity {
    Compute,
    /// A copy to, from or on a device.
    Copy,
    /// An op of a CPU that feeds a device. Where there is no device, one that may only be waiting: it started a
    /// collective, or wraps other ops.
    Host,
    Input,
    Compile,
    Checkpoint,
    /// What a synchronizing call takes once the device is done, as freeing memory does.
    Sync,
    /// The CPU waits for its device. That is never work.
    DeviceWait,
    /// A device stands idle though its next kernel is launched and needs no collective.
    DeviceGap,
    /// Untraced time before the step's first op, or after its last.
    BeforeFirstOp,
    /// Untraced time between ops.
    BetweenOps,
    /// Waiting for a parameter server.
    Server,
    /// A tensor's passage to or from another task.
    ServerTransfer,
    Collective,
}

impl Activity {
    pub(crate) const ALL: [Self; 14] = {
        use Activity::*;
        [
            Compute,
            Copy,
            Host,
            Input,
            Compile,
            Checkpoint,
            Sync,
            DeviceWait,
            DeviceGap,
            BeforeFirstOp,
            BetweenOps,
            Server,
            ServerTransfer,
            Collective,
        ]
    };

    pub(crate) fn is_op(self) -> bool {
        matches!(self, Self::Compute | Self::Copy | Self::Host)
    }

    /// Whether the time is the timeline's own, and not spent waiting for a server, a collective or a device.
    pub(crate) fn is_own(self) -> bool {
        !matches!(self, Self::Server | Self::ServerTransfer | Self::Collective | Self::DeviceWait)
    }
}

/// A value for each activity.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct ByActivity<T>([T; Activity::ALL.len()]);

impl<T> ByActivity<T> {
    pub(crate) fn from_fn(value: impl FnMut(Activity) -> T) -> Self {
        Self(Activity::ALL.map(value))
    }
}

impl<T> Index<Activity> for ByActivity<T> {
    type Output = T;

    fn index(&self, activity: Activity) -> &T {
        &self.0[activity as usize]
    }
}

impl<T> IndexMut<Activity> for ByActivity<T> {
    fn index_mut(&mut self, activity: Activity) -> &mut T {
        &mut self.0[activity as usize]
    }
}
