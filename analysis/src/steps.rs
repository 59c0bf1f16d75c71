//! The `steps` answer: each worker's steps, split into compute, input, transfer, wait and idle.

use serde_json::{Value, json};

use crate::{
    job::{Job, Parts},
    selection::Selection,
    table, words,
};

/// The places in the job of the workers that the query is about.
fn chosen(job: &Job, selection: &Selection) -> Vec<usize> {
    (0..job.workers.len()).filter(|&at| selection.includes_worker(job.workers[at].worker)).collect()
}

pub(crate) fn json(job: &Job, selection: &Selection) -> Value {
    let (profile, mut steps, mut devices) = (job.profile, Vec::new(), Vec::new());
    for at in chosen(job, selection) {
        let activity = &job.workers[at];
        let (host, info) = (&profile.host_of(activity.worker).name, profile.info(activity.worker));
        for (step, Parts([compute, input, transfer, wait, idle])) in activity.steps.iter().zip(&job.parts[at]) {
            steps.push(json!({
                "step": step.number, "host": host, "rank": info.rank, "worker": info.name,
                "start_ns": step.start_ns.saturating_sub(job.offset_ns(at)), "duration_ns": step.duration_ns,
                "compute_ns": compute, "input_ns": input, "transfer_ns": transfer, "wait_ns": wait, "idle_ns": idle,
                "summed_op_ns": step.summed_op_ns,
            }));
        }
        devices.extend(activity.device.map(|time| {
            json!({
                "host": host, "rank": info.rank, "worker": info.name, "span_ns": time.span_ns, "busy_ns": time.busy_ns,
                "idle_ns": time.span_ns - time.busy_ns, "compute_ns": time.compute_ns,
                "non_compute_ns": time.busy_ns - time.compute_ns, "communication_ns": time.communication_ns,
                "overlap_ns": time.overlap_ns, "overlap_percent": time.overlap_percent(),
            })
        }));
    }
    steps.sort_by_key(|row| row["step"].as_i64());
    json!({"inferred": job.is_inferred(), "steps": steps, "devices": devices})
}

/// Each worker's mean step, or with `each_step` all of them.
pub(crate) fn text(job: &Job, selection: &Selection, each_step: bool) -> String {
    let (profile, mut rows, mut devices) = (job.profile, Vec::new(), Vec::new());
    for at in chosen(job, selection) {
        let activity = &job.workers[at];
        let rank = profile.info(activity.worker).rank.map_or("-".into(), |rank| rank.to_string());
        let who = [profile.host_of(activity.worker).name.clone(), rank];
        let per_row = if each_step { 1 } else { activity.steps.len().max(1) };
        for (steps, parts) in activity.steps.chunks(per_row).zip(job.parts[at].chunks(per_row)) {
            let mean = |values: &mut dyn Iterator<Item = i64>| {
                words::time(values.map(|ns| ns as f64).sum::<f64>() / per_row as f64)
            };
            let first = if each_step { steps[0].number } else { per_row as i64 };
            let mut row =
                [&who[..], &[first.to_string(), mean(&mut steps.iter().map(|step| step.duration_ns))]].concat();
            row.extend((0..5).map(|part| mean(&mut parts.iter().map(|parts| parts.0[part]))));
            row.push(mean(&mut steps.iter().map(|step| step.summed_op_ns)));
            rows.push((if each_step { first } else { 0 }, row));
        }
        devices.extend(activity.device.map(|it| {
            let times = [it.span_ns, it.busy_ns, it.span_ns - it.busy_ns, it.compute_ns, it.communication_ns];
            let overlap = it.overlap_percent().map_or("-".into(), |percent| format!("{percent:.1}%"));
            [&who[..], &times.map(|ns| words::time(ns as f64)), &[overlap]].concat()
        }));
    }
    rows.sort_by_key(|row| row.0);
    let [first, length] = if each_step { ["STEP", "ELAPSED"] } else { ["STEPS", "MEAN STEP"] };
    let header = ["HOST", "RANK", first, length, "COMPUTE", "INPUT", "TRANSFER", "WAIT", "IDLE", "OPS SUMMED"];
    let mut text = table::render(&header, rows.into_iter().map(|row| row.1));
    text += "COMPUTE is elapsed time. OPS SUMMED adds up ops that ran side by side.";
    text += if each_step { "\n" } else { " --each-step shows every step.\n" };
    if !devices.is_empty() {
        text += "\nDevices, over the whole capture. OVERLAP is the part of communication that ran beside compute.\n";
        text +=
            &table::render(&["HOST", "RANK", "SPAN", "BUSY", "IDLE", "COMPUTE", "COMMUNICATION", "OVERLAP"], devices);
    }
    text
}
