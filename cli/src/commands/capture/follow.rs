//! Waiting for a session, with a line of progress.

use std::{pin::pin, time::Duration};

use anyhow::bail;
use fleetprof_analysis::answers::status::{Session, SessionPhase};
use fleetprof_common::phrase;
use fleetprof_proto::v1::{SessionRef, SessionState, session_state::Phase};
use futures::StreamExt;

use super::rejoin;
use crate::{client::Client, commands::serve::interruption, output::Progress};

/// The line is drawn this often even while nothing changes.
const REDRAW: Duration = Duration::from_secs(1);

/// Returns once the session is stored.
pub(crate) async fn follow(client: &Client, id: &str) -> anyhow::Result<SessionState> {
    follow_until(client, id, |state| state.phase() == Phase::Stored).await
}

/// A first interrupt stops the session, and a second only the waiting.
pub(super) async fn follow_until(
    client: &Client,
    id: &str,
    is_far_enough: fn(&SessionState) -> bool,
) -> anyhow::Result<SessionState> {
    let session = SessionRef { session_id: id.into() };
    let explain = |status| client.explain(status);
    let mut interrupted = Box::pin(interruption()?);
    let mut is_stopping = false;
    let mut states = pin!(rejoin::states(client, &session));
    let mut progress = Progress::new();
    let mut state = SessionState::default();
    loop {
        tokio::select! {
            next = states.next() => match next.transpose().map_err(explain)? {
                Some(next) => state = next,
                None => bail!("the aggregator gave up on session {id}. See its log"),
            },
            () = &mut interrupted => {
                if is_stopping {
                    bail!("stopped waiting. The aggregator still stores session {id}");
                }
                is_stopping = true;
                interrupted = Box::pin(interruption()?);
                client.sessions().stop_session(session.clone()).await.map_err(explain)?;
            }
            () = tokio::time::sleep(REDRAW) => {}
        }
        match state.phase() {
            Phase::Failed => bail!("session {id} has no profile: {}", state.error),
            _ if is_far_enough(&state) => return Ok(state),
            _ => progress.set(progress_line(id, &state)),
        }
    }
}

fn progress_line(id: &str, state: &SessionState) -> String {
    let events = phrase::count(Session::from(state).events(), "event");
    let mut line = format!("session {id}: {}, {events}", SessionPhase::of(state));
    let unfinished = state.hosts.iter().filter(|host| host.status != "finished");
    let unfinished: Vec<_> = unfinished.map(|host| format!("{} ({})", host.name, host.status)).collect();
    if !unfinished.is_empty() {
        line += &format!("; not finished: {}", phrase::list(unfinished, 3));
    }
    line
}
