//! A TensorFlow 2 or JAX process's own `ProfilerService`, for agents and for the aggregator's direct calls.

use std::{pin::pin, time::Duration};

use fleetprof_common::{
    Caveat, Plan, Record,
    caveat::{ServiceFault, SessionCaveat},
    now_ns,
    phrase::root_cause,
};
use fleetprof_proto::{
    tensorflow::{ProfileOptions, ProfileRequest, TerminateRequest, profiler_service_client::ProfilerServiceClient},
    v1::Activity,
};
use futures::{FutureExt, future::join_all};
use tonic::transport::{Channel, Endpoint};

use crate::{DialList, recorder::Recorder, timeline::StepHints, tracers::Activities, xspace};

/// A server cannot count steps, so it is asked for longer and longer windows until one holds enough.
const FIRST_WINDOW: Duration = Duration::from_secs(2);
/// A server takes a duration of 0 to mean no trace at all.
const UNTIL_STOPPED: Duration = Duration::from_secs(7 * 24 * 3600);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// One server to trace.
pub struct Call<'a> {
    pub address: &'a str,
    pub allowed: &'a DialList,
    /// False for a session's address that may only have been meant to pick its host.
    pub must_answer: bool,
}

/// What all calls of one session share.
pub struct Order<'a> {
    pub plan: &'a Plan,
    /// What `plan` was made from. The servers get those options that are not ours.
    pub options: &'a ProfileOptions,
    pub activities: &'a Activities,
}

/// What the servers of one host gave.
#[derive(Default)]
pub struct Traced<'a> {
    /// Each with its worker, which is named by its address.
    pub records: Vec<(&'a str, Record)>,
    pub has_ops: bool,
    /// Empty if any server traced an op. Beside one that did, an idle server is a loss.
    pub idle_reasons: Vec<Caveat>,
}

/// Traces from now, as a server's own wait for a start time cannot be cancelled.
pub async fn trace_all<'a, F: Future<Output = ()>>(
    calls: Vec<Call<'a>>,
    order: &Order<'_>,
    stop: impl Fn() -> F,
) -> Traced<'a> {
    let trace_and_rest = async |call: &Call<'_>| {
        let result = trace(call, order, stop()).await;
        order.activities.set(call.address, Activity::Waiting);
        result
    };
    let pending: Vec<_> = calls.iter().map(trace_and_rest).collect();
    let results = join_all(pending).await;

    let mut traced = Traced::default();
    for (Call { address, must_answer, .. }, result) in calls.into_iter().zip(results) {
        let caveat = |fault| SessionCaveat::Service { address: address.into(), fault };
        match result {
            Ok(records) if records.iter().any(|record| !record.spans.rows.is_empty()) => {
                traced.has_ops = true;
                traced.records.extend(records.into_iter().map(|record| (address, record)));
            }
            Ok(_) => traced.idle_reasons.push(caveat(ServiceFault::TracedNoOp).into()),
            Err(fault) if must_answer => traced.records.push((address, Record::of_loss(caveat(fault)))),
            Err(fault) => traced.idle_reasons.push(caveat(fault).into()),
        }
    }
    if traced.has_ops {
        traced.records.extend(traced.idle_reasons.drain(..).map(|reason| ("", Record::of_loss(reason))));
    }
    traced
}

async fn connect(call: &Call<'_>) -> Result<Channel, ServiceFault> {
    let unreachable = |error: &dyn std::error::Error| ServiceFault::Unreachable { cause: root_cause(error) };
    let mut fault = ServiceFault::NotAllowed;
    for socket in call.allowed.resolve(call.address).await.map_err(|error| unreachable(&error))? {
        let endpoint = Endpoint::from_shared(format!("http://{socket}")).map_err(|error| unreachable(&error))?;
        match endpoint.connect_timeout(CONNECT_TIMEOUT).connect().await {
            Ok(channel) => return Ok(channel),
            Err(error) => fault = unreachable(&error),
        }
    }
    Err(fault)
}

async fn trace(
    call: &Call<'_>,
    order: &Order<'_>,
    stop: impl Future<Output = ()>,
) -> Result<Vec<Record>, ServiceFault> {
    let Order { plan, options, activities } = *order;
    let client = ProfilerServiceClient::new(connect(call).await?).max_decoding_message_size(i32::MAX as usize);
    let mut stop = pin!(stop.fuse());
    let mut is_last_window = plan.duration.is_some();
    let mut window = plan.duration.unwrap_or(if plan.steps.is_some() { FIRST_WINDOW } else { UNTIL_STOPPED });
    let mut steps_before = 0;
    loop {
        // A server remembers a Terminate for an id, so none is ever used twice.
        let session_id = format!("fleetprof-{:x}", now_ns());
        let request = ProfileRequest {
            opts: Some(options_for_server(options, plan, window)),
            session_id: session_id.clone(),
            emit_xspace: true,
            ..Default::default()
        };
        let mut caller = client.clone();
        let mut pending = pin!(caller.profile(request));
        let reply = tokio::select! {
            reply = &mut pending => reply,
            () = &mut stop => {
                is_last_window = true;
                if client.clone().terminate(TerminateRequest { session_id }).await.is_ok() {
                    activities.set(call.address, Activity::HandingOver);
                }
                pending.await
            }
        };
        let space =
            reply.map_err(|status| ServiceFault::Failed { message: status.message().into() })?.into_inner().xspace;
        let own_plan = plan.clone();
        let reading = tokio::task::spawn_blocking(move || Window::read(&space, &own_plan));
        let Window { steps, records } =
            reading.await.map_err(|error| ServiceFault::Failed { message: error.to_string() })?;
        if is_last_window || steps >= plan.steps.unwrap_or(0) {
            return Ok(records);
        }
        // A window of twice the length holds more steps for as long as they are coming.
        activities.set(call.address, if steps > steps_before { Activity::Stepping } else { Activity::Waiting });
        steps_before = steps;
        window *= 2;
    }
}

/// The caller's options, less what is ours and what would make the server write files or wait.
fn options_for_server(options: &ProfileOptions, plan: &Plan, window: Duration) -> ProfileOptions {
    let mut advanced_configuration = options.advanced_configuration.clone();
    advanced_configuration.retain(|key, _| !key.starts_with("fleetprof."));
    ProfileOptions {
        duration_ms: window.as_millis() as u64,
        device_type: options.device_type,
        trace_options: options.trace_options,
        raise_error_on_start_failure: options.raise_error_on_start_failure,
        advanced_configuration,
        ..plan.to_options()
    }
}

/// What one call to a server traced.
struct Window {
    steps: u64,
    records: Vec<Record>,
}

impl Window {
    fn read(space: &[u8], plan: &Plan) -> Self {
        let mut recorder = Recorder::default();
        if plan.start_step.is_some() {
            recorder.caveat(SessionCaveat::ServiceIgnoresStartStep);
        }
        let mut records = Vec::new();
        let sink = &mut |record| records.push(record);
        let hints = StepHints { most: plan.steps, markers: Vec::new() };
        let steps = xspace::read(space, "The trace", &mut recorder).send(&hints, &mut recorder, sink);
        recorder.add_xspace(space, sink);
        Self { steps: steps as u64, records }
    }
}
