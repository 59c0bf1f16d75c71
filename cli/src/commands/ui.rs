//! `ui`: the pages for stored sessions, with no aggregator running.

use std::{
    fs,
    path::{Path, PathBuf},
};

use fleetprof_aggregator::{AggregatorError, Ui};
use fleetprof_collector::files::Input;
use fleetprof_common::store::{MANIFEST, Manifest};

use super::{fetch, merge, serve::interruption};
use crate::{
    args::UiArgs,
    client::Client,
    output::{self, Outcome, UsageError},
    settings::Settings,
};

const USUAL_ADDRESS: &str = "127.0.0.1:7422";

/// The session folders in a folder, oldest first.
fn sessions_in(root: &Path) -> Vec<PathBuf> {
    let folders = fs::read_dir(root).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut folders: Vec<PathBuf> = folders.filter(|folder| Manifest::is_in(folder)).collect();
    folders.sort_by_cached_key(|folder| {
        (folder.join(MANIFEST).metadata().and_then(|it| it.modified()).ok(), folder.clone())
    });
    folders
}

/// Each session's id and folder. What is not a session folder yet becomes one under `scratch`.
async fn gather(args: &UiArgs, settings: &Settings, scratch: &Path) -> anyhow::Result<Vec<(String, PathBuf)>> {
    let (mut sessions, root) = (Vec::<(String, PathBuf)>::new(), &settings.aggregator.repository_root);
    let mut add = |named: &Path, folder: PathBuf| {
        let whole = named.canonicalize().unwrap_or(named.into());
        let name = whole.file_name().unwrap_or("session".as_ref()).to_string_lossy();
        let mut ids = [name.to_string()].into_iter().chain((2..).map(|copy| format!("{name}_{copy}")));
        sessions.push((ids.find(|id| sessions.iter().all(|known| known.0 != *id)).unwrap_or_default(), folder));
    };
    if args.profiles.is_empty() {
        sessions_in(root).into_iter().for_each(|folder| add(&folder.clone(), folder));
    }
    for (index, path) in args.profiles.iter().enumerate() {
        let is_remote = args.remote.aggregator.is_some() || (settings.agent.aggregator.is_some() && !path.exists());
        let stored = if Manifest::is_in(path) { vec![path.clone()] } else { sessions_in(path) };
        if !is_remote && !stored.is_empty() {
            stored.into_iter().for_each(|folder| add(&folder.clone(), folder));
            continue;
        }
        let folder = scratch.join(index.to_string());
        fs::create_dir(&folder)?;
        if let Some(url) = fleetprof_aggregator::bucket_url(path) {
            fetch::from_bucket(url, &folder, settings).await?;
        } else if is_remote {
            fetch::copy(&Client::from_args(&args.remote, settings).await?, &path.to_string_lossy(), &folder).await?;
        } else {
            tokio::task::block_in_place(|| {
                merge::into_folder(&[Input { host: None, path: path.clone() }], None, &folder, 0)
            })?;
        }
        add(path, folder);
    }
    Ok(sessions)
}

pub(crate) async fn run(args: UiArgs, mut settings: Settings) -> anyhow::Result<Outcome> {
    let scratch = crate::source::scratch()?;
    let sessions = gather(&args, &settings, scratch.path()).await?;
    if sessions.is_empty() {
        let root = settings.aggregator.repository_root.display();
        output::tell(
            "note",
            &format!("{root} has no session. Name a session folder or traces, as in `fleetprof ui PROFILE`"),
        );
    }
    settings.aggregator.insecure |= args.insecure;
    let bind = |address| Ui::bind(&settings.aggregator, address, sessions.clone());
    let ui = match bind(args.http.as_deref().unwrap_or(USUAL_ADDRESS)).await {
        Err(AggregatorError::Listen { .. }) if args.http.is_none() => bind("127.0.0.1:0").await?,
        Err(AggregatorError::Settings(faults)) => return Err(UsageError(faults).into()),
        Err(AggregatorError::Serve(error)) => anyhow::bail!("{error}"),
        other => other?,
    };
    let interruption = interruption()?;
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
