//! Walks the inputs, and keeps each file that is to be read once.

use std::path::{Path, PathBuf};

use fleetprof_common::caveat::FileCaveat;
use fleetprof_files::Error;
use rayon::prelude::*;

use super::{
    copies,
    input::{Input, ShownPaths},
    listing::{self, Unlisted},
    names, own_output,
    sort::{Entry, Sorted, sort_file},
};

/// Linux's `ELOOP`, for which the standard library has no stable name.
const TOO_MANY_LINKS: i32 = 40;

/// The entries of each input. `notes` gets one for each kind of thing that is skipped.
pub(super) fn entries_by_input(
    inputs: &[Input],
    is_own_profile: &dyn Fn(&Path) -> bool,
    shown: &ShownPaths,
    notes: &mut Vec<FileCaveat>,
) -> Result<Vec<Vec<Entry>>, Error> {
    let mut entries = Vec::new();
    for (index, input) in inputs.iter().enumerate() {
        let mut own = entries_of(input, index, shown, notes)?;
        let skipped = own_output::remove(&mut own, inputs, is_own_profile);
        if !skipped.is_empty() {
            notes.push(FileCaveat::OwnOutputSkipped { paths: shown.of_each(&skipped) });
        }
        entries.append(&mut own);
    }
    let mut by_input: Vec<Vec<Entry>> = inputs.iter().map(|_| Vec::new()).collect();
    for entry in copies::remove(entries, inputs, shown, notes) {
        by_input[entry.input].push(entry);
    }
    Ok(by_input)
}

fn entries_of(
    input: &Input,
    index: usize,
    shown: &ShownPaths,
    notes: &mut Vec<FileCaveat>,
) -> Result<Vec<Entry>, Error> {
    let is_folder = input.path.metadata().map_err(Error::reading(&input.path))?.is_dir();
    let listing = listing::list(&input.path);
    if !listing.skipped_links.is_empty() {
        notes.push(FileCaveat::LinksSkipped { links: shown.of_each(&listing.skipped_links) });
    }
    let sort = |listed: Result<PathBuf, Unlisted>| {
        let (sorted, path) = match listed {
            Ok(path) if path.is_dir() => (Sorted::Profile, path),
            Ok(path) => (sort_file(&path, !is_folder, shown), path),
            Err(Unlisted { path, .. }) if is_harmless_broken_link(&path) => (Sorted::Other, path),
            Err(Unlisted { path, cause }) => (Sorted::Unusable(shown.loss(Error::reading(&path)(cause))), path),
        };
        Entry { input: index, path, sorted }
    };
    Ok(listing.paths.into_par_iter().map(sort).collect())
}

/// A link that goes round in a circle, or a `latest` link whose target is gone, loses no trace. Any other broken link
/// may stand for a host whose disk is not mounted, and is a loss.
fn is_harmless_broken_link(path: &Path) -> bool {
    let Err(error) = path.metadata() else { return false };
    let is_loop = error.raw_os_error() == Some(TOO_MANY_LINKS);
    path.is_symlink() && (is_loop || names::plain_name(path).starts_with("latest"))
}
