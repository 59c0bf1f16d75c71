//! The token and the TLS files that the daemons and the commands share.

use std::path::{Path, PathBuf};

use clap::builder::{PathBufValueParser, TypedValueParser};
use serde::{Deserialize, Serialize};

use crate::{Error, read_text};

#[derive(Debug, thiserror::Error)]
pub enum CredentialsError {
    #[error(transparent)]
    File(#[from] Error),
    #[error("{place} must hold one word of ASCII. Make one with `openssl rand -hex 32`")]
    BadToken { place: String },
    #[error("tls_cert and tls_key go together: set both")]
    HalfIdentity,
}

/// The settings for tokens and TLS, which every command takes. config/fleetprof.toml explains each.
#[derive(Clone, Default, clap::Args, Serialize, Deserialize)]
#[serde(default)]
pub struct Credentials {
    /// It has no flag, which `ps` would show.
    #[arg(skip)]
    pub token: Option<String>,
    /// A file that holds the token, in place of FLEETPROF_TOKEN
    #[arg(long, global = true, value_name = "FILE", help_heading = "Access")]
    pub token_file: Option<PathBuf>,
    /// Serve and dial with TLS, by a certificate that is made from the token
    #[arg(long, global = true, help_heading = "Access")]
    pub tls_from_token: bool,
    /// Dial with TLS, and trust this authority
    #[arg(long, global = true, value_name = "PEM", help_heading = "Access", value_hint = clap::ValueHint::AnyPath)]
    #[arg(value_parser = PathBufValueParser::new().map(TextSource::File))]
    pub tls_ca: Option<TextSource>,
    /// The name in the aggregator's certificate, if it is not the one dialled
    #[arg(long, global = true, value_name = "NAME", help_heading = "Access", hide_short_help = true)]
    pub tls_server_name: Option<String>,
    /// This process's certificate chain. A server that has one speaks only TLS
    #[arg(long, global = true, value_name = "PEM", help_heading = "Access", hide_short_help = true)]
    pub tls_cert: Option<PathBuf>,
    /// That certificate's key
    #[arg(long, global = true, value_name = "PEM", help_heading = "Access", hide_short_help = true)]
    pub tls_key: Option<PathBuf>,
    /// As a server, demand client certificates from this authority
    #[arg(long, global = true, value_name = "PEM", help_heading = "Access", hide_short_help = true)]
    pub tls_client_ca: Option<PathBuf>,
}

/// Where a token or a certificate is. A setting always names a file.
#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "PathBuf", untagged)]
pub enum TextSource {
    File(PathBuf),
    /// This process made the text.
    Made(String),
}

impl<P: AsRef<Path>> From<P> for TextSource {
    fn from(path: P) -> Self {
        Self::File(path.as_ref().into())
    }
}

impl From<&Self> for TextSource {
    fn from(source: &Self) -> Self {
        source.clone()
    }
}

impl std::fmt::Debug for Credentials {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("Credentials")
    }
}

impl Credentials {
    /// The text, without whatever an editor added to it.
    pub fn read(source: impl Into<TextSource>) -> Result<String, CredentialsError> {
        match source.into() {
            TextSource::File(path) => Ok(read_text(&path)?),
            TextSource::Made(text) => Ok(text),
        }
    }

    /// An empty token is an error, since it would let everyone in.
    pub fn token(&self) -> Result<Option<String>, CredentialsError> {
        let (token, place) = match (&self.token_file, &self.token) {
            (Some(path), _) => (read_text(path)?, path.display().to_string()),
            (None, Some(token)) => (token.clone(), "the token setting".into()),
            (None, None) => return Ok(None),
        };
        match token.trim() {
            token if !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(Some(token.into())),
            _ => Err(CredentialsError::BadToken { place }),
        }
    }

    /// This process's own certificate chain and key.
    pub fn identity(&self) -> Result<Option<(&Path, &Path)>, CredentialsError> {
        match (&self.tls_cert, &self.tls_key) {
            (Some(cert), Some(key)) => Ok(Some((cert, key))),
            (None, None) => Ok(None),
            _ => Err(CredentialsError::HalfIdentity),
        }
    }
}
