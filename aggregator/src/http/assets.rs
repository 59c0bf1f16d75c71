//! The pages' files, which the binary holds.

use axum::{
    extract::Path,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};

use super::Failure;

#[derive(rust_embed::Embed)]
#[folder = "../web/static"]
pub(super) struct Assets;

pub(super) async fn index() -> Result<Response, Failure> {
    file(Path("index.html".into())).await
}

pub(super) async fn file(Path(path): Path<String>) -> Result<Response, Failure> {
    let known = Assets::iter().any(|name| name == path).then(|| Assets::get(&path)).flatten();
    let file = known.ok_or_else(|| Failure(StatusCode::NOT_FOUND, "there is no such file".into()))?;
    let kind = match path.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "application/octet-stream",
    };
    Ok(([(header::CONTENT_TYPE, kind)], file.data).into_response())
}
