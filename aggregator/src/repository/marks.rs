//! The small files that the aggregator keeps beside a session's own, and the fingerprint that some of them hold.

use std::fmt;

/// What the manifest is called once a session's removal has begun, in a folder or a bucket.
pub(super) const REMOVING: &str = ".fleetprof-removing";
/// In a folder. It holds the id that the aggregator gave a session after it was stored.
pub(super) const RENAMED: &str = ".renamed";
/// In a folder whose session is in the bucket too. Its lines are the session's fingerprint and its id. The id shows up
/// a user's copy of the folder under another name.
pub(super) const IN_BUCKET: &str = ".in-bucket";
/// In a bucket. Its first line is the fingerprint of the one session that may write under this id. If the aggregator
/// that uploads the session also captured it, the second line is the session's URL, which shows up any copy.
pub(super) const CLAIM: &str = ".claim";

/// Tells apart two sessions of one id, by their manifests.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Fingerprint(String);

impl Fingerprint {
    pub(super) fn of(manifest: &[u8]) -> Self {
        Self(format!("{:08x}-{}", crc32fast::hash(manifest), manifest.len()))
    }

    /// From the text of an [`IN_BUCKET`] or a [`CLAIM`] mark.
    pub(super) fn in_mark(text: &str) -> Self {
        Self(text.lines().next().unwrap_or_default().into())
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}
