//! Where a query's profile comes from: a path, a bucket, tfprof's file flags, or an aggregator.

use std::path::{Path, PathBuf};

use anyhow::Context;
use fleetprof_aggregator::bucket_url;
use fleetprof_collector::files::{self, Input};
use fleetprof_common::Profile;
use tempfile::TempDir;

use crate::{
    args::SourceArgs,
    client::Client,
    commands::{fetch, merge},
    output::UsageError,
    settings::Settings,
};

/// A profile, and the temporary folder that it may lie in.
pub(crate) struct Opened {
    pub(crate) profile: Profile,
    _scratch: Option<TempDir>,
}

pub(crate) fn scratch() -> anyhow::Result<TempDir> {
    tempfile::tempdir().context("cannot make a temporary folder. Check TMPDIR")
}

impl SourceArgs {
    fn path(&self) -> Option<&Path> {
        self.profile.as_deref().or(self.profile_path.as_deref())
    }

    /// The session's id, if the profile is an aggregator's. One that only the settings name does not take over a path that exists.
    pub(crate) fn session_id(&self, settings: &Settings) -> Option<String> {
        let is_remote =
            |path: &&Path| self.remote.aggregator.is_some() || (settings.agent.aggregator.is_some() && !path.exists());
        self.path().filter(|path| bucket_url(path).is_none()).filter(is_remote).map(|id| id.to_string_lossy().into())
    }

    /// The folder of each RunMetadata is its host, and the graph and the op log serve them all.
    fn inputs(&self) -> Vec<Input> {
        let of_host = |beside: &PathBuf, path: &PathBuf| Input {
            host: Some(files::host_of_loose_file(beside)),
            path: path.clone(),
        };
        let shared = || self.graph_path.iter().chain(&self.op_log_path);
        let places: Vec<&PathBuf> = if self.run_meta_path.is_empty() {
            shared().take(1).collect()
        } else {
            self.run_meta_path.iter().collect()
        };
        let graphs = places.into_iter().flat_map(|place| shared().map(move |path| of_host(place, path)));
        graphs.chain(self.run_meta_path.iter().map(|path| of_host(path, path))).collect()
    }

    pub(crate) fn open(&self, settings: &Settings) -> anyhow::Result<Opened> {
        if let Some(url) = self.path().and_then(bucket_url) {
            let scratch = scratch()?;
            crate::block_on(fetch::from_bucket(url, scratch.path(), settings))?;
            return Ok(Opened { profile: Profile::open(scratch.path())?, _scratch: Some(scratch) });
        }
        let session_id = self.session_id(settings);
        if let (Some(path), None) = (self.path(), &session_id) {
            return Ok(Opened { profile: Profile::open(path)?, _scratch: None });
        }
        let scratch = scratch()?;
        match (session_id, self.inputs()) {
            (Some(id), _) => crate::block_on(async {
                fetch::copy(&Client::from_args(&self.remote, settings).await?, &id, scratch.path()).await
            })?,
            (None, inputs) if inputs.is_empty() => {
                return Err(UsageError(
                    "no profile is named: give PROFILE, --profile_path, or --graph_path and --run_meta_path".into(),
                )
                .into());
            }
            // Only the tables are read, so profile.pb need hold no step.
            (None, inputs) => merge::into_folder(&inputs, None, scratch.path(), 0)?.0,
        };
        Ok(Opened { profile: Profile::open(scratch.path())?, _scratch: Some(scratch) })
    }
}
