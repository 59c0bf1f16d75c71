//! Instants, with a type for each clock. A length of time is a plain number of nanoseconds, named `_ns`.

use std::ops::{Add, Sub};

use serde::{Deserialize, Serialize};

/// Defines an instant in nanoseconds of Unix time. Its arithmetic saturates, since traces may hold any number.
macro_rules! instant {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(i64);

        impl $name {
            pub const MAX: Self = Self(i64::MAX);

            #[inline]
            pub const fn from_unix_ns(ns: i64) -> Self {
                Self(ns)
            }

            #[inline]
            pub const fn unix_ns(self) -> i64 {
                self.0
            }
        }

        impl Add<i64> for $name {
            type Output = Self;

            #[inline]
            fn add(self, ns: i64) -> Self {
                Self(self.0.saturating_add(ns))
            }
        }

        impl Sub<i64> for $name {
            type Output = Self;

            #[inline]
            fn sub(self, ns: i64) -> Self {
                Self(self.0.saturating_sub(ns))
            }
        }

        impl Sub for $name {
            type Output = i64;

            #[inline]
            fn sub(self, earlier: Self) -> i64 {
                self.0.saturating_sub(earlier.0)
            }
        }
    };
}

instant! {
    /// By the clock of the host where it happened. Those of different hosts cannot be compared.
    HostTime
}
instant! {
    /// By the clock that all hosts of a profile are aligned to.
    CommonTime
}

impl HostTime {
    /// For a span whose tracer gave no start.
    pub const UNKNOWN: Self = Self(0);

    #[inline]
    pub fn is_known(self) -> bool {
        self.0 > 0
    }

    /// `offset_ns` is the host's clock less the common one.
    #[inline]
    pub fn aligned(self, offset_ns: i64) -> CommonTime {
        CommonTime(self.0.saturating_sub(offset_ns))
    }
}

impl CommonTime {
    /// `offset_ns` is that host's clock less the common one.
    #[inline]
    pub fn on_host(self, offset_ns: i64) -> HostTime {
        HostTime(self.0.saturating_add(offset_ns))
    }
}

/// The time from `start` up to `end`, by one clock.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct TimeRange<T = HostTime> {
    pub start: T,
    pub end: T,
}

impl<T: Copy + Ord + Sub<Output = i64>> TimeRange<T> {
    #[inline]
    pub fn duration_ns(self) -> i64 {
        self.end - self.start
    }

    #[inline]
    pub fn contains(self, instant: T) -> bool {
        self.start <= instant && instant < self.end
    }

    /// The shortest range that holds both.
    #[inline]
    pub fn hull(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }

    #[inline]
    pub fn middle(self) -> T
    where
        T: Add<i64, Output = T>,
    {
        self.start + self.duration_ns() / 2
    }
}

impl TimeRange {
    /// `offset_ns` is the host's clock less the common one.
    #[inline]
    pub fn aligned(self, offset_ns: i64) -> TimeRange<CommonTime> {
        TimeRange { start: self.start.aligned(offset_ns), end: self.end.aligned(offset_ns) }
    }
}
