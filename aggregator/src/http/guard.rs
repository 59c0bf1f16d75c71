//! Keeps strangers, and pages of other origins, from reading or starting anything.

use std::net::{IpAddr, SocketAddr};

use axum::{
    extract::{Request, State},
    http::{HeaderValue, Method, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};

use super::Failure;
use crate::access::{Access, Refusal};

/// A name that someone else's DNS points at loopback would make their page our origin.
fn is_own_name(host: &str) -> bool {
    let name = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(name, _)| name);
    name == "localhost" || name.ends_with(".localhost") || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
}

fn refusal(request: &Request, address: SocketAddr) -> Option<&'static str> {
    let text = |name: &str| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
    let host = text("host").or(request.uri().authority().map(|it| it.as_str())).unwrap_or("localhost");
    let is_foreign = text("origin").is_some_and(|origin| origin.split_once("://").map(|it| it.1) != Some(host))
        || text("sec-fetch-site").is_some_and(|site| site != "same-origin" && site != "none");
    if address.ip().is_loopback() && !is_own_name(host) {
        Some("this server listens on loopback, and answers only to localhost or an IP address")
    } else if is_foreign && !(request.method() == Method::GET && request.uri().path() == "/") {
        // A link to the first page is fine: it holds no data.
        Some("a page of another origin may not use this server")
    } else if request.method() == Method::POST
        && !text("content-type").is_some_and(|it| it.starts_with("application/json"))
    {
        Some("a POST needs the header Content-Type: application/json")
    } else {
        None
    }
}

pub(super) async fn check(
    State((address, access)): State<(SocketAddr, Access)>,
    request: Request,
    next: Next,
) -> Response {
    let mut response = match (refusal(&request, address), access.check(&request)) {
        (Some(reason), _) => Failure(StatusCode::FORBIDDEN, reason.into()).into_response(),
        (None, Err(refusal @ Refusal::OtherUser { .. })) => {
            Failure(StatusCode::FORBIDDEN, refusal.to_string()).into_response()
        }
        (None, Err(refusal)) => {
            let challenge = [(header::WWW_AUTHENTICATE, r#"Basic realm="fleetprof""#)];
            (challenge, Failure(StatusCode::UNAUTHORIZED, refusal.to_string())).into_response()
        }
        (None, Ok(())) => next.run(request).await,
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
