//! Seeded property tests over the fuzz targets: no change to a good input makes a parser or a query panic.

#[path = "../../fuzz/src/targets/mod.rs"]
pub(crate) mod targets;

use std::panic::catch_unwind;

use targets::{Random, TARGETS, mutate};

/// `PROPTEST_CASES` raises it, as for the other property tests.
fn cases() -> u64 {
    std::env::var("PROPTEST_CASES").map_or(32, |cases| cases.parse().unwrap())
}

fn survives_changes(name: &str) {
    let target = TARGETS.iter().find(|target| target.name == name).unwrap();
    let examples = (target.examples)();
    assert!((target.run)(&examples[0]), "the first example is not read whole");
    let read_whole = (0..cases()).filter(|&seed| {
        let input = mutate(&examples[seed as usize % examples.len()], &mut Random(seed));
        catch_unwind(|| (target.run)(&input)).unwrap_or_else(|_| panic!("{name} failed with seed {seed}"))
    });
    assert!(read_whole.count() > 0, "no changed input got past the parser");
}

macro_rules! properties {
    ($($target:ident)*) => {$(
        #[test]
        fn $target() {
            survives_changes(stringify!($target));
        }
    )*};
}

properties!(kineto xspace tensorflow profile records options session format_1 framing);

/// Each file is named after its target, and holds an input that once made it fail.
#[test]
fn what_the_fuzzer_found_stays_fixed() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../fuzz/found");
    for file in std::fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = file.file_name().into_string().unwrap();
        let target = TARGETS.iter().find(|target| name.starts_with(target.name)).unwrap();
        let input = zstd::decode_all(std::fs::File::open(file.path()).unwrap()).unwrap();
        assert!(catch_unwind(|| (target.run)(&input)).is_ok(), "{name}");
    }
}
