//! One trace file into one worker's records.

use std::path::{Path, PathBuf};

use fleetprof_common::{
    Error, Sink,
    content::{self, Format},
};
use fleetprof_proto::v1::StepNumber;

use crate::{
    fault::Fault,
    recorder::long_name,
    tensorflow::{Outcome, Reader},
};

/// Files sort into the order in which they are applied: graphs, op logs, then steps, each by number.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TraceFile {
    pub(crate) format: Format,
    /// After the worker's own graph, or after the numbered steps that an unnumbered one may be a copy of.
    late: bool,
    pub(crate) number: Option<i64>,
    pub(crate) path: PathBuf,
}

impl TraceFile {
    pub(super) fn new(path: &Path, format: Format) -> Self {
        let number = ending_number(&path.file_name().unwrap_or_default().to_string_lossy());
        Self { format, late: format == Format::RunMetadata && number.is_none(), number, path: path.into() }
    }

    pub(super) fn shared(self) -> Self {
        Self { late: true, ..self }
    }
}

/// The number that ends a name once its extensions are gone.
fn ending_number(mut name: &str) -> Option<i64> {
    while let Some((stem, extension)) = name.rsplit_once('.')
        && extension.chars().all(|c| c.is_ascii_alphabetic() || c == '_')
    {
        name = stem;
    }
    name[name.trim_end_matches(|c: char| c.is_ascii_digit()).len()..].parse().ok()
}

/// `buffer` is only there to be reused.
pub(crate) fn read_file(file: &TraceFile, reader: &mut Reader, buffer: &mut Vec<u8>, sink: Sink) -> Result<(), Error> {
    content::read_message(&file.path, file.format, buffer)?;
    let name = file.path.file_name().unwrap_or_default().to_string_lossy();
    let step = file.number.map(|number| StepNumber { number, from_job: true });
    let outcome = match file.format {
        Format::Graph => reader.add_graph(buffer, sink).map(|()| Outcome::Added),
        Format::OpLog => reader.add_op_log(buffer, sink).map(|()| Outcome::Added),
        _ => reader.add_run(buffer, step, &name, sink),
    };
    match outcome.map_err(|fault| match fault {
        Fault::LongName => Error::unusable(&file.path, long_name()),
        Fault::Wire(error) => {
            Error::damaged(&file.path, format!("this {} is cut short or corrupt ({error})", file.format.short_name()))
        }
    })? {
        Outcome::Added => {}
        Outcome::Repeat => reader.recorder.caveat(format!("{name} repeats the runs of another file; they count once.")),
        Outcome::Untraced => {
            return Err(Error::unusable(
                &file.path,
                "has no step_stats. Pass RunOptions(trace_level=FULL_TRACE) to Session.run",
            ));
        }
    }
    Ok(())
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
}
