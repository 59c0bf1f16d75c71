//! The routes that read sessions.

use std::{path::PathBuf, sync::Arc};

use axum::{
    Json,
    extract::{self, Path, State},
    http::{StatusCode, header},
    response::IntoResponse,
};
use fleetprof_analysis::{Explorer, Query, QueryError, Tool, status::session_json};
use fleetprof_common::{Profile, store::Manifest};
use fleetprof_proto::v1::{SessionState, session_state::Phase};
use serde_json::{Value, json};

use super::{App, Failure, Source, blocking};
use crate::repository::stored_state;

type Parameters = extract::Query<Vec<(String, String)>>;

fn state_of((id, folder): &(String, PathBuf)) -> SessionState {
    let failed = |error: fleetprof_common::Error| SessionState {
        phase: Phase::Failed.into(),
        error: error.to_string(),
        ..Default::default()
    };
    SessionState {
        session_id: id.clone(),
        ..Manifest::read(folder).map_or_else(failed, |it| stored_state(&it, folder))
    }
}

impl App {
    async fn folder(&self, id: &str) -> Result<PathBuf, Failure> {
        match &self.source {
            Source::Live(service, _) => Ok(service.stored_folder(id.into()).await?),
            Source::Folders(all) => (all.iter().find(|known| known.0 == id).map(|known| known.1.clone()))
                .ok_or_else(|| Failure(StatusCode::NOT_FOUND, format!("there is no session '{id}'"))),
        }
    }

    pub(super) async fn explorer(&self, id: &str) -> Result<Arc<Explorer>, Failure> {
        let (folder, library) = (self.folder(id).await?, self.library.clone());
        blocking(move || Ok(library.open(&folder)?)).await
    }
}

pub(super) async fn sessions(State(app): State<App>) -> Result<Json<Value>, Failure> {
    let states = match app.source {
        Source::Live(service, _) => service.all_states().await?,
        Source::Folders(all) => blocking(move || Ok(all.iter().map(state_of).collect())).await?,
    };
    Ok(Json(json!({"sessions": states.iter().map(session_json).collect::<Value>(), "caveats": []})))
}

pub(super) async fn session(State(app): State<App>, Path(id): Path<String>) -> Result<Json<Value>, Failure> {
    let state = match &app.source {
        Source::Live(service, _) => service.state(id).await?,
        Source::Folders(_) => {
            let folder = app.folder(&id).await?;
            blocking(move || Ok(state_of(&(id, folder)))).await?
        }
    };
    Ok(Json(session_json(&state)))
}

fn as_json(bytes: Vec<u8>) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "application/json")], bytes)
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
    let query =
        Query::parse(&tool, parameters.iter().map(|(key, value)| (&**key, &**value)).chain([("format", "json")]))?;
    if query.uses_files() {
        return Err(
            QueryError::Usage("a query over HTTP reads and writes no files. Use the command line".into()).into()
        );
    }
    let (after, before) = match before {
        Some((_, before)) => (app.folder(&id).await?, Some(app.folder(&before).await?)),
        None => (app.folder(&id).await?, None),
    };
    let answer = move || match before {
        Some(before) => query.compare(&Profile::open(&before)?, &Profile::open(&after)?),
        None => query.answer(&Profile::open(&after)?),
    };
    blocking(move || Ok(answer()?.bytes)).await.map(as_json)
}
