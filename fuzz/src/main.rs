//! One libFuzzer program for all targets. `FUZZ_TARGET` picks one, and fuzz/run drives it.
#![no_main]

mod seeds;
mod targets;

use std::{env, sync::LazyLock};

use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};
use targets::{Random, TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").expect("FUZZ_TARGET names the target");
    TARGETS.iter().find(|target| target.name == name).expect("FUZZ_TARGET is a known target")
});

fuzz_target!(
    init: {
        // The default hook aborts at once, even where the product catches a panic of the parquet crate.
        // A panic that reaches the target still aborts.
        std::panic::set_hook(Box::new(|panic| eprintln!("{panic}")));
        // Coverage is only repeatable on one thread.
        rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread().build_global().unwrap();
        if let (Some(captures), Some(corpus)) = (env::var_os("FUZZ_CAPTURES"), env::var_os("FUZZ_CORPUS")) {
            seeds::write(&TARGET, captures.as_ref(), corpus.as_ref());
        }
    },
    |input: &[u8]| {
        (TARGET.run)(input);
        if TARGET.name == "framing" {
            fleetprof_collector::fuzz_hook_frames(input);
        }
    }
);

// Most changes of a byte break a length, and the reader stops there. So every other change keeps the structure.
fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    if seed.is_multiple_of(2) {
        return fuzzer_mutate(data, size, most);
    }
    let changed = targets::mutate(&data[..size], &mut Random(seed.into()));
    let size = changed.len().min(most);
    data[..size].copy_from_slice(&changed[..size]);
    size
});
