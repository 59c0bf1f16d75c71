//! What the names of the frameworks' files say.

use std::{borrow::Cow, path::Path};

/// In the order in which they come off the end of a whole trace's name.
const TRACE_EXTENSIONS: [&str; 7] = [".gz", ".zst", ".json", ".pb", ".xplane", ".trace", ".pt"];
/// How the plain names of TensorFlow's graph-mode files begin.
const GRAPH_MODE_PREFIXES: [&str; 5] = ["runmeta", "graph", "oplog", "tfproflog", "profile"];

pub(super) fn file_name(path: &Path) -> Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}

/// The file's name in lower case, without separators or the extension of its compression.
pub(super) fn plain_name(path: &Path) -> String {
    let name = file_name(path).to_lowercase().replace(['_', '-'], "");
    name.trim_end_matches(".gz").trim_end_matches(".zst").into()
}

/// A whole trace's name without its extensions.
pub(crate) fn stem(path: &Path) -> String {
    let name = file_name(path);
    let mut stem = &*name;
    for extension in TRACE_EXTENSIONS {
        if stem.len() > extension.len() && stem.to_ascii_lowercase().ends_with(extension) {
            stem = &stem[..stem.len() - extension.len()];
        }
    }
    stem.into()
}

/// PyTorch's TensorBoard handler names each cycle's file `<worker>.<time>`, in milliseconds or finer.
pub(super) fn without_timestamp(stem: &str) -> &str {
    const LEAST_DIGITS: usize = 13;
    match stem.rsplit_once('.') {
        Some((worker, time)) if time.len() >= LEAST_DIGITS && time.bytes().all(|byte| byte.is_ascii_digit()) => worker,
        _ => stem,
    }
}

/// The number that ends a name once its extensions are gone.
pub(super) fn ending_number(mut name: &str) -> Option<i64> {
    while let Some((stem, extension)) = name.rsplit_once('.')
        && extension.chars().all(|c| c.is_ascii_alphabetic() || c == '_')
    {
        name = stem;
    }
    name[name.trim_end_matches(|c: char| c.is_ascii_digit()).len()..].parse().ok()
}

/// Whether the file's name says that it is a trace.
pub(super) fn promises_trace(path: &Path) -> bool {
    let name = plain_name(path);
    let may_be_protobuf = name.ends_with(".pb") || name.ends_with(".pbtxt") || !name.contains('.');
    (may_be_protobuf && GRAPH_MODE_PREFIXES.iter().any(|prefix| name.starts_with(prefix)))
        || name.ends_with(".xplane.pb")
        || name.ends_with("trace.json")
        || (name.starts_with("rank") && name.ends_with(".json"))
}

/// Whether xprof or JAX made the file from an XSpace, so that it holds nothing new.
pub(super) fn is_derived_from_xspace(path: &Path) -> bool {
    let name = plain_name(path);
    is_json_copy_of_xspace(path) || name.ends_with(".hloproto.pb") || name.contains(".opstats")
}

/// The copy lies beside the XSpace, under its host's name or under a fixed one.
fn is_json_copy_of_xspace(path: &Path) -> bool {
    let name = file_name(path);
    if name == "remote.trace.json.gz" || name == "perfetto_trace.json.gz" {
        let mut beside = path.with_file_name(".").read_dir().into_iter().flatten().flatten();
        return beside.any(|entry| entry.file_name().to_string_lossy().ends_with(".xplane.pb"));
    }
    name.strip_suffix(".trace.json.gz").is_some_and(|host| path.with_file_name(format!("{host}.xplane.pb")).exists())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_step_is_the_number_that_ends_the_name() {
        for (name, step) in [
            ("run_meta_12.pb", Some(12)),
            ("RUN_META_007.PB.gz", Some(7)),
            ("worker3.run_meta.40", Some(40)),
            ("step-5.run_meta", Some(5)),
            ("run_meta_1 (1).pb", None),
            ("run_meta.pb", None),
        ] {
            assert_eq!(ending_number(name), step, "{name}");
        }
    }

    #[test]
    fn only_a_long_number_is_a_timestamp() {
        assert_eq!(["a_41.1700000000000", "10.0.0.1", "a.3"].map(without_timestamp), ["a_41", "10.0.0.1", "a.3"]);
    }
}
