//! Opening a file however it was saved, and telling its format from its content.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek},
    path::Path,
};

use fleetprof_proto::wire::read_varint;

use crate::{
    Error, Result, as_utf8,
    compression::{self, Expansion},
    trace_json,
};

/// Protobuf's own limit on one message.
const MAX_MESSAGE_BYTES: u64 = 2 << 30;
const HEAD_BYTES: u64 = 8 << 10;
/// A compressed message of more bytes than this is decompressed into a temporary file.
const SPOOLED_BYTES: usize = 32 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Format {
    Graph,
    OpLog,
    RunMetadata,
    Profile,
    XSpace,
    Kineto,
}

impl Format {
    pub fn message_name(self) -> &'static str {
        match self {
            Self::Graph => "tensorflow.GraphDef",
            Self::OpLog => "tensorflow.tfprof.OpLogProto",
            Self::RunMetadata => "tensorflow.RunMetadata",
            Self::Profile => "tensorflow.tfprof.ProfileProto",
            Self::XSpace => "tensorflow.profiler.XSpace",
            Self::Kineto => "Kineto trace",
        }
    }

    /// Whether one file is all of one worker's trace.
    pub fn is_whole_trace(self) -> bool {
        matches!(self, Self::XSpace | Self::Kineto)
    }

    pub fn short_name(self) -> &'static str {
        self.message_name().rsplit('.').next().unwrap_or_default()
    }
}

/// The file's bytes, with gzip or zstd undone.
pub fn open(path: &Path) -> io::Result<Box<dyn Read + Send>> {
    compression::decompressed(BufReader::new(File::open(path)?))
}

fn read_error(path: &Path, error: io::Error) -> Error {
    match error.kind() {
        _ if Expansion::caused(&error) => Error::unusable(path, error.to_string()),
        _ if error.raw_os_error().is_some() => Error::reading(path)(error),
        io::ErrorKind::OutOfMemory => {
            Error::unusable(path, "does not fit in memory. Allow more memory, or save fewer steps in one file")
        }
        _ => Error::damaged(path, format!("it does not decompress ({error})")),
    }
}

/// The bytes of a file that is never compressed, and has at most `most` of them.
pub fn read_whole(path: &Path, most: u64) -> Result<Vec<u8>> {
    let size = path.metadata().map_err(Error::reading(path))?.len();
    if size > most {
        return Err(Error::damaged(path, format!("it has {size} bytes, and the limit is {} MiB", most >> 20)));
    }
    let mut bytes = Vec::new();
    let room = bytes.try_reserve_exact(size as usize).map_err(io::Error::from);
    // A device has no size and no end, so only what the size promises is read.
    let read = room.and_then(|()| File::open(path)?.take(size).read_to_end(&mut bytes));
    read.map(|_| bytes).map_err(|error| read_error(path, error))
}

/// A stream of the file's text as UTF-8.
pub fn open_text(path: &Path) -> Result<Box<dyn Read + Send>> {
    Ok(Box::new(as_utf8(open(path).map_err(Error::reading(path))?)))
}

fn read_into(path: &Path, most: u64, bytes: &mut Vec<u8>) -> Result<()> {
    bytes.clear();
    let reader = open(path).map_err(Error::reading(path))?;
    let room = bytes.try_reserve(path.metadata().map_or(0, |metadata| metadata.len().min(most) as usize + 1));
    let read = room.map_err(io::Error::from).and_then(|()| reader.take(most).read_to_end(bytes));
    read.map(drop).map_err(|error| read_error(path, error))
}

/// False if there is more than one message may hold.
fn read_all(path: &Path, bytes: &mut Vec<u8>) -> Result<bool> {
    if path.metadata().is_ok_and(|metadata| metadata.len() > MAX_MESSAGE_BYTES) {
        return Ok(false);
    }
    read_into(path, MAX_MESSAGE_BYTES + 1, bytes).map(|()| bytes.len() as u64 <= MAX_MESSAGE_BYTES)
}

/// The format of the file, or None if it is empty or none of ours.
pub fn detect(path: &Path) -> Result<Option<Format>> {
    let mut head = Vec::new();
    let read = read_into(path, HEAD_BYTES, &mut head);
    let text = decoded(&head);
    if trace_json::starts_as_trace(&text) {
        return Ok(Some(Format::Kineto));
    }
    // Kineto copies odd bytes into its strings, so those alone do not rule it out.
    if trace_json::starts_as_object(&text) && (is_plain_text(&text) || binary_format(&head).is_none()) {
        let has_events = trace_json::has_events(open_text(path)?).map_err(|error| read_error(path, error))?;
        return Ok(has_events.then_some(Format::Kineto));
    }
    match text_format(&text).or_else(|| binary_format(&head)) {
        None => read.map(|()| None),
        format => Ok(format),
    }
}

fn too_large(path: &Path) -> Error {
    Error::unusable(path, "is larger than protobuf's limit of 2 GiB. Save fewer steps in one file")
}

pub trait Seekable: Read + Seek {}

