//! Completing a session folder, once every worker's events are written.

use std::{collections::BTreeSet, fs, path::Path};

use fleetprof_common::{Caveat, Counter, Host};
use fleetprof_files::{Error, Result};

use crate::{
    events::{columns::ALL_TABLES, writer::write_empty},
    file::StoredFile,
    layout::{self, PROFILE_PB},
    manifest::Manifest,
    profile::{Events, Profile},
    tables,
};

impl Profile {
    /// Moves each worker's files under its host, and writes the counters. It then answers as an opened folder does.
    pub fn placed(mut self, mut counters: Vec<Counter>, mut manifest: Manifest) -> Result<Self> {
        manifest.files = place_files(&mut self)?;
        counters.sort_by(|a, b| (&a.host, &a.device, &a.name, a.time).cmp(&(&b.host, &b.device, &b.name, b.time)));
        counters.dedup();
        manifest.files.push(tables::write::write_counters(&self.path, &counters)?);
        Ok(Self { manifest: Some(manifest), ..self })
    }

    /// Writes the other tables of a [`Self::placed`] profile, and then its manifest.
    ///
    /// `write_profile_pb` runs beside the tables. It is given the path to write, and says if it left steps out.
    pub fn complete_folder(
        &self,
        write_profile_pb: impl FnOnce(&Path) -> Result<Option<Caveat>> + Send,
    ) -> Result<Manifest> {
        let mut manifest = self.manifest.clone().unwrap_or_default();
        if let Some(host) = self.summary.hosts.first() {
            add_empty_tables(&self.path, host, &mut manifest.files)?;
        }
        let (caveat, tables) =
            rayon::join(|| write_profile_pb(&self.path.join(PROFILE_PB)), || tables::write::write_all(self));
        manifest.files.extend(tables?);
        manifest.profile_pb_caveats = caveat?.into_iter().collect();
        manifest.summary = self.summary.clone();
        manifest.write(&self.path)?;
        Ok(manifest)
    }
}

/// Gives every worker's files their final paths, and lists them.
fn place_files(profile: &mut Profile) -> Result<Vec<StoredFile>> {
    let mut placed = Vec::new();
    let mut xspace_names = BTreeSet::new();
    for (worker, events) in profile.workers.iter().zip(&mut profile.events) {
        let Events::Files(files) = events else { continue };
        let host = &profile.summary.hosts[worker.host];
        for file in files {
            let path = match file.xspace_of {
                Some(_) => xspace_name(host, worker.place, &mut xspace_names),
                None => layout::final_part(&file.path, &host.name),
            };
            move_file(&profile.path, file, path)?;
            placed.push(file.clone());
        }
    }
    Ok(placed)
}

/// The host's name, and then what tells the worker from the others there.
fn xspace_name(host: &Host, place: usize, taken: &mut BTreeSet<String>) -> String {
    let worker = &host.workers[place];
    let has_own_rank = host.workers.iter().filter(|other| other.rank == worker.rank).count() == 1;
    let suffix = match worker.rank {
        _ if host.workers.len() == 1 => String::new(),
        Some(rank) if has_own_rank => format!("-{rank}"),
        _ => format!("-w{place}"),
    };
    let name = layout::final_xspace(&host.name, &suffix);
    if taken.insert(name.clone()) {
        return name;
    }
    // Rank 1 of host `a` and the only worker of host `a-1` come to one name. No escaped host has a plus.
    layout::final_xspace(&host.name, &format!("{suffix}+{}", worker.table_key))
}

/// Gives an empty part to each table that has none, since SQL engines refuse a pattern that matches no file.
fn add_empty_tables(folder: &Path, host: &Host, files: &mut Vec<StoredFile>) -> Result<()> {
    for table in ALL_TABLES {
        if !files.iter().any(|file| file.is_part_of(table.name)) {
            let mut file = write_empty(folder, table)?;
            let path = layout::final_part(&file.path, &host.name);
            move_file(folder, &mut file, path)?;
            files.push(file);
        }
    }
    Ok(())
}

fn move_file(folder: &Path, file: &mut StoredFile, new_path: String) -> Result<()> {
    let target = folder.join(&new_path);
    fs::create_dir_all(target.parent().unwrap_or(folder))
        .and_then(|()| fs::rename(folder.join(&file.path), &target))
        .map_err(Error::writing(&target))?;
    file.path = new_path;
    Ok(())
}
