//! The keys of a node's runs, which put a host and a worker before tfprof's device name.

use fleetprof_common::WorkerId;
use fleetprof_store::Profile;

const HOST: &str = "/host:";
const WORKER: &str = "/worker:";

/// What sets a worker's devices apart from those of its replicas. Prefixes sort as their workers do.
pub(crate) fn key_prefix(profile: &Profile, worker: WorkerId) -> String {
    match profile.host_of(worker) {
        host if host.workers.len() == 1 => format!("{HOST}{}", host.name),
        host => format!("{HOST}{}{WORKER}{:05}", host.name, profile.workers[worker].place),
    }
}

#[derive(Debug, PartialEq)]
pub(super) struct Key<'a> {
    pub(super) host: &'a str,
    pub(super) placement: &'a str,
}

impl<'a> Key<'a> {
    /// None for a key that names no host. `/host:cpu` alone is such a key, since it is a device.
    pub(super) fn parse(key: &'a str) -> Option<Self> {
        let rest = key.strip_prefix(HOST)?;
        let (host, rest) = rest.split_at(rest.find('/')?);
        let after_worker = rest.strip_prefix(WORKER).map(|rest| rest.trim_start_matches(|c: char| c.is_ascii_digit()));
        Some(Self { host, placement: after_worker.unwrap_or(rest) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_gives_its_host_and_placement() {
        assert_eq!(Key::parse("/host:a/cpu:0"), Some(Key { host: "a", placement: "/cpu:0" }));
        assert_eq!(Key::parse("/host:a/worker:00002/gpu:1"), Some(Key { host: "a", placement: "/gpu:1" }));
        assert_eq!(["/host:cpu", "/job:ps/cpu:0"].map(Key::parse), [None, None]);
    }
}
