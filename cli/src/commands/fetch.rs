//! `fetch`.

use std::{
    fs::{self, File},
    io::Write,
    path::{Component, Path},
};

use anyhow::bail;
use fleetprof_aggregator::{bucket_url, download};
use fleetprof_files::Error;
use fleetprof_proto::v1::{FileChunk, SessionRef};
use fleetprof_store::Manifest;

use crate::{
    args::FetchArgs,
    client::Client,
    output::{self, NewFolder, Outcome, Progress},
    settings::Settings,
};

pub(crate) async fn run(args: FetchArgs, settings: &Settings) -> anyhow::Result<Outcome> {
    let folder = NewFolder::create(&args.out)?;
    let manifest = match bucket_url(args.session_id.as_ref()) {
        Some(url) => from_bucket(url, &args.out, settings).await?,
        None => copy(&Client::from_args(&args.remote, settings).await?, &args.session_id, &args.out).await?,
    };
    folder.keep();
    output::caveats(manifest.summary.caveats_for(|_| true));
    output::print_path(&args.out).map(|()| Outcome::Whole)
}

pub(crate) async fn from_bucket(url: &str, out: &Path, settings: &Settings) -> anyhow::Result<Manifest> {
    download(url, settings.aggregator.s3_instance_credentials, out).await?;
    Ok(Manifest::read(out)?)
}

/// Copies a stored session from an aggregator into an empty folder.
pub(crate) async fn copy(client: &Client, id: &str, out: &Path) -> anyhow::Result<Manifest> {
    let explain = |status| client.explain(status);
    let session = SessionRef { session_id: id.into() };
    let mut chunks = client.sessions().fetch_session(session).await.map_err(explain)?.into_inner();
    let mut progress = Progress::new();
    let mut copied_bytes = 0;
    let mut total_bytes = 0;
    while let Some(chunk) = chunks.message().await.map_err(explain)? {
        append(&chunk, out)?;
        copied_bytes += chunk.data.len() as u64;
        total_bytes = chunk.session_bytes;
        progress.set(format!("fetching {id}: {} of {} MB", copied_bytes >> 20, total_bytes >> 20));
    }
    if copied_bytes != total_bytes {
        bail!("only {copied_bytes} of session {id}'s {total_bytes} bytes arrived. Fetch it again");
    }
    Ok(Manifest::read(out)?)
}

fn append(chunk: &FileChunk, out: &Path) -> anyhow::Result<()> {
    if !Path::new(&chunk.path).components().all(|part| matches!(part, Component::Normal(_))) {
        bail!("the aggregator sent a file named '{}', outside the session's folder", chunk.path);
    }
    let path = out.join(&chunk.path);
    let opened = fs::create_dir_all(path.parent().unwrap_or(out))
        .and_then(|()| File::options().create(true).append(true).open(&path));
    Ok(opened.and_then(|mut file| file.write_all(&chunk.data)).map_err(Error::writing(&path))?)
}
