//! Which sessions have outlived the limits on age and size.

use std::{
    fs,
    path::Path,
    sync::atomic::{AtomicUsize, Ordering},
    time::UNIX_EPOCH,
};

use fleetprof_common::{
    phrase,
    store::{MANIFEST, Manifest, PROFILE_PB},
};

use super::files::is_original;
use crate::{Settings, journal::JOURNAL};

const DAY_NS: f64 = 86_400e9;

/// A whole session, in a folder or a bucket.
#[derive(Debug, Clone)]
pub(super) struct Kept {
    pub(super) id: String,
    /// When its manifest was written there, as Unix time.
    pub(super) stored_ns: i64,
    /// Of the files that fleetprof wrote.
    pub(super) bytes: u64,
    /// Whether an aggregator stored it in this place. Otherwise it is a user's, and neither counted nor removed.
    pub(super) is_original: bool,
}

#[derive(Default)]
pub(super) struct Retention {
    days: Option<f64>,
    gb: Option<f64>,
    /// How many sessions it last said that it leaves alone.
    exempt: AtomicUsize,
}

impl Retention {
    pub(super) fn new(settings: &Settings) -> Result<Self, String> {
        let (days, gb) = (settings.retention_days, settings.retention_gb);
        let fault = |(name, limit): (&str, Option<f64>)| {
            let limit = limit.filter(|limit| !(limit.is_finite() && *limit > 0.0))?;
            Some(format!("{name} is {limit}, and must be above 0. Leave it out to keep every session"))
        };
        let faults: Vec<_> = [("retention_days", days), ("retention_gb", gb)].into_iter().filter_map(fault).collect();
        if faults.is_empty() { Ok(Self { days, gb, ..Self::default() }) } else { Err(faults.join("\n")) }
    }

    pub(super) fn is_on(&self) -> bool {
        self.days.or(self.gb).is_some()
    }

    /// Says when their number changes, because they can fill the disk although a limit is set.
    fn report_exempt(&self, sessions: &[Kept]) {
        let ids: Vec<&String> = sessions.iter().filter(|it| !it.is_original).map(|it| &it.id).collect();
        let before = self.exempt.swap(ids.len(), Ordering::Relaxed);
        if self.is_on() && !ids.is_empty() && before != ids.len() {
            tracing::info!(
                "retention leaves {} alone, for lack of a record that an aggregator stored them here: {}",
                phrase::count(ids.len(), "session"),
                phrase::list(ids, 5)
            );
        }
    }

    /// Oldest first, each with the reason. Size never takes the newest, which someone may be waiting for.
    pub(super) fn expired(&self, mut sessions: Vec<Kept>, now_ns: i64) -> Vec<(Kept, String)> {
        self.report_exempt(&sessions);
        sessions.retain(|session| session.is_original);
        sessions.sort_by(|a, b| (a.stored_ns, &a.id).cmp(&(b.stored_ns, &b.id)));
        let (mut bytes, count) = (sessions.iter().map(|it| it.bytes as f64).sum::<f64>(), sessions.len());
        let judge = |(place, session): (usize, Kept)| {
            let old = self.days.filter(|days| now_ns.saturating_sub(session.stored_ns) as f64 > days * DAY_NS);
            let full = self.gb.filter(|gb| place + 1 < count && bytes > gb * f64::from(1 << 30));
            let reason = (old.map(|days| format!("it is older than retention_days = {days}")))
                .or(full.map(|gb| format!("the sessions are larger than retention_gb = {gb}")))?;
            bytes -= session.bytes as f64;
            Some((session, reason))
        };
        sessions.into_iter().enumerate().filter_map(judge).collect()
    }
}

/// The names of the real folders in `root`. A link leads to something that is not ours to remove.
pub(super) fn folders(root: &Path) -> Vec<String> {
    let entries = fs::read_dir(root).into_iter().flatten().flatten();
    let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    folders.filter_map(|entry| entry.file_name().into_string().ok()).filter(|name| !name.starts_with('.')).collect()
}

/// When the session in `folder` was stored, unless it is open, awaits recovery or is no session.
pub(super) fn stored_ns(folder: &Path) -> Option<i64> {
    let modified = folder.join(MANIFEST).metadata().and_then(|it| it.modified()).ok()?;
    let is_settled = Manifest::is_in(folder) && !folder.join(JOURNAL).exists();
    is_settled.then(|| modified.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as i64))
}

pub(super) fn measure(root: &Path, id: &str) -> Option<Kept> {
    let folder = root.join(id);
    let stored_ns = stored_ns(&folder)?;
    let manifest = Manifest::read(&folder).ok()?;
    let unlisted = [MANIFEST, PROFILE_PB].map(|file| folder.join(file).metadata().map_or(0, |it| it.len()));
    let bytes = manifest.files.iter().map(|file| file.bytes).chain(unlisted).fold(0, u64::saturating_add);
    Some(Kept { id: id.into(), stored_ns, bytes, is_original: is_original(&folder, &manifest) })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expired(days: Option<f64>, gb: Option<f64>) -> String {
        let kept = |(id, day): (&str, i64)| Kept {
            id: id.into(),
            stored_ns: day * DAY_NS as i64,
            bytes: 1 << 30,
            is_original: id != "copy",
        };
        let sessions = [("c", 9), ("a", 1), ("d", 10), ("copy", 0), ("b", 5)].map(kept).into();
        Retention { days, gb, ..Retention::default() }
            .expired(sessions, 11 * DAY_NS as i64)
            .into_iter()
            .map(|it| it.0.id)
            .collect()
    }

    #[test]
    fn the_oldest_go_until_both_limits_hold() {
        assert_eq!(expired(None, None), "");
        assert_eq!([7.0, 3.0, 0.5].map(|days| expired(Some(days), None)), ["a", "ab", "abcd"]);
        assert_eq!([4.0, 2.5, 0.1].map(|gb| expired(None, Some(gb))), ["", "ab", "abc"]);
        assert_eq!(expired(Some(7.0), Some(3.0)), "a");
    }
}
