//! Why a server does not start, or stops.

use std::{io, net::SocketAddr};

use fleetprof_files::BadSettings;

use crate::repository::RepositoryError;

#[derive(Debug, thiserror::Error)]
pub enum AggregatorError {
    #[error(transparent)]
    Settings(#[from] BadSettings),
    #[error("cannot listen on {address}: {cause}. Choose another address with {flag}; port 0 picks a free one")]
    Listen { address: SocketAddr, flag: &'static str, cause: io::Error },
    #[error(transparent)]
    Repository(#[from] RepositoryError),
    /// The session that `ui` opens first cannot be read.
    #[error(transparent)]
    Unreadable(Box<dyn std::error::Error + Send + Sync>),
    #[error("the server stopped: {0}")]
    Serve(Box<dyn std::error::Error + Send + Sync>),
}
