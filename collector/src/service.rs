//! A TensorFlow 2 or JAX process's own `ProfilerService`, for agents and for the aggregator's direct calls.

use std::time::Duration;

use fleetprof_common::{Plan, Record, Sink, now_ns, phrase::root_cause};
use fleetprof_proto::{
    tensorflow::{ProfileOptions, ProfileRequest, TerminateRequest, profiler_service_client::ProfilerServiceClient},
    v1::Activity,
};
use futures::FutureExt;
use tonic::transport::{Channel, Endpoint};

use crate::{DialList, recorder::Recorder, timeline::StepHints, tracers::Activities, xspace};

/// A server cannot count steps, so it is asked for longer and longer windows until one holds enough.
const FIRST_WINDOW: Duration = Duration::from_secs(2);
/// A server takes a duration of 0 to mean no trace at all.
const UNTIL_STOPPED: Duration = Duration::from_secs(7 * 24 * 3600);

pub struct Call<'a> {
    pub address: &'a str,
    pub allowed: &'a DialList,
    /// False for a session's address that may only have been meant to pick its host.
    pub must_answer: bool,
}

/// What the servers of one host gave.
#[derive(Default)]
pub struct Traced<'a> {
    /// Each with its worker, which is named by its address.
    pub records: Vec<(&'a str, Record)>,
    /// Set if no server traced an op. Beside one that did, an idle server is a loss.
    pub idle_reason: Option<String>,
}

pub async fn trace_all<'a, F: Future<Output = ()>>(
    calls: Vec<Call<'a>>,
    options: &ProfileOptions,
    activities: &Activities,
    stop: impl Fn() -> F,
) -> Traced<'a> {
    let trace = async |call: &Call<'_>| {
        let result = trace_within(call.address, call.allowed, options, activities, stop()).await;
        activities.set(call.address, Activity::Waiting);
        result
    };
    let results: Vec<_> = calls.iter().map(trace).collect();
    let (results, mut traced, mut reasons) = (futures::future::join_all(results).await, Traced::default(), Vec::new());
    let has_ops = |records: &Vec<Record>| records.iter().any(|record| !record.spans.rows.is_empty());
    let any_traced = results.iter().flatten().any(has_ops);
    for (Call { address, must_answer, .. }, result) in calls.into_iter().zip(results) {
        match result {
            Ok(records) if has_ops(&records) => traced.records.extend(records.into_iter().map(|it| (address, it))),
            Ok(_) => reasons.push(format!(
                "The profiler service at {address} traced no op. Its process is idle, or stuck in a collective."
            )),
            Err(why) if must_answer => traced.records.push((address, Record::of_loss(why))),
            Err(why) => reasons.push(why),
        }
    }
    if any_traced {
        traced.records.extend(reasons.into_iter().map(|why| ("", Record::of_loss(why))));
    } else {
        traced.idle_reason = Some(reasons.join(" "));
    }
    traced
}

async fn connect(address: &str, allowed: &DialList) -> Result<Channel, String> {
    let unreachable = |cause: String| {
        format!(
            "The profiler service at {address} cannot be reached: {cause}. Check that the job has started its server there."
        )
    };
    let mut error = format!("{address} was not dialled, as dial_allow does not hold it. Add it there to trace it.");
    for socket in allowed.resolve(address).await.map_err(unreachable)? {
        let endpoint = Endpoint::from_shared(format!("http://{socket}")).map_err(|it| unreachable(it.to_string()))?;
        match endpoint.connect_timeout(Duration::from_secs(5)).connect().await {
            Ok(channel) => return Ok(channel),
            Err(cause) => error = unreachable(root_cause(&cause)),
        }
    }
    Err(error)
}

/// Traces from now, as the server's own wait for a start time cannot be cancelled. Returns no records if nothing ran.
/// The error is a sentence. It dials any address, so a peer's must go through [`trace_all`].
pub async fn trace(
    address: &str,
    options: &ProfileOptions,
    stop: impl Future<Output = ()>,
) -> Result<Vec<Record>, String> {
    trace_within(address, &DialList::default(), options, &Activities::default(), stop).await
}

async fn trace_within(
    address: &str,
    allowed: &DialList,
    options: &ProfileOptions,
    activities: &Activities,
    stop: impl Future<Output = ()>,
) -> Result<Vec<Record>, String> {
    let plan = Plan::from_options(options).map_err(|faults| faults.join("; "))?;
    let channel = connect(address, allowed).await?;
    let client = ProfilerServiceClient::new(channel).max_decoding_message_size(i32::MAX as usize);
    let (mut stop, mut stopped) = (std::pin::pin!(stop.fuse()), false);
    let mut window = plan.duration.unwrap_or(if plan.steps.is_some() { FIRST_WINDOW } else { UNTIL_STOPPED });
    let mut steps_before = 0;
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
                if client.clone().terminate(TerminateRequest { session_id }).await.is_ok() {
                    activities.set(address, Activity::HandingOver);
                }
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
        // A window of twice the length holds more steps for as long as they are coming.
        activities.set(address, if steps > steps_before { Activity::Stepping } else { Activity::Waiting });
        steps_before = steps;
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
