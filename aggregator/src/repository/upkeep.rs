//! The one task that uploads sessions and removes them, so that the two never meet.

use std::{fmt::Display, sync::Arc, time::Duration};

use fleetprof_common::{lock, now_ns};
use fleetprof_store::MANIFEST;
use tokio::time::{Instant, sleep, timeout};

use super::{
    error::RepositoryError,
    files, local,
    remote::Remote,
    retention::{Expired, Retention},
    upload::Retries,
};
use crate::Shared;

/// How often it looks for new sessions.
const POLL_PERIOD: Duration = Duration::from_secs(1);
/// How often it applies the limits while no session is added.
const SWEEP_PERIOD: Duration = Duration::from_secs(30);
/// For the uploads that are left at shutdown.
const SHUTDOWN_UPLOAD_TIME: Duration = Duration::from_secs(20);

/// Never ends.
pub(crate) async fn upkeep(shared: Arc<Shared>) {
    let repository = &shared.repository;
    if repository.remote.is_none() && !repository.retention.is_on() {
        return std::future::pending().await;
    }
    let mut retries = Retries::default();
    let mut next_sweep = Instant::now();
    let mut finished_at_last_sweep = Vec::new();
    loop {
        let finished = finished_sessions(&shared).await;
        if let Some(remote) = &repository.remote {
            remote.upload_all(&finished, &mut retries).await;
        }
        if Instant::now() >= next_sweep || finished != finished_at_last_sweep {
            next_sweep = Instant::now() + SWEEP_PERIOD;
            finished_at_last_sweep = finished;
            sweep(shared.clone()).await;
        }
        sleep(POLL_PERIOD).await;
    }
}

/// For shutdown, once `upkeep` is dropped.
pub(crate) async fn upload_the_rest(shared: &Arc<Shared>) {
    let Some(remote) = &shared.repository.remote else { return };
    let finished = finished_sessions(shared).await;
    let _ = timeout(SHUTDOWN_UPLOAD_TIME, remote.upload_all(&finished, &mut Retries::default())).await;
    for id in finished.iter().filter(|id| !remote.cache.is_copy(id)) {
        tracing::warn!("session {id} is only in {}. The next start will upload it", remote.cache.root.display());
    }
}

/// The whole local sessions that nothing writes to any more, in order of id.
async fn finished_sessions(shared: &Arc<Shared>) -> Vec<String> {
    let shared = shared.clone();
    let list = move || {
        let root = &shared.repository.root;
        let mut ids = local::folders(root);
        ids.retain(|id| local::stored_ns(&root.join(id)).is_some() && shared.sessions.get(id).is_none());
        ids.sort();
        ids
    };
    tokio::task::spawn_blocking(list).await.unwrap_or_default()
}

async fn sweep(shared: Arc<Shared>) {
    let mut is_listing_current = false;
    if let Some(remote) = &shared.repository.remote {
        match sweep_bucket(remote, &shared.repository.retention).await {
            Ok(()) => is_listing_current = true,
            Err(error) => tracing::warn!("{error}"),
        }
    }
    let on_disk = move || {
        finish_removals(&shared);
        match &shared.repository.remote {
            Some(remote) => remote.cache.trim(|id| is_listing_current && !lock(&remote.listed).contains_key(id)),
            None => sweep_folder(&shared),
        }
    };
    let _ = tokio::task::spawn_blocking(on_disk).await;
}

fn log_removal(Expired { session, reason }: &Expired, place: impl Display) {
    tracing::info!("removed session {} ({} bytes) from {place}: {reason}", session.id, session.bytes);
}

async fn sweep_bucket(remote: &Remote, retention: &Retention) -> Result<(), RepositoryError> {
    let half_removed = remote.refresh().await?;
    if !retention.is_on() {
        return Ok(());
    }
    for id in &half_removed {
        match remote.finish_removal(id).await {
            Ok(()) => tracing::info!("removed what was left of {}", remote.bucket.url(id)),
            Err(error) => tracing::warn!("{error}"),
        }
    }
    let sessions = lock(&remote.listed).values().map(|listed| listed.stored.clone()).collect();
    for expired in retention.expired(sessions, now_ns()) {
        let id = &expired.session.id;
        let Some(manifest) = remote.bucket.read(id, MANIFEST).await? else { continue };
        // The id may have passed to a newer session since it was listed.
        if manifest.modified_ns != expired.session.stored_ns || !remote.bucket.is_original(id, &manifest.bytes).await? {
            remote.list(id).await?;
            continue;
        }
        // One that is locked in the bucket must not keep the rest there.
        match remote.remove(id, manifest.bytes).await {
            Ok(()) => log_removal(&expired, remote.bucket.url("")),
            Err(error) => tracing::warn!("{error}"),
        }
    }
    Ok(())
}

/// Takes up the removals from this machine's disk that were cut short. Blocks.
fn finish_removals(shared: &Shared) {
    let repository = &shared.repository;
    for id in local::folders(&repository.root) {
        let folder = repository.root.join(&id);
        let Ok(manifest) = files::unfinished_removal(&folder) else { continue };
        let is_cached = repository.remote.as_ref().is_some_and(|remote| remote.cache.is_copy(&id));
        if (is_cached || files::is_original(&folder, &manifest))
            && let Err(error) = files::finish_removal(&folder)
        {
            tracing::warn!("cannot remove {}: {error}", folder.display());
        }
    }
}

/// Blocks.
fn sweep_folder(shared: &Shared) {
    let root = &shared.repository.root;
    let closed = local::folders(root).into_iter().filter(|id| shared.sessions.get(id).is_none());
    let sessions = closed.filter_map(|id| local::measure(root, &id)).collect();
    for expired in shared.repository.retention.expired(sessions, now_ns()) {
        let folder = root.join(&expired.session.id);
        match files::remove(&folder) {
            Ok(()) => log_removal(&expired, root.display()),
            Err(error) => tracing::warn!("cannot remove {}: {error}", folder.display()),
        }
    }
}
