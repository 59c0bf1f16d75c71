//! The one task that uploads sessions and removes them, so that the two never meet.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bytes::Bytes;
use fleetprof_common::{lock, now_ns, store::MANIFEST};
use tokio::time::{Instant, sleep, timeout};

use super::{
    claim::fingerprint,
    files,
    remote::Remote,
    retention::{self, Kept},
};
use crate::Shared;

const TICK: Duration = Duration::from_secs(1);
const SWEEP: Duration = Duration::from_secs(30);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// For the uploads that are left at shutdown.
const LAST_CHANCE: Duration = Duration::from_secs(20);

/// By id: when a failed upload is due again, and the pause before that.
type Pauses = BTreeMap<String, (Instant, Duration)>;

/// Never ends.
pub(crate) async fn upkeep(shared: Arc<Shared>) {
    let repository = &shared.repository;
    let (mut pauses, mut sweep, mut last_settled) = (Pauses::new(), Instant::now(), Vec::new());
    loop {
        if repository.remote.is_none() && !repository.retention.is_on() {
            return std::future::pending().await;
        }
        let settled = settled(&shared).await;
        if let Some(remote) = &repository.remote {
            upload(remote, &settled, &mut pauses).await;
        }
        if Instant::now() >= sweep || settled != last_settled {
            (sweep, last_settled) = (Instant::now() + SWEEP, settled);
            let is_current = match &repository.remote {
                Some(remote) => sweep_bucket(&shared, remote).await.inspect_err(|it| tracing::warn!("{it}")).is_ok(),
                None => false,
            };
            let shared = shared.clone();
            let _ = tokio::task::spawn_blocking(move || sweep_folder(&shared, is_current)).await;
        }
        sleep(TICK).await;
    }
}

/// For shutdown, once `upkeep` is dropped.
pub(crate) async fn upload_the_rest(shared: &Arc<Shared>) {
    let Some(remote) = &shared.repository.remote else { return };
    let settled = settled(shared).await;
    let _ = timeout(LAST_CHANCE, upload(remote, &settled, &mut Pauses::new())).await;
    for id in settled.iter().filter(|id| !remote.is_copy(id)) {
        tracing::warn!("session {id} is only in {}. The next start will upload it", remote.root.display());
    }
}

/// The whole local sessions that nothing writes to any more, in order of id.
async fn settled(shared: &Arc<Shared>) -> Vec<String> {
    let shared = shared.clone();
    let list = move || {
        let (root, mut ids) = (&shared.repository.root, retention::folders(&shared.repository.root));
        ids.retain(|id| retention::stored_ns(&root.join(id)).is_some() && shared.sessions.get(id).is_none());
        ids.sort();
        ids
    };
    tokio::task::spawn_blocking(list).await.unwrap_or_default()
}

async fn upload(remote: &Remote, settled: &[String], pauses: &mut Pauses) {
    let withdrawn = lock(&remote.withdrawn).clone();
    for (id, manifest) in withdrawn {
        let Ok(holder) = remote.bucket.holder(&id).await else { break };
        if holder != Some(fingerprint(&manifest)) || remove(remote, &id, manifest).await.is_ok() {
            lock(&remote.withdrawn).remove(&id);
        }
    }
    pauses.retain(|id, _| settled.contains(id));
    lock(&remote.failures).retain(|id, _| settled.contains(id));
    for id in settled.iter().filter(|id| !remote.is_copy(id)) {
        if pauses.get(id).is_some_and(|(due, _)| Instant::now() < *due) {
            continue;
        }
        match upload_one(remote, id).await {
            Ok(()) => {
                lock(&remote.failures).remove(id);
                tracing::info!("session {id} is uploaded to {}", remote.bucket.url(id));
            }
            Err(error) => {
                let pause = pauses.get(id).map_or(TICK, |(_, last)| (*last * 2).min(LONGEST_PAUSE));
                tracing::warn!("session {id} is not uploaded: {error}. The next try is in {} s", pause.as_secs());
                pauses.insert(id.clone(), (Instant::now() + pause, pause));
                lock(&remote.failures).insert(id.clone(), error);
            }
        }
    }
}

