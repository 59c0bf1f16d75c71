//! `status --watch`.

use std::{
    io::{self, IsTerminal, Write},
    time::Duration,
};

use fleetprof_common::terminal::{printable, printable_document};
use fleetprof_proto::v1::{Status, StatusRequest};

use super::{serve::interruption, status};
use crate::{
    args::ListFormat,
    client::Client,
    output::{self, Outcome},
};

const PERIOD: Duration = Duration::from_secs(1);
/// A step time that has moved by less than this share is no news.
const NOTABLE: f64 = 0.2;

pub(super) async fn run(client: &Client, format: ListFormat) -> anyhow::Result<Outcome> {
    tokio::select! {
        () = interruption()? => Ok(Outcome::Whole),
        result = refresh(client, format) => result.map(|()| Outcome::Whole),
    }
}

/// Goes on through a restart of the aggregator, and ends when nobody reads any more.
async fn refresh(client: &Client, format: ListFormat) -> anyhow::Result<()> {
    let redraws = format == ListFormat::Text && io::stdout().is_terminal();
    let (mut shown, mut is_lost) = (None::<Status>, false);
    loop {
        match client.sessions().get_status(StatusRequest {}).await.map(tonic::Response::into_inner) {
            Ok(now) if redraws || is_lost || shown.as_ref().is_none_or(|shown| is_news(shown, &now)) => {
                let mut text = printable_document(&status::render(&now, client, format)).into_owned();
                let caveats = fleetprof_analysis::status::caveats(&now, &client.address);
                if redraws {
                    text = screen(
                        caveats.iter().map(|it| format!("caveat: {}\n", printable(it))).collect::<String>() + &text,
                    );
                } else if format == ListFormat::Text {
                    text = format!("{}\n{text}\n", jiff::Timestamp::now().strftime("%F %T UTC"));
                    output::caveats(&caveats);
                }
                match io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()) {
                    Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
                    written => written?,
                }
                (shown, is_lost) = (Some(now), false);
            }
            Err(error) if !std::mem::replace(&mut is_lost, true) => {
                output::tell("warning", &format!("{}. Trying again", client.explain(error)));
            }
            _ => {}
        }
        tokio::time::sleep(PERIOD).await;
    }
}

/// Cut to the terminal's height, so that the alerts at the top do not scroll away.
fn screen(text: String) -> String {
    let rows = rustix::termios::tcgetwinsize(io::stdout()).map_or(0, |size| usize::from(size.ws_row));
    let (lines, room) = (text.lines().count(), if rows > 2 { rows - 2 } else { usize::MAX });
    let shown = text.lines().take(room).map(|line| format!("{line}\n"));
    let rest = (lines > room).then(|| format!("{} more lines: see `fleetprof status`\n", lines - room));
    ["\x1b[H\x1b[2J".to_string()].into_iter().chain(shown).chain(rest).collect()
}

/// Step numbers and clocks move all the time, and are no news.
fn is_news(shown: &Status, now: &Status) -> bool {
    let facts = |status: &Status| {
        let agents = status.agents.iter().map(|it| (it.host.clone(), it.connected, it.state.clone()));
        let sessions = status.open_sessions.iter().map(|it| (it.session_id.clone(), it.phase));
        let alerts = status.alerts.iter().map(|it| {
            let blamed = it.workers.iter().filter(|it| it.blamed).map(|it| it.worker.clone());
            (it.id, it.kind, it.cleared_ns, it.session_id.clone(), it.verdict.clone(), blamed.collect::<Vec<_>>())
        });
        (agents.collect::<Vec<_>>(), sessions.collect::<Vec<_>>(), alerts.collect::<Vec<_>>(), status.paces.len())
    };
    let has_moved = |before: Option<i64>, after: Option<i64>| match (before, after) {
        (Some(before), Some(after)) => (after as f64 / before as f64 - 1.0).abs() > NOTABLE,
        _ => before != after,
    };
    facts(shown) != facts(now) || shown.paces.iter().zip(&now.paces).any(|(a, b)| has_moved(a.step_ns, b.step_ns))
}
