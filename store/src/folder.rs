//! Writing and opening a whole session folder.

use std::{fs, path::Path};

use foldhash::HashMap;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::{Manifest, profile_pb, tables};
use crate::{Counter, Error, Profile, Result, Worker, profile::Events};

pub const PROFILE_PB: &str = "profile.pb";
pub const DEFAULT_PROFILE_PB_BYTES: u64 = 256 << 20;

/// DuckDB and Spark undo this escaping when they read a `host=` folder's name.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
const MAX_HOST_FOLDER_BYTES: usize = 240;

/// Completes a folder in which each worker's [`EventWriter`](super::EventWriter) has finished.
pub fn write(
    folder: &Path,
    mut profile: Profile,
    mut counters: Vec<Counter>,
    mut manifest: Manifest,
    profile_pb_bytes: u64,
) -> Result<Manifest> {
    profile.path = folder.into();
    for worker in &mut profile.workers {
        let mut host = utf8_percent_encode(&profile.summary.hosts[worker.host].name, ESCAPED).to_string();
        host.truncate(MAX_HOST_FOLDER_BYTES);
        if let Some(file) = &mut worker.xspace {
            // xprof takes the host from the file's name.
            let of = &profile.summary.hosts[worker.host];
            let rank = of.workers[worker.place]
                .rank
                .filter(|_| of.workers.iter().filter(|other| other.rank == of.workers[worker.place].rank).count() == 1);
            let suffix = if of.workers.len() == 1 {
                String::new()
            } else {
                rank.map_or(format!("-w{}", worker.place), |rank| format!("-{rank}"))
            };
            let from = folder
                .join(std::mem::replace(&mut file.path, format!("{}{suffix}.xplane.pb", &host[..host.len().min(200)])));
            fs::rename(&from, folder.join(&file.path)).map_err(Error::writing(&from))?;
            manifest.files.push(file.clone());
        }
        for events in &mut worker.events {
            let Events::File(file) = events else { continue };
            let (from, parent) = (folder.join(&file.path), format!("events/host={host}"));
            file.path = format!("{parent}/{}", file.path);
            let to = folder.join(&file.path);
            fs::create_dir_all(folder.join(parent))
                .and_then(|()| fs::rename(from, &to))
                .map_err(Error::writing(&to))?;
            manifest.files.push(file.clone());
        }
    }
    counters.sort_by(|a, b| (&a.host, &a.device, &a.name, a.time_ns).cmp(&(&b.host, &b.device, &b.name, b.time_ns)));
    counters.dedup();
    let (caveat, tables) = rayon::join(
        || profile_pb::write(&profile, &folder.join(PROFILE_PB), profile_pb_bytes, None),
        || tables::write_all(folder, &profile, &counters),
    );
    manifest.files.extend(tables?);
    manifest.profile_pb_caveat = caveat?;
    manifest.summary = profile.summary;
    manifest.write(folder)?;
    Ok(manifest)
}

pub(crate) fn open(folder: &Path) -> Result<Profile> {
    let mut manifest = Manifest::read(folder)?;
    let summary = std::mem::take(&mut manifest.summary);
    let mut profile =
        Profile { workers: Worker::listed_in(&summary), summary, path: folder.into(), ..Profile::default() };
    tables::read_all(folder, &manifest, &mut profile)?;
    let index_of: HashMap<u32, usize> =
        (0..profile.workers.len()).map(|index| (profile.info(index).id, index)).collect();
    for file in &manifest.files {
        if let Some(&worker) = file.xspace_of.and_then(|id| index_of.get(&id)) {
            profile.workers[worker].xspace = Some(file.clone());
        }
        if let Some(&worker) = file.worker.and_then(|id| index_of.get(&id)) {
            profile.workers[worker].events.push(Events::File(file.clone()));
        }
    }
    profile.manifest = Some(manifest);
    Ok(profile)
}
