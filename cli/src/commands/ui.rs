//! `ui`: the pages for stored sessions, with no aggregator running.

use std::{
    fs,
    path::{Path, PathBuf},
};

use fleetprof_aggregator::{AggregatorError, Ui, bucket_url};
use fleetprof_collector::files::Input;
use fleetprof_store::{MANIFEST, Manifest};

use super::{fetch, serve::interruption};
use crate::{
    args::UiArgs,
    cleanup,
    client::Client,
    offline,
    output::{self, Outcome},
    scratch::Scratch,
    settings::Settings,
};

const USUAL_ADDRESS: &str = "127.0.0.1:7422";
/// For when the usual one is taken.
const ANY_FREE_ADDRESS: &str = "127.0.0.1:0";

/// Each session's path as the user knows it, and its folder.
#[derive(Default)]
struct Sessions(Vec<(PathBuf, PathBuf)>);

/// The last `count` parts of a path.
fn tail(path: &Path, count: usize) -> String {
    let parts: Vec<_> = path.iter().filter(|part| *part != "/").map(|part| part.to_string_lossy()).collect();
    parts[parts.len().saturating_sub(count)..].join("/")
}

impl Sessions {
    fn add(&mut self, named: &Path, folder: PathBuf) {
        let whole = named.canonicalize().unwrap_or(named.into());
        if self.0.iter().all(|(known, _)| *known != whole) {
            self.0.push((whole, folder));
        }
    }

    fn add_folders(&mut self, folders: Vec<PathBuf>) {
        for folder in folders {
            self.add(&folder, folder.clone());
        }
    }

    /// An id is the shortest end of a path that no other session's has, as `before/profile` beside `after/profile`.
    fn with_ids(&self) -> Vec<(String, PathBuf)> {
        let id_of = |path: &Path| {
            let namesakes = self.0.iter().map(|(other, _)| other).filter(|it| it.file_name() == path.file_name());
            let others: Vec<_> = namesakes.filter(|other| *other != path).collect();
            let parts = path.iter().count();
            let is_unique = |&count: &usize| others.iter().all(|other| tail(other, count) != tail(path, count));
            tail(path, (1..parts).find(is_unique).unwrap_or(parts))
        };
        self.0.iter().map(|(path, folder)| (id_of(path), folder.clone())).collect()
    }
}

/// The session folders in a folder, oldest first.
fn sessions_in(root: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(root).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut folders: Vec<PathBuf> = entries.filter(|folder| Manifest::is_in(folder)).collect();
    let stored_at = |folder: &Path| folder.join(MANIFEST).metadata().and_then(|manifest| manifest.modified()).ok();
    folders.sort_by_cached_key(|folder| (stored_at(folder), folder.clone()));
    folders
}

/// What is not a session folder yet becomes one under `scratch`.
async fn gather(args: &UiArgs, settings: &Settings, scratch: &Path) -> anyhow::Result<Sessions> {
    let mut sessions = Sessions::default();
    if args.profiles.is_empty() {
        sessions.add_folders(sessions_in(&settings.aggregator.repository_root));
    }
    for (index, path) in args.profiles.iter().enumerate() {
        let is_remote = args.remote.aggregator.is_some() || (settings.agent.aggregator.is_some() && !path.exists());
        let stored = if Manifest::is_in(path) { vec![path.clone()] } else { sessions_in(path) };
        if !is_remote && !stored.is_empty() {
            sessions.add_folders(stored);
            continue;
        }
        let folder = scratch.join(index.to_string());
        fs::create_dir(&folder)?;
        if let Some(url) = bucket_url(path) {
            fetch::from_bucket(url, &folder, settings).await?;
        } else if is_remote {
            fetch::copy(&Client::from_args(&args.remote, settings).await?, &path.to_string_lossy(), &folder).await?;
        } else {
            tokio::task::block_in_place(|| offline::into_folder(&[Input { host: None, path: path.clone() }], &folder))?;
        }
        sessions.add(path, folder);
    }
    Ok(sessions)
}

pub(crate) async fn run(args: UiArgs, mut settings: Settings) -> anyhow::Result<Outcome> {
    let scratch = Scratch::new()?;
    let sessions = gather(&args, &settings, scratch.path()).await?.with_ids();
    if sessions.is_empty() {
        let root = settings.aggregator.repository_root.display();
        let note = format!("{root} has no session. Name a session folder or traces, as in `fleetprof ui PROFILE`");
        output::tell("note", &note);
    }
    settings.aggregator.insecure |= args.insecure;
    let bind = |address| Ui::bind(&settings.aggregator, address, sessions.clone());
    let ui = match bind(args.http.as_deref().unwrap_or(USUAL_ADDRESS)).await {
        Err(AggregatorError::Listen { .. }) if args.http.is_none() => bind(ANY_FREE_ADDRESS).await?,
        bound => bound?,
    };
    let interruption = interruption()?;
    cleanup::leave_signals_to_caller();
    output::print(format!("listening http={}\n", ui.address))?;
    let credentials = &settings.aggregator.credentials;
    let needs_tls = credentials.tls_cert.is_some() || (credentials.tls_from_token && !ui.address.ip().is_loopback());
    output::tell("open", &format!("{}://{}/", if needs_tls { "https" } else { "http" }, ui.address));
    tokio::select! {
        served = ui.serve() => served?,
        () = interruption => {}
    }
    Ok(Outcome::Whole)
}