impl<T: Read + Seek> Seekable for T {}

/// The bytes of a binary message and their number, for a reader that takes them piece by piece and in any order.
pub fn open_message(path: &Path) -> Result<(Box<dyn Seekable>, u64)> {
    let mut file = BufReader::new(File::open(path).map_err(Error::reading(path))?);
    let is_compressed = compression::is_compressed(file.fill_buf().map_err(Error::reading(path))?);
    let (message, size): (Box<dyn Seekable>, _) = if is_compressed {
        let mut plain = tempfile::spooled_tempfile(SPOOLED_BYTES);
        let source = compression::decompressed(file).map(|source| source.take(MAX_MESSAGE_BYTES + 1));
        let size = source.and_then(|mut source| io::copy(&mut source, &mut plain));
        (Box::new(plain), size.map_err(|error| decompression_error(path, error))?)
    } else {
        (Box::new(file.into_inner()), path.metadata().map_err(Error::reading(path))?.len())
    };
    if size > MAX_MESSAGE_BYTES { Err(too_large(path)) } else { Ok((message, size)) }
}

/// The file has been opened and read from, so an error of the system's is most likely the temporary file's.
fn decompression_error(path: &Path, error: io::Error) -> Error {
    match error.raw_os_error() {
        Some(_) => Error::unusable(path, format!("cannot be decompressed: {error}. Check TMPDIR and its free space")),
        None => read_error(path, error),
    }
}

/// Fills `bytes` with the wire form of the message in the file, which may hold it as text.
pub fn read_message(path: &Path, format: Format, bytes: &mut Vec<u8>) -> Result<()> {
    if !read_all(path, bytes)? {
        return Err(too_large(path));
    }
    if text_format(&decoded(&bytes[..bytes.len().min(HEAD_BYTES as usize)])).is_some() {
        let wire = fleetprof_proto::text::to_wire(format.message_name(), &decoded(bytes));
        *bytes = wire.map_err(|error| Error::damaged(path, error))?;
    }
    Ok(())
}

fn decoded(bytes: &[u8]) -> Vec<u8> {
    let mut text = Vec::new();
    // Reading from memory cannot fail.
    let _ = as_utf8(bytes).read_to_end(&mut text);
    text
}

/// A binary message can start like a comment or a JSON object: a newline, then a length of 35 or 123.
fn is_plain_text(head: &[u8]) -> bool {
    head.iter().all(|&byte| byte >= b' ' || byte.is_ascii_whitespace())
}

fn text_format(head: &[u8]) -> Option<Format> {
    if !is_plain_text(head) {
        return None;
    }
    let mut lines = head.split(|&byte| byte == b'\n' || byte == b'\r').map(<[u8]>::trim_ascii);
    let line = lines.find(|line| !line.is_empty() && !line.starts_with(b"#"))?;
    let (word, rest) = line.split_at(line.iter().position(|&byte| !byte.is_ascii_lowercase() && byte != b'_')?);
    rest.iter().find(|byte| !b": \t".contains(byte)).filter(|byte| b"{<[".contains(byte))?;
    match word {
        b"node" | b"versions" | b"library" => Some(Format::Graph),
        b"log_entries" | b"id_to_string" => Some(Format::OpLog),
        b"step_stats" => Some(Format::RunMetadata),
        _ => None,
    }
}

/// Splits off a leading length-delimited field with this key, as far as the head holds it.
fn leading(key: u8, bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut rest = bytes.strip_prefix(&[key])?;
    let length = read_varint(&mut rest).ok()? as usize;
    Some(rest.split_at(length.min(rest.len())))
}

/// All these messages start with field 1, so they are told apart by what that holds.
fn binary_format(head: &[u8]) -> Option<Format> {
    const FIELD_1: u8 = 0x0a;
    const FIELD_2: u8 = 0x12;
    let (first, after) = leading(FIELD_1, head)?;
    if first.is_empty() {
        return (head[1] == 0 && after.first().is_none_or(|key| key & 7 == 2)).then_some(Format::RunMetadata);
    }
    let Some((inner, rest)) = leading(FIELD_1, first) else {
        // A map entry: perhaps an id, then a node that starts with its name. Or a plane: perhaps an id, then its name.
        let mut entry = first;
        if let Some(mut id) = entry.strip_prefix(&[0x08]) {
            read_varint(&mut id).ok()?;
            entry = id;
        }
        let second = leading(FIELD_2, entry)?.0;
        let is_plane = second.starts_with(b"/") || second.starts_with(b"Task Env");
        return if is_plane { Some(Format::XSpace) } else { leading(FIELD_1, second).map(|_| Format::Profile) };
    };
    match (inner.first()?, rest.first()) {
        (&FIELD_1 | &FIELD_2, _) => Some(Format::RunMetadata),
        (byte, _) if byte.is_ascii_control() => None,
        (_, Some(&FIELD_2)) => Some(Format::Graph),
        (_, None | Some(0x10 | 0x1a | 0x22)) => Some(Format::OpLog),
        _ => None,
    }
}
