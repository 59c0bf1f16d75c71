//! Step times, input waits and device idleness, for `ProfilerService.Monitor`, and the wording of alerts.

use std::fmt::Write;

use fleetprof_common::{Counts, Kind, Profile, Result, phrase::printable};
use fleetprof_proto::{
    tensorflow::{MonitorResponse, ProfilerServiceMonitorResult, profiler_service_monitor_result::ResponseType},
    v1::{Alert, WorkerPace},
};

/// The mean, the least and the greatest.
fn spread(values: &[f64]) -> [f64; 3] {
    let extreme = |pick: fn(f64, f64) -> f64| values.iter().copied().reduce(pick).unwrap_or(0.0);
    [values.iter().sum::<f64>() / values.len().max(1) as f64, extreme(f64::min), extreme(f64::max)]
}

/// The length of the union of intervals.
fn covered(mut intervals: Vec<(i64, i64)>) -> f64 {
    intervals.sort_unstable();
    intervals
        .into_iter()
        .fold((0.0, 0), |(sum, reached), (start, end)| {
            (sum + (end - start.max(reached)).max(0) as f64, end.max(reached))
        })
        .0
}

pub fn summarize(profile: &Profile, with_steps: bool) -> Result<MonitorResponse> {
    let (mut all_ms, mut input, mut idle, mut data) = (Vec::new(), Vec::new(), Vec::new(), String::new());
    for (index, worker) in profile.workers.iter().enumerate().filter(|(_, worker)| !worker.steps.is_empty()) {
        let (mut waits, mut kernels) = (vec![Vec::new(); worker.steps.len() + 1], Vec::new());
        profile.scan(index, Some(&["step_id", "kind", "counts", "start_ns", "duration_ns"]), None, |spans| {
            for span in spans.rows.iter().filter(|span| span.start_ns > 0 && span.step_id > 0) {
                waits[span.step_id as usize]
                    .extend((span.kind == Kind::Input).then_some((span.start_ns, span.end_ns())));
                kernels.extend((span.counts == Counts::Accelerator).then_some((span.start_ns, span.end_ns())));
            }
        })?;
        // From one start to the next, as input can fall between steps. A lone step has only its own length.
        let mut periods: Vec<f64> =
            worker.steps.windows(2).map(|pair| (pair[1].start_ns - pair[0].start_ns).max(1) as f64).collect();
        periods.extend(periods.is_empty().then(|| (worker.steps[0].end_ns - worker.steps[0].start_ns).max(1) as f64));
        let own_input: Vec<f64> = periods
            .iter()
            .zip(waits.drain(1..))
            .map(|(period, waits)| (100.0 * covered(waits) / period).min(100.0))
            .collect();
        let elapsed = worker.steps.iter().map(|step| step.end_ns).max().unwrap_or(0) - worker.steps[0].start_ns;
        let own_idle =
            (!kernels.is_empty()).then(|| (100.0 - 100.0 * covered(kernels) / elapsed.max(1) as f64).max(0.0));
        let own_ms: Vec<f64> = periods.iter().map(|ns| ns / 1e6).collect();

        let _ = write!(data, "{} {}: ", printable(&profile.host_of(index).name), printable(&profile.info(index).name));
        data += &own_idle.map_or("no device work".into(), |idle| format!("device idle {idle:.1}%"));
        if with_steps {
            let ([mean, least, most], [waiting, ..]) = (spread(&own_ms), spread(&own_input));
            let _ = write!(data, ", step time {mean:.1} ms (from {least:.1} to {most:.1}), traced input {waiting:.1}%");
        }
        data.push('\n');
        all_ms.extend(own_ms);
        input.extend(own_input);
        idle.extend(own_idle);
    }
    data.extend(profile.summary.caveats_for(|_| true).iter().map(|caveat| format!("caveat: {}\n", printable(caveat))));
    let mut result = ProfilerServiceMonitorResult { device_idle_time_percent: spread(&idle)[0], ..Default::default() };
    if !all_ms.is_empty() {
        result.set_response_type(if with_steps { ResponseType::UtilIdleStep } else { ResponseType::UtilIdle });
    }
    if with_steps {
        [result.step_time_ms_avg, result.step_time_ms_min, result.step_time_ms_max] = spread(&all_ms);
        [result.infeed_percent_avg, result.infeed_percent_min, result.infeed_percent_max] = spread(&input);
    }
    Ok(MonitorResponse { data, monitor_result: Some(result) })
}

