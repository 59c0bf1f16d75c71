//! What a placement says. That is a lower-case TensorFlow device name, such as `/job:ps/task:0/device:cpu:0`.

use fleetprof_common::{Counts, DeviceKind, LaneKind};

/// The placement of the threads of a trace that names no devices for them.
pub const CPU: &str = "/device:cpu:0";

/// The placement of a lane of a device, which is named as `/device:gpu:0`.
pub fn on_device(device: &str, lane: LaneKind) -> String {
    format!("{device}/{}", if lane == LaneKind::Stream { "stream:all" } else { "notes" })
}

/// TensorFlow records each kernel twice, under its own stream and under `stream:all`. Records under the GPU's bare
/// name are the CPU's work of launching them.
pub fn lane_kind(placement: &str) -> LaneKind {
    if placement.contains("stream:all") {
        LaneKind::Stream
    } else if ["/stream:", "/memcpy", "/notes"].iter().any(|part| placement.contains(part)) {
        LaneKind::Notes
    } else {
        LaneKind::Thread
    }
}

/// The kind and index of the accelerator that a placement names.
pub fn device(placement: &str) -> Option<(DeviceKind, i64)> {
    placement.split('/').find_map(|part| {
        let (name, index) = part.trim_start_matches("device:").split_once(':')?;
        let kind = match name {
            "gpu" => DeviceKind::Gpu,
            "tpu" => DeviceKind::Tpu,
            "cpu" | "xla_cpu" => return None,
            _ if part.starts_with("device:") => DeviceKind::Other,
            _ => return None,
        };
        Some((kind, index.parse().ok()?))
    })
}

/// Whether the name ends as a CPU or GPU itself, and not as one of its streams.
pub fn is_canonical(device: &str) -> bool {
    let stem = device.trim_end_matches(|c: char| c.is_ascii_digit());
    stem.len() < device.len()
        && ["/cpu:", "/gpu:", "/device:cpu:", "/device:gpu:"].iter().any(|end| stem.ends_with(end))
}

/// What a timed record on this device adds under tfprof's rules.
pub fn counts(device: &str) -> Counts {
    if device.contains("stream:all") {
        Counts::Accelerator
    } else if is_canonical(device) {
        Counts::Cpu
    } else {
        Counts::Presence
    }
}

/// The CPU beside a canonical device.
pub fn host_device(device: &str) -> String {
    device.rfind("gpu:").map_or_else(|| device.into(), |at| format!("{}cpu:0", &device[..at]))
}

/// The cluster task that a device belongs to: `ps-0` for `/job:ps/replica:0/task:0/cpu:0`.
/// A process outside any cluster has none.
pub fn task(device: &str) -> Option<String> {
    let part = |prefix| device.split('/').find_map(|part| part.strip_prefix(prefix));
    let job = part("job:").filter(|&job| job != "localhost")?;
    Some(format!("{job}-{}", part("task:").unwrap_or("0")))
}

/// The tasks that a transfer's label names.
pub fn tasks_in(label: &str) -> impl Iterator<Item = String> {
    label.split(' ').filter(|word| word.starts_with("/job:")).filter_map(task)
}

/// Whether a task, as [`task`] names it, is a parameter server.
pub fn only_serves(task: &str) -> bool {
    task.rsplit_once('-').is_some_and(|(job, _)| job == "ps")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn devices_count_as_tfprof_counts_them() {
        for (device, expected) in [
            ("/job:worker/replica:0/task:1/device:gpu:12", Counts::Cpu),
            ("/cpu:0", Counts::Cpu),
            ("/gpu:0/stream:all", Counts::Accelerator),
            ("/gpu:0/stream:14", Counts::Presence),
            ("/device:xla_cpu:0", Counts::Presence),
            ("/host:cpu", Counts::Presence),
            ("cpu:0", Counts::Presence),
            ("/cpu:", Counts::Presence),
        ] {
            assert_eq!(counts(device), expected, "{device}");
        }
        assert_eq!(host_device("/job:a/device:gpu:3"), "/job:a/device:cpu:0");
        assert_eq!(task("/job:ps/replica:0/task:2/cpu:0").as_deref(), Some("ps-2"));
        assert_eq!(task("/job:localhost/replica:0/task:0/cpu:0"), None);
    }
}
