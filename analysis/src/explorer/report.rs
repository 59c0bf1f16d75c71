//! The answers that the page of `diagnose --html` carries with it, in place of a server.

use fleetprof_common::phrase::printable;
use fleetprof_store::{Profile, Selection};
use serde::Serialize;
use ts_rs::TS;

use super::{
    overview::{self, Overview},
    parameters::Parameters,
    place::Place,
    rows::Cache,
    session::LoadedSession,
    timeline::{self, TimelineAnswer},
};
use crate::{
    answers::{
        collectives::CollectivesAnswer,
        top_by::{Grouping, TopByAnswer},
    },
    error::QueryError,
    query::{Answer, Query},
    render,
};

const MOST_OPS: usize = 100;
/// The timeline has detail for this many pixels, so that a reader can zoom in.
const TIMELINE_WIDTH: usize = 20_000;
/// Before the step and after it lies one part in this many of its length.
const MARGIN_PART: i64 = 20;

pub struct Report {
    /// A `ReportAnswers` of `web/api.d.ts`.
    pub json: String,
    /// The diagnosis as the command prints it, for a viewer that runs no script.
    pub text: String,
    /// The diagnosis in the format that the query asked for.
    pub answer: Answer,
}

#[derive(Serialize, TS)]
pub(crate) struct ReportAnswers {
    title: String,
    overview: Overview,
    ops: TopByAnswer,
    collectives: CollectivesAnswer,
    /// Null if no step was traced.
    step: Option<ReportStep>,
}

/// One step of the worker that shows the first fix, and of a typical one.
#[derive(Serialize, TS)]
struct ReportStep {
    place: Place,
    timeline: TimelineAnswer,
}

fn step(overview: &Overview, session: &LoadedSession, selection: &Selection) -> Result<Option<ReportStep>, QueryError> {
    let of_culprit = overview.fixes.iter().flat_map(|fix| &fix.place).find(|it| Some(it.worker) == overview.culprit);
    let of_first_fix = overview.fixes.first().and_then(|fix| fix.place.as_ref());
    let Some(place) = of_culprit.or(of_first_fix).or(overview.focus.as_ref()).cloned() else { return Ok(None) };
    let workers: Vec<String> = [place.worker].iter().chain(&overview.peer).map(usize::to_string).collect();
    let margin_ns = (place.end_ns - place.start_ns) / MARGIN_PART + 1;
    let parameters = [
        ("from", (place.start_ns - margin_ns).to_string()),
        ("to", (place.end_ns + margin_ns).to_string()),
        ("width", TIMELINE_WIDTH.to_string()),
        ("workers", workers.join(",")),
        ("open", workers.join(",")),
    ];
    let parameters = parameters.map(|(key, value)| (key.to_owned(), value));
    let timeline = timeline::answer(session, &Cache::default(), selection, &Parameters(&parameters))?;
    Ok(Some(ReportStep { place, timeline }))
}

impl Report {
    /// `query` is a `diagnose`.
    pub fn new(profile: Profile, title: &str, query: &Query) -> Result<Self, QueryError> {
        let (session, collectives) = LoadedSession::read(profile, |job| {
            Ok(CollectivesAnswer::new(job, &Selection::new(job.profile, &query.filter)?))
        })?;
        let selection = Selection::new(&session.profile, &query.filter)?;
        let overview = overview::answer(&session, &selection);
        let caveats = overview.caveats.iter().map(|caveat| format!("caveat: {}\n", printable(&caveat.to_string())));
        let text = render::diagnosis::text(&overview.diagnosis) + "\n" + &caveats.collect::<String>();
        let answer = query.render_diagnosis(&overview.diagnosis);
        let answers = ReportAnswers {
            title: title.into(),
            ops: TopByAnswer::new(&selection, Grouping::Op, MOST_OPS)?,
            collectives,
            step: step(&overview, &session, &selection)?,
            overview,
        };
        Ok(Self { json: render::json(&answers), text, answer })
    }
}
