//! Text as editors save it: UTF-8, or whatever its byte-order mark says.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::{Error, Result};

/// The stream without its byte-order mark, and decoded if it has one. Other bytes pass unchanged.
pub fn as_utf8<R: Read>(source: R) -> impl Read + use<R> {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source)
}

/// For small files that people write, such as settings and tokens.
pub fn read_text(path: &Path) -> Result<String> {
    File::open(path).map(as_utf8).and_then(io::read_to_string).map_err(Error::reading(path))
}