/// Adds what the heartbeats say. They fill in the step times of a response that has none from a trace.
pub fn add_live(response: &mut MonitorResponse, paces: &[WorkerPace], alerts: &[Alert], with_steps: bool) {
    let mut all_ms = Vec::new();
    for (pace, step) in paces.iter().filter_map(|pace| Some((pace, pace.last_step?))) {
        let mut line = format!("live: {} {}: step {step}", pace.host, pace.worker);
        line.extend(pace.step_ns.map(|ns| format!(", {:.1} ms a step", ns as f64 / 1e6)));
        line.extend(pace.wait_ns.map(|ns| format!(", {:.1} ms of it waiting", ns as f64 / 1e6)));
        let _ = writeln!(response.data, "{}", printable(&line));
        all_ms.extend(pace.step_ns.map(|ns| ns as f64 / 1e6));
    }
    for line in alerts.iter().filter(|alert| alert.cleared_ns.is_none()).flat_map(alert_lines) {
        let _ = writeln!(response.data, "{}", printable(&line));
    }
    let result = response.monitor_result.get_or_insert_default();
    if with_steps && result.step_time_ms_max == 0.0 && !all_ms.is_empty() {
        result.set_response_type(ResponseType::UtilIdleStep);
        [result.step_time_ms_avg, result.step_time_ms_min, result.step_time_ms_max] = spread(&all_ms);
    }
}

fn is_library(frame: &str) -> bool {
    frame.starts_with("<frozen") || frame.contains("/site-packages/") || frame.contains("/dist-packages/")
}

/// The innermost frame of the job's own code, or else the innermost of all.
pub fn own_frame(stack: &[String]) -> Option<&String> {
    stack.iter().rfind(|frame| !is_library(frame)).or(stack.last())
}

/// A headline, and below it the capture and the stacks. Names in it are not escaped.
pub fn alert_lines(alert: &Alert) -> Vec<String> {
    const STACKS: usize = 3;
    let job = if alert.job.is_empty() { String::new() } else { format!(", job {}", alert.job) };
    let title = format!("alert {} ({}{job})", alert.id, alert.kind().as_str_name().to_lowercase());
    let is_open = alert.cleared_ns.is_none();
    let mut lines = vec![if is_open { format!("{title}: {}", alert.summary) } else { format!("{title} has cleared.") }];
    match (alert.session_id.as_str(), alert.verdict.as_str()) {
        ("", _) => {}
        (id, "") => lines.push(format!("  Session {id} is capturing it.")),
        (id, verdict) => lines.push(format!("  Session {id} has the verdict {verdict}. {}", alert.diagnosis)),
    }
    let mut shown = Vec::new();
    for worker in alert.workers.iter().filter(|worker| is_open && !worker.stack.is_empty()) {
        if shown.len() < STACKS && !shown.contains(&&worker.stack) {
            shown.push(&worker.stack);
            let role = if worker.blamed { ", which never arrived" } else { "" };
            lines.push(format!("  Stack of {} on {}{role}:", worker.worker, worker.host));
            for frames in worker.stack.chunk_by(|outer, inner| is_library(outer) && is_library(inner)) {
                lines.extend((frames.len() > 1).then(|| "    ...".into()));
                lines.extend(frames.last().map(|frame| format!("    {frame}")));
            }
        }
    }
    lines
}
