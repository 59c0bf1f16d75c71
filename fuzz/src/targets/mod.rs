//! What to do with any bytes, for each group of parsers. No input may panic, hang or exhaust memory.
//! libFuzzer drives these, and so do the property tests in integration-tests/product/parsers.rs.

mod examples;
#[path = "../../../aggregator/src/journal/frame.rs"]
#[allow(dead_code)]
mod frame;
mod mutation;
pub(crate) mod options;
mod profiles;
mod random;
mod sessions;
mod tables;

use std::io::Write;

use fleetprof_files::content::Format;
use fleetprof_proto::{text, wire};
pub(crate) use mutation::mutate;
pub(crate) use random::Random;

/// Splits one input into several files or records.
pub(crate) const SEPARATOR: &[u8] = b"\n--8<--\n";
/// Enough for all tables of a session with a few workers.
const MAX_PARTS: usize = 32;

pub(crate) struct Target {
    pub(crate) name: &'static str,
    /// True if the input was good enough to be read to the end.
    pub(crate) run: fn(&[u8]) -> bool,
    pub(crate) examples: fn() -> Vec<Vec<u8>>,
    /// The reference captures that make seeds for it.
    #[allow(dead_code)] // The property tests need no captures.
    pub(crate) formats: &'static [Format],
}

pub(crate) const TARGETS: [Target; 9] = [
    Target { name: "kineto", run: profiles::traces, examples: examples::kineto, formats: &[Format::Kineto] },
    Target { name: "xspace", run: profiles::traces, examples: examples::xspace, formats: &[Format::XSpace] },
    Target {
        name: "tensorflow",
        run: profiles::traces,
        examples: examples::tensorflow,
        formats: &[Format::Graph, Format::OpLog, Format::RunMetadata],
    },
    Target { name: "profile", run: profiles::saved, examples: examples::profile, formats: &[Format::Profile] },
    Target { name: "records", run: profiles::records, examples: examples::records, formats: &[] },
    Target { name: "options", run: options::run, examples: options::examples, formats: &[] },
    Target { name: "session", run: sessions::run, examples: examples::session, formats: &[] },
    Target { name: "format_1", run: sessions::run, examples: examples::format_1, formats: &[] },
    Target { name: "framing", run: framing, examples: examples::framing, formats: &[] },
];

fn parts(mut input: &[u8]) -> Vec<&[u8]> {
    let mut parts = Vec::new();
    let finder = memchr::memmem::Finder::new(SEPARATOR);
    while let Some(at) = finder.find(input).filter(|_| parts.len() < MAX_PARTS) {
        parts.push(&input[..at]);
        input = &input[at + SEPARATOR.len()..];
    }
    parts.push(input);
    parts
}

/// Reads the input as a journal, after one frame with a right checksum that has the input as its body.
/// A file of an agent's spool holds the same `Delivery` as such a frame.
fn journal(input: &[u8]) -> bool {
    let mut file = tempfile::tempfile().unwrap();
    let header = [input.len() as u32, crc32fast::hash(input)].map(u32::to_le_bytes);
    file.write_all(&[header.as_flattened(), input, input].concat()).unwrap();
    let mut offset = 0;
    let mut entries = 0;
    while let Ok((entry, next)) = frame::read(&file, offset) {
        assert!(next > offset);
        offset = next;
        entries += usize::from(entry.is_some());
    }
    entries > 0
}

fn framing(input: &[u8]) -> bool {
    let is_wire = |bytes| wire::fields(bytes).all(|field| field.is_ok());
    let encoded = [Format::Graph, Format::OpLog, Format::RunMetadata].map(|it| text::to_wire(it.message_name(), input));
    assert!(encoded.iter().flatten().all(|bytes| is_wire(bytes)), "text became bytes that are not protobuf");
    journal(input) || is_wire(input) || encoded.iter().any(Result::is_ok)
}
