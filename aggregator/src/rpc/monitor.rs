//! The reply to `ProfilerService.Monitor`.

use fleetprof_analysis::{
    QueryError,
    answers::monitor::{MonitorAnswer, Spread},
    render,
};
use fleetprof_common::stats;
use fleetprof_proto::{
    tensorflow::{MonitorResponse, ProfilerServiceMonitorResult, profiler_service_monitor_result::ResponseType},
    v1::{Alert, WorkerPace},
};
use fleetprof_store::Profile;

const NS_PER_MS: f64 = 1e6;

/// What a short trace says.
pub(super) fn summarize(profile: &Profile, with_steps: bool) -> Result<MonitorResponse, QueryError> {
    let answer = MonitorAnswer::new(profile)?;
    let workers = answer.workers.iter();
    let mut result = ProfilerServiceMonitorResult::default();
    if !answer.workers.is_empty() {
        result.set_response_type(ResponseType::UtilIdle);
        result.device_idle_time_percent = stats::mean(workers.clone().filter_map(|worker| worker.device_idle_percent));
    }
    if with_steps && !answer.workers.is_empty() {
        set_step_times(&mut result, Spread::of(workers.clone().flat_map(|worker| &worker.step_ns).copied()));
        let input = Spread::of(workers.flat_map(|worker| &worker.input_percent).copied());
        result.infeed_percent_avg = input.mean;
        result.infeed_percent_min = input.least;
        result.infeed_percent_max = input.most;
    }
    Ok(MonitorResponse { data: render::monitor::traced(&answer, with_steps), monitor_result: Some(result) })
}

/// Adds what the heartbeats say. They fill in the step times of a response that has none from a trace.
pub(super) fn add_live(response: &mut MonitorResponse, step_times: &[WorkerPace], alerts: &[Alert], with_steps: bool) {
    response.data += &render::monitor::live(step_times, alerts);
    let result = response.monitor_result.get_or_insert_default();
    let step_ns = step_times.iter().filter_map(|times| times.step_ns).map(|ns| ns as f64);
    if with_steps && result.step_time_ms_max == 0.0 && step_ns.clone().next().is_some() {
        set_step_times(result, Spread::of(step_ns));
    }
}

fn set_step_times(result: &mut ProfilerServiceMonitorResult, step_ns: Spread) {
    result.set_response_type(ResponseType::UtilIdleStep);
    result.step_time_ms_avg = step_ns.mean / NS_PER_MS;
    result.step_time_ms_min = step_ns.least / NS_PER_MS;
    result.step_time_ms_max = step_ns.most / NS_PER_MS;
}
