//! The routes that read sessions.

use std::{path::PathBuf, sync::Arc};

use axum::{
    Json,
    extract::{self, Path, State},
    http::{StatusCode, header},
    response::IntoResponse,
};
use fleetprof_analysis::{
    Explorer, Format, Query, Tool,
    answers::status::{Session, SessionList},
};
use fleetprof_proto::v1::{SessionState, session_state::Phase};
use fleetprof_store::Manifest;

use super::{App, Failure, Source, blocking};
use crate::repository::stored_state;

type Parameters = extract::Query<Vec<(String, String)>>;

fn state_of(id: &str, folder: &std::path::Path) -> SessionState {
    let state = match Manifest::read(folder) {
        Ok(manifest) => stored_state(&manifest, folder),
        Err(error) => SessionState { phase: Phase::Failed.into(), error: error.to_string(), ..Default::default() },
    };
    SessionState { session_id: id.into(), ..state }
}

impl App {
    async fn folder(&self, id: &str) -> Result<PathBuf, Failure> {
        match &self.source {
            Source::Live(service, _) => Ok(service.stored_folder(id.into()).await?),
            Source::Folders(all) => match all.iter().find(|(known_id, _)| known_id == id) {
                Some((_, folder)) => Ok(folder.clone()),
                None => Err(Failure(StatusCode::NOT_FOUND, format!("there is no session '{id}'"))),
            },
        }
    }

    pub(super) async fn explorer(&self, id: &str) -> Result<Arc<Explorer>, Failure> {
        let (folder, library) = (self.folder(id).await?, self.library.clone());
        blocking(move || Ok(library.open(&folder)?)).await
    }
}

pub(super) async fn sessions(State(app): State<App>) -> Result<Json<SessionList>, Failure> {
    let states = match app.source {
        Source::Live(service, _) => service.all_states().await?,
        Source::Folders(all) => {
            blocking(move || Ok(all.iter().map(|(id, folder)| state_of(id, folder)).collect())).await?
        }
    };
    Ok(Json(SessionList::new(&states)))
}

pub(super) async fn session(State(app): State<App>, Path(id): Path<String>) -> Result<Json<Session>, Failure> {
    let state = match &app.source {
        Source::Live(service, _) => service.state(id).await?,
        Source::Folders(_) => {
            let folder = app.folder(&id).await?;
            blocking(move || Ok(state_of(&id, &folder))).await?
        }
    };
    Ok(Json(Session::from(&state)))
}

fn as_json(body: impl IntoResponse) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "application/json")], body)
}

pub(super) async fn view(
    State(app): State<App>,
    Path((id, route)): Path<(String, String)>,
    extract::Query(parameters): Parameters,
) -> Result<impl IntoResponse, Failure> {
    let explorer = app.explorer(&id).await?;
    blocking(move || Ok(explorer.answer(&route, &parameters)?)).await.map(as_json)
}

pub(super) async fn query(
    State(app): State<App>,
    Path((id, tool)): Path<(String, String)>,
    extract::Query(mut parameters): Parameters,
) -> Result<impl IntoResponse, Failure> {
    let before = parameters.extract_if(.., |(key, _)| key == "before" && tool == Tool::Diff.name()).last();
    let given = parameters.iter().map(|(key, value)| (key.as_str(), value.as_str()));
    let query = Query::parse(&tool, given.chain([("format", Format::Json.name())]))?;
    if query.uses_files() {
        let refusal = "a query over HTTP reads and writes no files. Use the command line";
        return Err(Failure(StatusCode::BAD_REQUEST, refusal.into()));
    }
    let folder = app.folder(&id).await?;
    let earlier_folder = match before {
        Some((_, earlier_id)) => Some(app.folder(&earlier_id).await?),
        None => None,
    };
    blocking(move || Ok(query.answer_stored(&folder, earlier_folder.as_deref())?.bytes)).await.map(as_json)
}
