//! A type for each kind of id, so that one cannot be taken for another.

use std::ops::{Index, IndexMut};

/// Defines an id that is a place in a table. Any vector or slice with one entry for each id can be indexed by it.
macro_rules! table_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u32);

        impl $name {
            #[inline]
            pub fn at(index: usize) -> Self {
                Self(index as u32)
            }

            #[inline]
            pub fn index(self) -> usize {
                self.0 as usize
            }

            /// The ids of a table of this length, rising.
            pub fn all(count: usize) -> impl ExactSizeIterator<Item = Self> + DoubleEndedIterator + Clone {
                (0..count).map(Self::at)
            }
        }

        impl<T> Index<$name> for [T] {
            type Output = T;

            #[inline]
            fn index(&self, id: $name) -> &T {
                &self[id.index()]
            }
        }

        impl<T> IndexMut<$name> for [T] {
            #[inline]
            fn index_mut(&mut self, id: $name) -> &mut T {
                &mut self[id.index()]
            }
        }

        impl<T> Index<$name> for Vec<T> {
            type Output = T;

            #[inline]
            fn index(&self, id: $name) -> &T {
                &self[id.index()]
            }
        }

        impl<T> IndexMut<$name> for Vec<T> {
            #[inline]
            fn index_mut(&mut self, id: $name) -> &mut T {
                &mut self[id.index()]
            }
        }
    };
}

table_id! {
    /// A host's place in its profile's summary.
    HostId
}
table_id! {
    /// A worker's place among all workers of its profile.
    WorkerId
}
table_id! {
    /// A place in one worker's nodes.
    NodeId
}
table_id! {
    /// A place in one worker's strings.
    StringId
}
table_id! {
    /// A place in one worker's lanes.
    LaneId
}
table_id! {
    /// A place in one worker's devices.
    DeviceId
}
table_id! {
    /// A place in one worker's groups.
    GroupId
}
table_id! {
    /// One more than a place in one worker's steps, so that a table by step id has a first entry for "no step".
    StepId
}

table_id! {
    /// A place among a job's timelines. A timeline is what takes part in collectives and is compared with others: a
    /// device, or a worker that has none.
    TimelineId
}
table_id! {
    /// A place in one timeline's calls of collectives.
    CallId
}
table_id! {
    /// A place in one timeline's channels.
    ChannelId
}
table_id! {
    /// A place among the collectives that were matched across a job's timelines.
    CollectiveId
}
table_id! {
    /// A place among the distinct node names of all workers of a job.
    OpId
}

impl StringId {
    pub const EMPTY: Self = Self(0);
}

impl LaneId {
    /// Every worker's first lane, for spans whose source does not say where they ran.
    pub const UNKNOWN: Self = Self(0);
}

impl GroupId {
    /// Every worker's first group, for calls whose source names none.
    pub const UNKNOWN: Self = Self(0);
}

impl StepId {
    /// For spans outside any step.
    pub const NONE: Self = Self(0);

    pub fn of_step(place: usize) -> Self {
        Self::at(place + 1)
    }

    /// Its place in the worker's steps.
    #[inline]
    pub fn step(self) -> Option<usize> {
        self.index().checked_sub(1)
    }
}

/// Names a span within its worker, so that others can name it as their parent.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SpanId(pub i64);

impl SpanId {
    pub const NONE: Self = Self(0);
}

/// Shared, within one worker, by a launch and the device work that it starts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkId(pub i64);

impl LinkId {
    pub const NONE: Self = Self(0);
}
