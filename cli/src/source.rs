//! Where a query's profile comes from: a session folder, a profile.pb, traces, a bucket, or an aggregator.

use std::path::{Path, PathBuf};

use fleetprof_aggregator::{bucket_url, merge::Kept};
use fleetprof_collector::files::{self, Input};
use fleetprof_files::{
    content::{self, Format},
    is_session_folder,
};
use fleetprof_store::Profile;

use crate::{
    args::SourceArgs,
    client::Client,
    commands::fetch,
    offline::{self, Destination},
    output::UsageError,
    runtime::block_on,
    scratch::Scratch,
    settings::Settings,
};

/// What a session folder holds before it has its manifest, or after it has lost that.
const SIGNS_OF_A_SESSION: [&str; 2] = ["journal", "nodes.parquet"];

/// A profile, and the temporary folder that it may lie in.
pub(crate) struct Opened {
    pub(crate) profile: Profile,
    _scratch: Option<Scratch>,
}

impl Opened {
    /// `fill` writes a session into the folder that it is given.
    fn temporary<T>(fill: impl FnOnce(&Path) -> anyhow::Result<T>) -> anyhow::Result<Self> {
        let scratch = Scratch::new()?;
        fill(scratch.path())?;
        Ok(Self { profile: Profile::open(scratch.path())?, _scratch: Some(scratch) })
    }
}

impl SourceArgs {
    fn path(&self) -> Option<&Path> {
        self.profile.as_deref().or(self.profile_path.as_deref())
    }

    /// The session's id, if the profile is an aggregator's. An aggregator that only the settings name does not take
    /// over a path that exists.
    pub(crate) fn session_id(&self, settings: &Settings) -> Option<String> {
        let path = self.path().filter(|path| bucket_url(path).is_none() && self.more_inputs.is_empty())?;
        let exists = || Input::parse(path).path.exists();
        let is_remote = self.remote.aggregator.is_some() || (settings.agent.aggregator.is_some() && !exists());
        is_remote.then(|| path.to_string_lossy().into())
    }

    pub(crate) fn open(&self, settings: &Settings) -> anyhow::Result<Opened> {
        self.open_keeping(Kept::Events, settings)
    }

    /// `kept` applies to traces, which are merged first.
    pub(crate) fn open_keeping(&self, kept: Kept, settings: &Settings) -> anyhow::Result<Opened> {
        if let Some(id) = self.session_id(settings) {
            return Opened::temporary(|folder| {
                block_on(async { fetch::copy(&Client::from_args(&self.remote, settings).await?, &id, folder).await })
            });
        }
        let inputs = self.inputs();
        if let [Input { host: None, path }] = &inputs[..] {
            if let Some(url) = bucket_url(path) {
                return Opened::temporary(|folder| block_on(fetch::from_bucket(url, folder, settings)));
            }
            if is_profile(path) {
                return Ok(Opened { profile: fleetprof_tfprof::open(path)?, _scratch: None });
            }
        }
        if inputs.is_empty() {
            let fix = "give PROFILE, --profile_path, or --graph_path and --run_meta_path";
            return Err(UsageError(format!("no profile is named: {fix}")).into());
        }
        let scratch = Scratch::new()?;
        let (profile, _) = offline::merge(&inputs, None, Destination::temporary(scratch.path(), kept)?)?;
        Ok(Opened { profile, _scratch: Some(scratch) })
    }

    fn inputs(&self) -> Vec<Input> {
        match self.path() {
            Some(path) => {
                [path].into_iter().chain(self.more_inputs.iter().map(PathBuf::as_path)).map(Input::parse).collect()
            }
            None => self.inputs_of_tfprofs_flags(),
        }
    }

    /// The folder of each RunMetadata is its host, and the graph and the op log serve them all.
    fn inputs_of_tfprofs_flags(&self) -> Vec<Input> {
        let shared: Vec<&PathBuf> = self.graph_path.iter().chain(&self.op_log_path).collect();
        let mut inputs = Vec::new();
        let mut add_host_of = |own: &PathBuf| {
            let host = files::host_of_loose_file(own);
            let paths = shared.iter().copied().filter(|path| *path != own).chain([own]);
            inputs.extend(paths.map(|path| Input { host: Some(host.clone()), path: path.clone() }));
        };
        match (&self.run_meta_path[..], shared.first()) {
            ([], Some(first)) => add_host_of(first),
            (runs, _) => runs.iter().for_each(add_host_of),
        }
        inputs
    }
}

/// Whether the path is meant as a profile, so that it is opened as it is. A broken one then says what is wrong with it.
fn is_profile(path: &Path) -> bool {
    if path.is_dir() {
        is_session_folder(path) || SIGNS_OF_A_SESSION.iter().any(|name| path.join(name).is_file())
    } else {
        !path.is_file() || matches!(content::detect(path), Ok(Some(Format::Profile)))
    }
}
