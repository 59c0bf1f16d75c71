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
