//! Lists the files under a folder. Links are followed, but never into a folder that is listed anyway.

use std::{
    collections::BTreeSet,
    io,
    path::{Path, PathBuf},
};

use fleetprof_files::is_session_folder;
use walkdir::WalkDir;

#[derive(Default)]
pub(super) struct Listing {
    /// The files and the session folders in name order, and what could not be listed.
    pub(super) paths: Vec<Result<PathBuf, Unlisted>>,
    /// Links to folders that were not followed.
    pub(super) skipped_links: Vec<PathBuf>,
}

pub(super) struct Unlisted {
    pub(super) path: PathBuf,
    pub(super) cause: io::Error,
}

/// Hidden files are the editor's or the operating system's.
pub(super) fn is_hidden(name: &std::ffi::OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".") || name == "__MACOSX"
}

/// The real paths of the folders whose files are being listed.
struct Covered(BTreeSet<PathBuf>);

impl Covered {
    fn holds(&self, folder: &Path) -> bool {
        for ancestor in folder.ancestors() {
            if self.0.contains(ancestor) {
                return true;
            }
            if ancestor.file_name().is_some_and(is_hidden) {
                break;
            }
        }
        false
    }
}

pub(super) fn list(root: &Path) -> Listing {
    let real_root = root.canonicalize().unwrap_or_else(|_| root.into());
    let mut covered = Covered([real_root.clone()].into());
    let is_visible = |entry: &walkdir::DirEntry| entry.depth() == 0 || !is_hidden(entry.file_name());
    let mut entries = WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_visible);
    let mut listing = Listing::default();
    while let Some(entry) = entries.next() {
        let entry = match entry {
            Ok(entry) => entry,
            Err(error) => {
                let path = error.path().unwrap_or(root).to_owned();
                match error.into_io_error() {
                    Some(cause) => listing.paths.push(Err(Unlisted { path, cause })),
                    // The only other error is a link back to a folder above.
                    None => listing.skipped_links.push(path),
                }
                continue;
            }
        };
        let is_folder = entry.file_type().is_dir();
        if is_folder
            && entry.depth() > 0
            && entry.path_is_symlink()
            && let Ok(target) = entry.path().canonicalize()
        {
            // A link to a folder above the root is a loop as well, and would bring in all that lies beside the root.
            if covered.holds(&target) || real_root.starts_with(&target) {
                listing.skipped_links.push(entry.into_path());
                entries.skip_current_dir();
                continue;
            }
            covered.0.insert(target);
        }
        if entry.file_type().is_file() {
            listing.paths.push(Ok(entry.into_path()));
        } else if is_folder && is_session_folder(entry.path()) {
            listing.paths.push(Ok(entry.into_path()));
            entries.skip_current_dir();
        }
    }
    listing
}

/// The files and the session folders under `root`, in name order.
pub(crate) fn visible_files(root: &Path) -> Vec<PathBuf> {
    list(root).paths.into_iter().flatten().collect()
}
