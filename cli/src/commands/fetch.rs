//! `fetch`.

use std::{
    fs::{self, File},
    io::Write,
    path::{Component, Path},
};

use anyhow::{bail, ensure};
use fleetprof_aggregator::{bucket_url, download};
use fleetprof_common::{Error, store::Manifest};
use fleetprof_proto::v1::SessionRef;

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
    output::caveats(&manifest.summary.caveats_for(|_| true));
    output::print_path(&args.out).map(|()| Outcome::Whole)
}

pub(crate) async fn from_bucket(url: &str, out: &Path, settings: &Settings) -> anyhow::Result<Manifest> {
    download(url, settings.aggregator.s3_instance_credentials, out).await.map_err(anyhow::Error::msg)?;
    Ok(Manifest::read(out)?)
}

pub(crate) async fn copy(client: &Client, id: &str, out: &Path) -> anyhow::Result<Manifest> {
    let explain = |status| client.explain(status);
    let mut chunks =
        client.sessions().fetch_session(SessionRef { session_id: id.into() }).await.map_err(explain)?.into_inner();
    let (mut progress, mut copied, mut total) = (Progress::new(), 0, 0);
    while let Some(chunk) = chunks.message().await.map_err(explain)? {
        if !Path::new(&chunk.path).components().all(|part| matches!(part, Component::Normal(_))) {
            bail!("the aggregator sent a file named '{}', outside the session's folder", chunk.path);
        }
        let path = out.join(&chunk.path);
        let opened = fs::create_dir_all(path.parent().unwrap_or(out))
            .and_then(|()| File::options().create(true).append(true).open(&path));
        opened.and_then(|mut file| file.write_all(&chunk.data)).map_err(Error::writing(&path))?;
        (copied, total) = (copied + chunk.data.len() as u64, chunk.session_bytes);
        progress.set(format!("fetching {id}: {} of {} MB", copied >> 20, total >> 20));
    }
    ensure!(copied == total, "only {copied} of session {id}'s {total} bytes arrived. Fetch it again");
    Ok(Manifest::read(out)?)
}
