//! A TensorFlow 2 or JAX process's own `ProfilerService`, for agents and for the aggregator's direct calls.

use std::time::Duration;

use fleetprof_common::{Plan, Record, Sink, now_ns, phrase::root_cause};
use fleetprof_proto::tensorflow::{
    ProfileOptions, ProfileRequest, TerminateRequest, profiler_service_client::ProfilerServiceClient,
};
use futures::FutureExt;
use tonic::transport::Endpoint;

use crate::{recorder::Recorder, timeline::StepHints, xspace};

/// A server cannot count steps, so it is asked for longer and longer windows until one holds enough.
const FIRST_WINDOW: Duration = Duration::from_secs(2);
/// A server takes a duration of 0 to mean no trace at all.
const UNTIL_STOPPED: Duration = Duration::from_secs(7 * 24 * 3600);

/// Traces from now, as the server's own wait for a start time cannot be cancelled. Returns no records if nothing ran.
/// The error is a sentence.
pub async fn trace(
    address: &str,
    options: &ProfileOptions,
    stop: impl Future<Output = ()>,
) -> Result<Vec<Record>, String> {
    let plan = Plan::from_options(options).map_err(|faults| faults.join("; "))?;
    let unreachable = |cause: String| {
        format!(
            "The profiler service at {address} cannot be reached: {cause}. Check that the job has started its server there."
        )
    };
    let endpoint =
        Endpoint::from_shared(format!("http://{address}")).map_err(|error| unreachable(error.to_string()))?;
    let channel = endpoint
        .connect_timeout(Duration::from_secs(5))
        .connect()
        .await
        .map_err(|error| unreachable(root_cause(&error)))?;
    let client = ProfilerServiceClient::new(channel).max_decoding_message_size(i32::MAX as usize);
    let (mut stop, mut stopped) = (std::pin::pin!(stop.fuse()), false);
    let mut window = plan.duration.unwrap_or(if plan.steps.is_some() { FIRST_WINDOW } else { UNTIL_STOPPED });
    loop {
        // A server remembers a Terminate for an id, so none is ever used twice.
        let session_id = format!("fleetprof-{:x}", now_ns());
        let opts = ProfileOptions { duration_ms: window.as_millis() as u64, ..for_server(options, &plan) };
        let request = ProfileRequest {
            opts: Some(opts),
            session_id: session_id.clone(),
            emit_xspace: true,
            ..Default::default()
        };
        let mut caller = client.clone();
        let mut call = std::pin::pin!(caller.profile(request));
        let reply = tokio::select! {
            reply = &mut call => reply,
            () = &mut stop => {
                stopped = true;
                let _ = client.clone().terminate(TerminateRequest { session_id }).await;
                call.await
            }
        };
        let refused = |status: tonic::Status| {
            format!("The profiler service at {address} failed: {}.", status.message().trim_end_matches('.'))
        };
        let (space, plan) = (reply.map_err(refused)?.into_inner().xspace, plan.clone());
        let (is_last, wanted) = (stopped || plan.duration.is_some(), plan.steps.unwrap_or(0));
        let read = move || {
            let mut records = Vec::new();
            let steps = send_space(&space, &plan, &mut |record| records.push(record));
            (steps as u64, records)
        };
        let (steps, records) = tokio::task::spawn_blocking(read).await.map_err(|error| error.to_string())?;
        if is_last || steps >= wanted {
            return Ok(records);
        }
        window *= 2;
    }
}

/// The caller's options, less what is ours and what would make the server write files or wait.
fn for_server(options: &ProfileOptions, plan: &Plan) -> ProfileOptions {
    let mut advanced_configuration = options.advanced_configuration.clone();
    advanced_configuration.retain(|key, _| !key.starts_with("fleetprof."));
    let (device_type, trace_options, raise_error_on_start_failure) =
        (options.device_type, options.trace_options, options.raise_error_on_start_failure);
    ProfileOptions {
        device_type,
        trace_options,
        raise_error_on_start_failure,
        advanced_configuration,
        ..plan.to_options()
    }
}

fn send_space(space: &[u8], plan: &Plan, sink: Sink) -> usize {
    let mut recorder = Recorder::default();
    if plan.start_step.is_some() {
        recorder.caveat("A profiler service cannot wait for a step number, so tracing began at once.".into());
    }
    let steps = xspace::read(space, "The trace", &mut recorder).send(
        &StepHints { most: plan.steps, markers: Vec::new() },
        &mut recorder,
        sink,
    );
    recorder.add_xspace(space, sink);
    steps
}