/// The local folder counts as a copy only once the session has been seen in the bucket.
async fn upload_one(remote: &Remote, id: &str) -> Result<(), String> {
    let folder = remote.root.join(id);
    finish_removal(remote, id).await?;
    let fingerprint = remote.bucket.upload(id, &folder).await?;
    if !remote.list(id).await? {
        return Err(format!("{} does not give back what was written to it", remote.bucket.url(id)));
    }
    remote.mark_as_copy(id, &folder, &fingerprint)
}

async fn remove(remote: &Remote, id: &str, manifest: Bytes) -> Result<(), String> {
    lock(&remote.listed).remove(id);
    remote.bucket.remove(id, manifest).await
}

async fn finish_removal(remote: &Remote, id: &str) -> Result<(), String> {
    match remote.bucket.condemned(id).await? {
        Some(manifest) => remove(remote, id, manifest).await,
        None => Ok(()),
    }
}

fn log_removal(session: &Kept, place: impl std::fmt::Display, reason: &str) {
    tracing::info!("removed session {} ({} bytes) from {place}: {reason}", session.id, session.bytes);
}

async fn sweep_bucket(shared: &Shared, remote: &Remote) -> Result<(), String> {
    let (condemned, retention) = (remote.refresh().await?, &shared.repository.retention);
    for id in condemned.iter().filter(|_| retention.is_on()) {
        match finish_removal(remote, id).await {
            Ok(()) => tracing::info!("removed what was left of {}", remote.bucket.url(id)),
            Err(error) => tracing::warn!("{error}"),
        }
    }
    let sessions = lock(&remote.listed).values().map(|listed| listed.kept.clone()).collect();
    for (session, reason) in retention.expired(sessions, now_ns()) {
        // The id may have passed to a newer session since it was listed.
        let Some((manifest, stored_ns)) = remote.bucket.read(&session.id, MANIFEST).await? else { continue };
        if stored_ns != session.stored_ns || !remote.bucket.is_original(&session.id, &manifest).await? {
            remote.list(&session.id).await?;
            continue;
        }
        // One that is locked in the bucket must not keep the rest there.
        match remove(remote, &session.id, manifest).await {
            Ok(()) => log_removal(&session, remote.bucket.url(""), &reason),
            Err(error) => tracing::warn!("{error}"),
        }
    }
    Ok(())
}

/// Blocks. `is_current` says that the bucket has just been listed.
fn sweep_folder(shared: &Shared, is_current: bool) {
    let (root, ids) = (&shared.repository.root, retention::folders(&shared.repository.root));
    for id in &ids {
        let folder = root.join(id);
        let Ok(manifest) = files::condemned(&folder) else { continue };
        let is_cached = shared.repository.remote.as_ref().is_some_and(|remote| remote.is_copy(id));
        if (is_cached || files::is_original(&folder, &manifest))
            && let Err(error) = files::clear(&folder)
        {
            tracing::warn!("cannot remove {}: {error}", folder.display());
        }
    }
    if let Some(remote) = &shared.repository.remote {
        return remote.trim_cache(is_current);
    }
    let closed = ids.iter().filter(|id| shared.sessions.get(id).is_none());
    let sessions = closed.filter_map(|id| retention::measure(root, id)).collect();
    for (session, reason) in shared.repository.retention.expired(sessions, now_ns()) {
        let folder = root.join(&session.id);
        match files::condemn(&folder).and_then(|()| files::clear(&folder)) {
            Ok(()) => log_removal(&session, root.display(), &reason),
            Err(error) => tracing::warn!("cannot remove {}: {error}", folder.display()),
        }
    }
}
