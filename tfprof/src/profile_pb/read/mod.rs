//! Opening a `ProfileProto`: ours, one of today's tfprof, or one of its 2017 release.

mod assemble;
mod damage;
mod definer;
mod foreign;
mod layout;
mod raw;
mod spans;

use std::path::Path;

use fleetprof_files::{
    Error, Result,
    content::{self, Format},
};
use fleetprof_proto::wire::fields;
use fleetprof_store::Profile;
use raw::RawProfile;

use super::schema::{SHARES, SUMMARY_FORMAT};

/// Opens a session folder, its `profile.pb`, or a profile that tfprof saved.
pub fn open(path: &Path) -> Result<Profile> {
    if path.is_dir() {
        return Profile::open(path);
    }
    let bytes = read_file(path)?;
    let raw = RawProfile::split(&bytes).map_err(|damage| Error::damaged(path, damage))?;
    if let Some(version) = raw.shares.as_ref().map(|shares| shares.format_version).filter(|&it| it > SUMMARY_FORMAT) {
        let problem =
            format!("has format version {version}, and this fleetprof reads up to {SUMMARY_FORMAT}. Upgrade fleetprof");
        return Err(Error::unusable(path, problem));
    }
    assemble::assemble(path, raw, &host_named_by(path)).map_err(|damage| Error::damaged(path, damage))
}

/// The wire form of the `ProfileProto` in the file.
fn read_file(path: &Path) -> Result<Vec<u8>> {
    let format = content::detect(path)?;
    if let Some(other) = format.filter(|&format| format != Format::Profile) {
        let name = other.short_name();
        let problem = format!("is a {name}, not a profile. Make one with `fleetprof merge FILE... --out PROFILE`");
        return Err(Error::unusable(path, problem));
    }
    let mut bytes = Vec::new();
    content::read_message(path, Format::Profile, &mut bytes)?;
    if bytes.is_empty() {
        return Err(Error::unusable(path, "is empty. Save the profile again"));
    }
    // A file of ours with no nodes is known only by our own field.
    if format.is_none() && !fields(&bytes).any(|field| matches!(field, Ok((SHARES, _)))) {
        let problem = "is not a profile. Give a session folder, a profile.pb or a profile that tfprof saved";
        return Err(Error::unusable(path, problem));
    }
    Ok(bytes)
}

/// tfprof's own files name no host. `profile.worker0.pb.gz` is `worker0`, and a plain `profile.pb` is its folder.
fn host_named_by(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let stem = [".gz", ".zst", ".pb"].iter().fold(&*name, |name, suffix| name.strip_suffix(suffix).unwrap_or(name));
    let in_name = stem.strip_prefix("profile.").filter(|host| !host.is_empty()).map(String::from);
    let of_folder = || Some(path.canonicalize().ok()?.parent()?.file_name()?.to_string_lossy().into_owned());
    in_name.or_else(of_folder).unwrap_or_else(|| "localhost".into())
}
