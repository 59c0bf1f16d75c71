//! The HTTP server: the pages, the JSON API under them, and the metrics.

mod assets;
mod escape;
mod guard;
mod library;
mod live;
pub(crate) mod metrics;
mod report;
mod stored;

use std::{error::Error, net::SocketAddr, path::PathBuf, sync::Arc};

use axum::{
    Json, Router,
    http::StatusCode,
    middleware,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use fleetprof_analysis::{
    QueryError,
    answers::status::{Refusal, ServerInfo},
};
use library::Library;
pub use report::report_page;
use tonic::{Code, Status};

use crate::{AggregatorError, Shared, access::Access, port::Port, rpc::Service, session};

/// Where the sessions are.
#[derive(Clone)]
enum Source {
    /// With the aggregator's gRPC address.
    Live(Service, SocketAddr),
    /// Each one's id and folder.
    Folders(Arc<[(String, PathBuf)]>),
}

#[derive(Clone)]
struct App {
    source: Source,
    library: Arc<Library>,
}

/// A status, and the sentence that goes with it.
#[derive(Debug, thiserror::Error)]
#[error("{1}")]
struct Failure(StatusCode, String);

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.0, Json(Refusal { error: self.1 })).into_response()
    }
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        let code = match status.code() {
            Code::InvalidArgument => StatusCode::BAD_REQUEST,
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::AlreadyExists | Code::FailedPrecondition | Code::ResourceExhausted | Code::Unavailable => {
                StatusCode::CONFLICT
            }
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        let refusal = status.source().and_then(|source| source.downcast_ref::<session::Refusal>());
        Self(code, refusal.map_or_else(|| status.message().into(), session::Refusal::without_flags))
    }
}

impl From<QueryError> for Failure {
    fn from(error: QueryError) -> Self {
        let code = match error {
            QueryError::Usage(_) => StatusCode::BAD_REQUEST,
            QueryError::NotInProfile(_) => StatusCode::NOT_FOUND,
            QueryError::Profile(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self(code, error.to_string())
    }
}

/// Runs work that reads the disk or computes, off the async threads.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T, Failure> + Send + 'static) -> Result<T, Failure> {
    let done = tokio::task::spawn_blocking(work).await;
    done.map_err(|error| Failure(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?
}

fn router(app: App) -> Router {
    let info = ServerInfo::new(matches!(app.source, Source::Live(..)));
    Router::new()
        .route("/", get(assets::index))
        .route("/static/{*path}", get(assets::file))
        .route("/api/info", get(async || Json(info)))
        .route("/api/status", get(live::status))
        .route("/api/sessions", get(stored::sessions).post(live::start))
        .route("/api/sessions/{id}", get(stored::session))
        .route("/api/sessions/{id}/stop", post(live::stop))
        .route("/api/sessions/{id}/query/{tool}", get(stored::query))
        .route("/api/sessions/{id}/{route}", get(stored::view))
        .route("/metrics", get(metrics::serve))
        .fallback(async || Failure(StatusCode::NOT_FOUND, "there is no such route".into()))
        .with_state(app)
}

pub(crate) async fn serve(pages: Router, port: Port, access: &Access) -> Result<(), AggregatorError> {
    let guarded = pages.layer(middleware::from_fn_with_state((port.address, access.clone()), guard::check));
    let guarded = guarded.layer(middleware::map_response(escape::json));
    port.serve_http(guarded.route("/healthz", get(async || "ok\n")), access).await
}

pub(crate) fn of_aggregator(shared: &Arc<Shared>, grpc: SocketAddr) -> Router {
    router(App { source: Source::Live(Service(shared.clone()), grpc), library: Arc::default() })
}

/// The pages for stored sessions, with no aggregator behind them.
pub struct Ui {
    pub address: SocketAddr,
    port: Port,
    access: Access,
    app: App,
}

impl Ui {
    /// `sessions` are ids and folders. The last is read before this returns, so that its pages come at once.
    pub async fn bind(
        settings: &crate::Settings,
        http: &str,
        sessions: Vec<(String, PathBuf)>,
    ) -> Result<Self, AggregatorError> {
        let access = Access::new(settings)?;
        let port = Port::bind(settings.address("http", http)?, "--http").await?;
        let last_id = sessions.last().map(|(id, _)| id.clone());
        let app = App { source: Source::Folders(sessions.into()), library: Arc::default() };
        if let Some(id) = last_id {
            app.explorer(&id).await.map_err(|failure| AggregatorError::Unreadable(failure.into()))?;
        }
        Ok(Self { address: port.address, port, access, app })
    }

    pub async fn serve(self) -> Result<(), AggregatorError> {
        serve(router(self.app), self.port, &self.access).await
    }
}
