//! Why a request is not let in.

#[derive(Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("this server needs a token. Set FLEETPROF_TOKEN or --token-file, or in a browser give it as the password")]
    NoToken,
    #[error("the token is wrong. Use the one that the server was started with")]
    WrongToken,
    #[error("this server lets in only its own Unix user (uid {own}) and root, and {stranger}. {fix}")]
    OtherUser { own: u32, stranger: Stranger, fix: &'static str },
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Stranger {
    #[error("you are uid {uid}")]
    User { uid: u32 },
    #[error("/proc/net/tcp does not show whose this connection is")]
    Unknown,
}
