//! Who a training process says it is. The other end is python/fleetprof/_worker/identity.py.

use std::collections::BTreeMap;

use fleetprof_common::Device;
use fleetprof_proto::v1::WorkerIdentity;
use serde::Deserialize;
use serde_json::Value;

/// More than any host has.
const MAX_DEVICES: usize = 256;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Hello {
    pub(super) pid: u32,
    rank: Option<i64>,
    world_size: Option<i64>,
    pub(super) job: String,
    pub(super) task: String,
    cluster: BTreeMap<String, String>,
    /// The process has masked what looks like a secret.
    command: Vec<String>,
    framework: String,
    framework_version: String,
    /// Read one by one, since a later package may name a kind of device that this agent does not know.
    devices: Vec<Value>,
    /// The latest session that the process took part in, under this agent or an earlier one.
    pub(super) capture: Option<PastCapture>,
}

#[derive(Debug, Clone, Deserialize)]
pub(super) struct PastCapture {
    pub(super) session: String,
    /// The name that it was given in that session.
    pub(super) worker: String,
    /// It can still send all that it has traced, and a `Start` of that session makes it do so.
    pub(super) resumable: bool,
}

impl Hello {
    pub(super) fn name(&self) -> String {
        let pid = self.pid;
        match (self.task.as_str(), self.rank) {
            ("", None) => format!("pid{pid}"),
            ("", Some(rank)) => format!("rank-{rank}.pid{pid}"),
            (task, _) => format!("{task}.pid{pid}"),
        }
    }

    /// The rank that a profile gives it: its launcher's, or else its task's, where a chief comes before the workers.
    pub(super) fn rank_in_job(&self) -> Option<i64> {
        if self.rank.is_some() {
            return self.rank;
        }
        if is_chief(&self.task) {
            return Some(0);
        }
        let index: i32 = self.task.strip_prefix("worker-")?.parse().ok()?;
        let has_chief = self.cluster.keys().any(|task| is_chief(task));
        Some(i64::from(index) + i64::from(has_chief))
    }

    pub(super) fn identity(&self) -> WorkerIdentity {
        WorkerIdentity {
            rank: self.rank,
            world_size: self.world_size,
            job: self.job.clone(),
            task: self.task.clone(),
            cluster: self.cluster.clone(),
            command: self.command.clone(),
            framework: self.framework.clone(),
            framework_version: self.framework_version.clone(),
            ..WorkerIdentity::default()
        }
    }

    pub(super) fn devices(&self) -> impl Iterator<Item = Device> {
        self.devices.iter().take(MAX_DEVICES).filter_map(|device| Device::deserialize(device).ok())
    }
}

fn is_chief(task: &str) -> bool {
    matches!(task, "chief-0" | "master-0")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_device_of_an_unknown_kind_is_left_out_alone() {
        let devices =
            json!([{"kind": "abacus", "index": 0}, {"kind": "gpu", "index": 3, "model": "H100", "colour": 1}]);
        let hello = Hello::deserialize(json!({"pid": 1, "devices": devices})).unwrap();
        let expected = Device { index: 3, model: Some("H100".into()), ..Device::default() };
        assert_eq!(hello.devices().collect::<Vec<_>>(), [expected]);
    }
}
