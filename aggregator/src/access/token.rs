//! The token that a request must carry.

use std::sync::Arc;

use axum::http::{HeaderMap, header::AUTHORIZATION};
use base64::{Engine, engine::general_purpose::STANDARD};
use subtle::ConstantTimeEq;

use super::refusal::Refusal;

#[derive(Clone)]
pub(super) struct Token(pub(super) Arc<str>);

/// A browser sends the token as the password of basic authentication, with any user name.
fn password(encoded: &str) -> Option<Vec<u8>> {
    let pair = STANDARD.decode(encoded).ok()?;
    let colon = pair.iter().position(|&byte| byte == b':')?;
    Some(pair[colon + 1..].to_vec())
}

impl Token {
    pub(super) fn check(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let header = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let (scheme, given) = header.ok_or(Refusal::NoToken)?;
        let given = match scheme.to_ascii_lowercase().as_str() {
            "bearer" => given.trim().into(),
            "basic" => password(given.trim()).unwrap_or_default(),
            _ => Vec::new(),
        };
        if given.ct_eq(self.0.as_bytes()).into() { Ok(()) } else { Err(Refusal::WrongToken) }
    }
}
