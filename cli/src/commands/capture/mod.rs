//! `capture` and `stop`.

mod follow;
mod rejoin;
mod request;
mod shares;

use fleetprof_analysis::{Format, Tool, answers::status::Session};
use fleetprof_common::{caveat, phrase};
use fleetprof_proto::v1::{SessionRef, SessionState, session_state::Phase};
pub(super) use follow::follow;
use follow::follow_until;
use request::{request_of, warn_of_empty_hosts};
use serde::Serialize;
use serde_json::value::RawValue;

use super::query;
use crate::{
    args::{CaptureArgs, ListFormat, StopArgs},
    client::Client,
    output::{self, Outcome},
    settings::Settings,
};

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    session: Session,
    /// As the aggregator sent it.
    diagnosis: Option<&'a RawValue>,
}

pub(crate) async fn capture(args: CaptureArgs, settings: &Settings) -> anyhow::Result<Outcome> {
    if let Some(clients) = shares::connect(&args.list.remote, settings).await? {
        return shares::capture(clients, &args).await;
    }
    let client = Client::from_args(&args.list.remote, settings).await?;
    let session = client.start_session(request_of(&args).into_options()).await?;
    if args.service_address.is_empty() {
        warn_of_empty_hosts(&client, &session).await;
    }
    if args.detach {
        match args.list.format {
            ListFormat::Json => output::print_json(&Session::from(&session))?,
            ListFormat::Text => output::print(session.session_id + "\n")?,
        }
        return Ok(Outcome::Whole);
    }
    let session = report(&client, &session.session_id, args.list.format).await?;
    Ok(if session.complete { Outcome::Whole } else { Outcome::Partial })
}

pub(crate) async fn stop(args: StopArgs, settings: &Settings) -> anyhow::Result<Outcome> {
    if let Some(clients) = shares::connect(&args.list.remote, settings).await? {
        return shares::stop(clients, &args).await;
    }
    let client = Client::from_args(&args.list.remote, settings).await?;
    let stopped = client.sessions().stop_session(SessionRef { session_id: args.session_id.clone() }).await;
    stopped.map_err(|status| client.explain(status))?;
    report(&client, &args.session_id, args.list.format).await?;
    Ok(Outcome::Whole)
}

/// Follows a session until it is stored. Scripts take the folder from stdout, so the diagnosis goes to stderr.
async fn report(client: &Client, id: &str, format: ListFormat) -> anyhow::Result<SessionState> {
    let mut state = follow_until(client, id, |state| state.answers_queries).await?;
    let answer_format = if format == ListFormat::Json { Format::Json } else { Format::Text };
    let diagnosis = query::ask_in(client, id, Tool::Diagnose, answer_format).await;
    let diagnosis =
        diagnosis.inspect_err(|error| output::tell("warning", &format!("there is no diagnosis: {error}"))).ok();
    let mut told = Vec::new();
    if let Some(diagnosis) = diagnosis.as_ref().filter(|_| format == ListFormat::Text) {
        told = caveat::sentences(&diagnosis.caveats);
        output::caveats(&told);
        output::aside(&format!("\n{}\n", String::from_utf8_lossy(&diagnosis.bytes)));
    }
    if state.phase() != Phase::Stored {
        state = follow(client, id).await?;
    }

    let session = Session::from(&state);
    if format == ListFormat::Json {
        let diagnosis = diagnosis.as_ref().and_then(|answer| serde_json::from_slice(&answer.bytes).ok());
        output::print_json(&Report { session, diagnosis })?;
        return Ok(state);
    }
    output::caveats(state.caveats.iter().filter(|caveat| !told.contains(caveat)));
    let hosts = phrase::count(state.hosts.len(), "host");
    let events = phrase::count(session.events(), "event");
    output::tell("stored", &format!("session {id} is {}: {hosts}, {events}", session.state));
    output::print_path(state.path.as_ref())?;
    Ok(state)
}
