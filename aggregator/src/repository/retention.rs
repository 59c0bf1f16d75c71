//! Which sessions have outlived the limits on age and size.

use std::{
    fmt,
    sync::atomic::{AtomicUsize, Ordering},
};

use fleetprof_common::phrase;
use fleetprof_files::BadSettings;

use crate::settings::Settings;

const DAY_NS: f64 = 86_400e9;
const GB: f64 = (1 << 30) as f64;

/// A whole session, in a folder or a bucket.
#[derive(Debug, Clone)]
pub(super) struct StoredSession {
    pub(super) id: String,
    /// When its manifest was written there, as Unix time.
    pub(super) stored_ns: i64,
    /// Of the files that fleetprof wrote.
    pub(super) bytes: u64,
    /// Whether an aggregator stored it in this place. Otherwise it is a user's, and neither counted nor removed.
    pub(super) is_original: bool,
}

pub(super) struct Expired {
    pub(super) session: StoredSession,
    pub(super) reason: Expiry,
}

/// The limit that a session is past.
pub(super) enum Expiry {
    Age { days: f64 },
    Size { gb: f64 },
}

impl fmt::Display for Expiry {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Age { days } => write!(f, "it is older than retention_days = {days}"),
            Self::Size { gb } => write!(f, "the sessions are larger than retention_gb = {gb}"),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{setting} is {limit}, and must be above 0. Leave it out to keep every session")]
struct BadLimit {
    setting: &'static str,
    limit: f64,
}

#[derive(Default)]
pub(super) struct Retention {
    days: Option<f64>,
    gb: Option<f64>,
    /// How many sessions it last said that it leaves alone.
    exempt: AtomicUsize,
}

impl Retention {
    pub(super) fn new(settings: &Settings) -> Result<Self, BadSettings> {
        let retention = Self { days: settings.retention_days, gb: settings.retention_gb, ..Self::default() };
        let mut faults = BadSettings::default();
        for (setting, limit) in [("retention_days", retention.days), ("retention_gb", retention.gb)] {
            if let Some(limit) = limit.filter(|limit| !limit.is_finite() || *limit <= 0.0) {
                faults.add(BadLimit { setting, limit });
            }
        }
        faults.or_value(Some(retention))
    }

    pub(super) fn is_on(&self) -> bool {
        self.days.or(self.gb).is_some()
    }

    /// Says when their number changes, because they can fill the disk although a limit is set.
    fn report_exempt(&self, sessions: &[StoredSession]) {
        let exempt = sessions.iter().filter(|session| !session.is_original);
        let ids: Vec<&String> = exempt.map(|session| &session.id).collect();
        let before = self.exempt.swap(ids.len(), Ordering::Relaxed);
        if self.is_on() && !ids.is_empty() && before != ids.len() {
            tracing::info!(
                "retention leaves {} alone, for lack of a record that an aggregator stored them here: {}",
                phrase::count(ids.len(), "session"),
                phrase::list(ids, 5)
            );
        }
    }

    /// Oldest first. The limit on size never takes the newest session, which someone may be waiting for.
    pub(super) fn expired(&self, mut sessions: Vec<StoredSession>, now_ns: i64) -> Vec<Expired> {
        self.report_exempt(&sessions);
        sessions.retain(|session| session.is_original);
        sessions.sort_by(|a, b| (a.stored_ns, &a.id).cmp(&(b.stored_ns, &b.id)));
        let mut kept_bytes: f64 = sessions.iter().map(|session| session.bytes as f64).sum();
        let newest = sessions.len().saturating_sub(1);
        let mut expired = Vec::new();
        for (place, session) in sessions.into_iter().enumerate() {
            let age_ns = now_ns.saturating_sub(session.stored_ns) as f64;
            let reason = match (self.days, self.gb) {
                (Some(days), _) if age_ns > days * DAY_NS => Expiry::Age { days },
                (_, Some(gb)) if place != newest && kept_bytes > gb * GB => Expiry::Size { gb },
                _ => continue,
            };
            kept_bytes -= session.bytes as f64;
            expired.push(Expired { session, reason });
        }
        expired
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expired(days: Option<f64>, gb: Option<f64>) -> String {
        let stored = |(id, day): (&str, i64)| StoredSession {
            id: id.into(),
            stored_ns: day * DAY_NS as i64,
            bytes: 1 << 30,
            is_original: id != "copy",
        };
        let sessions = [("c", 9), ("a", 1), ("d", 10), ("copy", 0), ("b", 5)].map(stored).into();
        let expired = Retention { days, gb, ..Retention::default() }.expired(sessions, 11 * DAY_NS as i64);
        expired.into_iter().map(|expired| expired.session.id).collect()
    }

    #[test]
    fn the_oldest_go_until_both_limits_hold() {
        assert_eq!(expired(None, None), "");
        assert_eq!([7.0, 3.0, 0.5].map(|days| expired(Some(days), None)), ["a", "ab", "abcd"]);
        assert_eq!([4.0, 2.5, 0.1].map(|gb| expired(None, Some(gb))), ["", "ab", "abc"]);
        assert_eq!(expired(Some(7.0), Some(3.0)), "a");
    }
}
