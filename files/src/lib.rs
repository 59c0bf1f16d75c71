//! Reading files however they were saved, within limits, with errors that name the file, the cause and the fix.

pub mod compression;
pub mod content;
mod credentials;
mod error;
mod session;
mod settings;
mod text;
mod trace_json;

pub use credentials::{Credentials, CredentialsError, TextSource};
pub use error::{Error, Result};
pub use session::is_session_folder;
pub use settings::{BadSettings, declared_defaults, list_or_commas};
pub use text::{as_utf8, read_text};
