//! `status --watch`.

use std::{
    fmt::Write as _,
    io::{self, IsTerminal, Write},
    time::Duration,
};

use anyhow::bail;
use fleetprof_analysis::{answers::status::FleetStatus, render};
use fleetprof_common::terminal::{printable, printable_document};
use fleetprof_proto::v1::{AgentStatus, Alert, SessionState, Status, WorkerPace};

use super::serve::interruption;
use crate::{
    args::TableFormat,
    client::Client,
    output::{self, Outcome, UsageError},
};

const PERIOD: Duration = Duration::from_secs(1);
/// A step time that has moved by no more than this share is not worth printing again.
const NOTABLE_CHANGE: f64 = 0.2;
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";
/// One for the count of the lines that were cut, and one for the cursor.
const SPARE_ROWS: usize = 2;

#[derive(Clone, Copy, PartialEq)]
enum Style {
    /// Redraws a terminal.
    Screen,
    /// Appends text, under the time.
    Log,
    /// Appends a line of JSON.
    Json,
}

pub(super) async fn run(client: &Client, format: TableFormat) -> anyhow::Result<Outcome> {
    let style = match format {
        TableFormat::Json => Style::Json,
        TableFormat::Text if io::stdout().is_terminal() => Style::Screen,
        TableFormat::Text => Style::Log,
        TableFormat::Csv => bail!(UsageError("--watch prints text or json. Leave it out for csv".into())),
    };
    tokio::select! {
        () = interruption()? => Ok(Outcome::Whole),
        result = refresh(client, style) => result.map(|()| Outcome::Whole),
    }
}

/// Goes on through a restart of the aggregator, and ends when nobody reads any more.
async fn refresh(client: &Client, style: Style) -> anyhow::Result<()> {
    let mut shown: Option<Status> = None;
    let mut is_connected = true;
    loop {
        let answer = client.status().await;
        let was_connected = std::mem::replace(&mut is_connected, answer.is_ok());
        match answer {
            Ok(status) if style != Style::Screen && shown.as_ref().is_some_and(|shown| is_alike(shown, &status)) => {}
            Ok(status) => {
                match show(&FleetStatus::new(&status, &client.address), style) {
                    Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
                    written => written?,
                }
                shown = Some(status);
            }
            Err(error) if was_connected => {
                output::tell("warning", &format!("{error}. Trying again"));
                shown = None;
            }
            Err(_) => {}
        }
        tokio::time::sleep(PERIOD).await;
    }
}

fn show(status: &FleetStatus, style: Style) -> io::Result<()> {
    let tables = || printable_document(&render::status::fleet(status)).into_owned();
    let text = match style {
        Style::Json => printable_document(&render::json(status)).into_owned(),
        Style::Log => {
            output::caveats(&status.caveats);
            format!("{}\n{}\n", jiff::Timestamp::now().strftime("%F %T UTC"), tables())
        }
        Style::Screen => {
            let caveats = status.caveats.iter().map(|caveat| format!("caveat: {}\n", printable(&caveat.to_string())));
            screen(&caveats.chain([tables()]).collect::<String>())
        }
    };
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes())?;
    stdout.flush()
}

/// Cut to the terminal's height, so that the alerts at the top do not scroll away.
fn screen(text: &str) -> String {
    let rows = rustix::termios::tcgetwinsize(io::stdout()).map_or(0, |size| usize::from(size.ws_row));
    let room = if rows > SPARE_ROWS { rows - SPARE_ROWS } else { usize::MAX };
    let mut screen = String::from(CLEAR_SCREEN);
    let mut lines = text.lines();
    for line in lines.by_ref().take(room) {
        let _ = writeln!(screen, "{line}");
    }
    let cut = lines.count();
    if cut > 0 {
        let _ = writeln!(screen, "{cut} more lines: see `fleetprof status`");
    }
    screen
}

/// Whether nothing has changed but step numbers, clocks and other figures that move all the time.
fn is_alike(shown: &Status, now: &Status) -> bool {
    let same_agent =
        |a: &AgentStatus, b: &AgentStatus| a.host == b.host && a.connected == b.connected && a.state == b.state;
    let same_session = |a: &SessionState, b: &SessionState| a.session_id == b.session_id && a.phase == b.phase;
    all_pairs(&shown.agents, &now.agents, same_agent)
        && all_pairs(&shown.open_sessions, &now.open_sessions, same_session)
        && all_pairs(&shown.alerts, &now.alerts, same_alert)
        && all_pairs(&shown.paces, &now.paces, similar_step_time)
}

fn all_pairs<T>(before: &[T], after: &[T], are_alike: impl Fn(&T, &T) -> bool) -> bool {
    before.len() == after.len() && before.iter().zip(after).all(|(a, b)| are_alike(a, b))
}

fn same_alert(a: &Alert, b: &Alert) -> bool {
    fn blamed(alert: &Alert) -> impl Iterator<Item = &String> {
        alert.workers.iter().filter(|worker| worker.blamed).map(|worker| &worker.worker)
    }
    let same_capture = a.session_id == b.session_id && a.verdict == b.verdict;
    a.id == b.id && a.kind == b.kind && a.cleared_ns == b.cleared_ns && same_capture && blamed(a).eq(blamed(b))
}

fn similar_step_time(before: &WorkerPace, after: &WorkerPace) -> bool {
    match (before.step_ns, after.step_ns) {
        (Some(before), Some(after)) => before.abs_diff(after) as f64 <= NOTABLE_CHANGE * before as f64,
        (before, after) => before == after,
    }
}
