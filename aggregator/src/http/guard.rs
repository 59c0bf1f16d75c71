//! Keeps strangers, and pages of other origins, from reading or starting anything.

use std::net::{IpAddr, SocketAddr};

use askama::Template;
use axum::{
    extract::{Request, State},
    http::{HeaderValue, Method, StatusCode, header, uri::Authority},
    middleware::Next,
    response::{Html, IntoResponse, Response},
};

use super::Failure;
use crate::access::{Access, Refusal};

/// A name that someone else's DNS points at loopback would make their page our origin.
fn is_own_name(host: &str) -> bool {
    let name = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(name, _)| name);
    name == "localhost" || name.ends_with(".localhost") || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
}

/// A request that a browser may have sent for someone else's page.
#[derive(Debug, thiserror::Error)]
enum Forgery {
    #[error("this server listens on loopback, and answers only to localhost or an IP address")]
    ForeignName,
    #[error("a page of another origin may not use this server")]
    ForeignOrigin,
    /// A form on any page can post other types without the browser asking us first.
    #[error("a POST needs the header Content-Type: application/json")]
    NotJson,
}

fn check_origin(request: &Request, address: SocketAddr) -> Result<(), Forgery> {
    let header = |name: &str| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
    let host = header("host").or(request.uri().authority().map(Authority::as_str)).unwrap_or("localhost");
    if address.ip().is_loopback() && !is_own_name(host) {
        return Err(Forgery::ForeignName);
    }
    let is_own_origin = |origin: &str| origin.split_once("://").is_some_and(|(_, authority)| authority == host);
    let is_foreign = header("origin").is_some_and(|origin| !is_own_origin(origin))
        || header("sec-fetch-site").is_some_and(|site| site != "same-origin" && site != "none");
    // A link to the first page is fine: it holds no data.
    let is_first_page = request.method() == Method::GET && request.uri().path() == "/";
    if is_foreign && !is_first_page {
        return Err(Forgery::ForeignOrigin);
    }
    let is_json = header("content-type").is_some_and(|kind| kind.starts_with("application/json"));
    if request.method() == Method::POST && !is_json {
        return Err(Forgery::NotJson);
    }
    Ok(())
}

/// What a browser shows in place of the first page.
#[derive(Template)]
#[template(path = "refusal.html")]
struct RefusalPage {
    sentence: String,
    needs_token: bool,
}

impl RefusalPage {
    fn response(status: StatusCode, mut sentence: String) -> Response {
        sentence.get_mut(..1).into_iter().for_each(str::make_ascii_uppercase);
        (status, Html(Self { sentence, needs_token: status == StatusCode::UNAUTHORIZED }.to_string())).into_response()
    }
}

pub(super) async fn check(
    State((address, access)): State<(SocketAddr, Access)>,
    request: Request,
    next: Next,
) -> Response {
    let accepted = request.headers().get(header::ACCEPT).and_then(|types| types.to_str().ok());
    let wants_page = accepted.is_some_and(|types| types.contains("text/html"));
    let refuse = |status, reason| match wants_page {
        true => RefusalPage::response(status, reason),
        false => Failure(status, reason).into_response(),
    };
    let mut response = match (check_origin(&request, address), access.check(&request)) {
        (Err(forgery), _) => refuse(StatusCode::FORBIDDEN, forgery.to_string()),
        (Ok(()), Err(reason @ Refusal::OtherUser { .. })) => refuse(StatusCode::FORBIDDEN, reason.to_string()),
        (Ok(()), Err(reason)) => {
            let challenge = [(header::WWW_AUTHENTICATE, r#"Basic realm="fleetprof""#)];
            (challenge, refuse(StatusCode::UNAUTHORIZED, reason.to_string())).into_response()
        }
        (Ok(()), Ok(())) => next.run(request).await,
    };
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-cache"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
