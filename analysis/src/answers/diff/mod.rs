//! `diff`: what changed in a typical step between two profiles, by part, cause, op, host and rank.
//!
//! `side` reads one profile, `typical` chooses its steps, and `times` sums those. `compare` joins the two, with `noise`,
//! `host_pairs`, `set_aside` and `causes`. `verdict`, `summary` and `gate` conclude.

mod answer;
mod causes;
mod change;
mod compare;
mod gate;
mod host_pairs;
mod noise;
mod set_aside;
mod side;
mod summary;
mod times;
mod typical;
mod verdict;

pub use answer::DiffAnswer;
pub use causes::CauseChange;
pub(crate) use change::signed_time;
pub use change::{Change, OpChange, RankChange, WorkChange};
pub use gate::Gate;
pub use set_aside::SetAside;
pub use verdict::DiffVerdict;
