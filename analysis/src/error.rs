#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    /// The query is wrong for any profile.
    #[error("{0}")]
    Usage(String),
    /// It names a host, rank or step that this profile lacks.
    #[error("{0}")]
    NotInProfile(String),
    #[error(transparent)]
    Profile(#[from] fleetprof_common::Error),
}

impl QueryError {
    pub(crate) fn needs_folder(tool: &str) -> Self {
        Self::NotInProfile(format!("{tool} needs the session folder: a profile.pb holds only what tfprof's views use"))
    }
}
