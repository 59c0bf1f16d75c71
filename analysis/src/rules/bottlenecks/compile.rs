//! Compiling that holds the steps up.
//!
//! A compiled function is compiled again whenever it meets a shape, a type or a constant that it has not seen. A compile
//! in the capture's first step alone is more likely the warm-up, which a long run pays once.

use fleetprof_common::Kind;
use fleetprof_files::Result;

use super::{
    search::{Search, bottleneck},
    stalls::Stalls,
};
use crate::{
    model::Activity,
    rules::finding::{Cause, Finding},
};

const ADVICE: &str = "Turn on the compiler's log of recompiles to see what changes. If it is a shape, pad the inputs to a \
                      few fixed sizes or mark that dimension as dynamic. Pass a number that changes as an array.";
const WARM_UP_ADVICE: &str = "If that was the job's warm-up, capture later steps with --start-step. To shorten it, turn \
                              on the compiler's persistent cache.";

/// `steps` are places among the cohort's steps.
fn advice(steps: &[usize]) -> &'static str {
    if steps == [0] { WARM_UP_ADVICE } else { ADVICE }
}

pub(super) fn finding(search: &mut Search) -> Result<Option<Finding>> {
    let Some(saving_ns) = search.price_without(&[Activity::Compile]) else { return Ok(None) };
    let stalls = Stalls::of(search, Activity::Compile);
    let finding = bottleneck(Cause::Compile, saving_ns, stalls.sentence(search, "compiling"), advice(&stalls.steps));
    let finding = search.locate_longest(finding, stalls.worst, Kind::Compile)?;
    Ok(Some(stalls.describe(search, finding)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_compile_in_the_first_step_alone_is_a_warm_up() {
        assert_eq!(advice(&[0]), WARM_UP_ADVICE);
        assert_eq!(advice(&[1]), ADVICE);
        assert_eq!(advice(&[0, 3]), ADVICE);
    }
}
