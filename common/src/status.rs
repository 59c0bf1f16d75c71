//! How much of a host's part is in a profile.

use crate::named::named_enum;

named_enum! {
    HostStatus {
        /// All that it traced is here.
        Complete = "complete",
        /// Some steps are here, and something is missing.
        Partial = "partial",
        /// Its tracers worked, and no step ran.
        #[default]
        Idle = "idle",
        /// Something went wrong, and no step is here.
        Failed = "failed",
    }
}
