//! The ranks of the tasks of a TensorFlow cluster, whose names are as [`placement::task`](crate::placement::task) gives them.

pub fn is_chief(task: &str) -> bool {
    task == "chief-0" || task == "master-0"
}

/// A chief comes before the workers, as in TensorFlow's own numbering. Servers and evaluators have no rank.
pub fn rank_of(task: &str, cluster_has_chief: bool) -> Option<i64> {
    if is_chief(task) {
        return Some(0);
    }
    let index: i32 = task.strip_prefix("worker-")?.parse().ok()?;
    Some(i64::from(index) + i64::from(cluster_has_chief))
}
