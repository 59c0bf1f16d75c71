//! Watching a session across restarts of its aggregator.

use std::{error::Error, time::Duration};

use fleetprof_proto::v1::{SessionRef, SessionState, session_state::Phase};
use futures::{Stream, stream};
use tokio::time::{Instant, sleep};
use tonic::{Code, Status, Streaming};

use crate::{client::Client, output};

const PATIENCE: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(250);

struct Watcher<'a> {
    client: &'a Client,
    session: &'a SessionRef,
    states: Option<Streaming<SessionState>>,
    /// What last kept the open session from writing.
    trouble: String,
}

/// The session's states. A lost connection is an error only once it has stayed lost for a minute.
pub(super) fn states<'a>(
    client: &'a Client,
    session: &'a SessionRef,
) -> impl Stream<Item = Result<SessionState, Status>> {
    let watcher = Watcher { client, session, states: None, trouble: String::new() };
    stream::unfold(watcher, async |mut watcher| Some((watcher.next().await.transpose()?, watcher)))
}

impl Watcher<'_> {
    async fn next(&mut self) -> Result<Option<SessionState>, Status> {
        let mut lost = None;
        loop {
            match self.try_next().await {
                Err(status) if status.source().is_some() || status.code() == Code::Unavailable => {
                    let since = lost.get_or_insert_with(|| {
                        let address = &self.client.address;
                        let seconds = PATIENCE.as_secs();
                        output::tell(
                            "warning",
                            &format!("lost the aggregator at {address}. Waiting {seconds} s for it"),
                        );
                        Instant::now()
                    });
                    if since.elapsed() > PATIENCE {
                        return Err(status);
                    }
                    self.states = None;
                    sleep(PAUSE).await;
                }
                Ok(Some(state)) if state.phase() != Phase::Failed && state.error != self.trouble => {
                    self.trouble.clone_from(&state.error);
                    if !state.error.is_empty() {
                        output::tell("warning", &format!("the aggregator {}", state.error));
                    }
                    return Ok(Some(state));
                }
                result => return result,
            }
        }
    }

    async fn try_next(&mut self) -> Result<Option<SessionState>, Status> {
        let states = match &mut self.states {
            Some(states) => states,
            none => none.insert(self.client.sessions().watch_session(self.session.clone()).await?.into_inner()),
        };
        states.message().await
    }
}
