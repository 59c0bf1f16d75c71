//! What can go wrong with the stored sessions, in a bucket or on disk.

use std::error::Error;

use fleetprof_common::phrase::root_cause;
use fleetprof_store::MANIFEST;

/// A fault of the URL or of the `AWS_*` variables. It is found before anything is sent.
#[derive(Debug, thiserror::Error)]
pub enum BadBucket {
    #[error("'{0}' is not s3://BUCKET/PREFIX, with no empty part and no '..'")]
    Url(String),
    #[error("{0} names no session. Write it as s3://BUCKET/PREFIX/ID")]
    NoSessionId(String),
    #[error(
        "there are no credentials for {0}. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, \
         or turn on s3_instance_credentials to ask this machine's metadata service"
    )]
    NoCredentials(String),
    #[error("AWS_ENDPOINT_URL is '{0}'. Write it as https://HOST:PORT")]
    Endpoint(String),
    #[error("cannot use {url}: {cause}. Check the AWS_* variables")]
    Client { url: String, cause: Box<object_store::Error> },
}

#[derive(Debug, thiserror::Error)]
pub enum RepositoryError {
    #[error(transparent)]
    Settings(#[from] BadBucket),
    #[error("cannot {verb} {url}: {}. Check the bucket, its server and the AWS_* variables", one_line(cause.as_ref()))]
    Request { verb: &'static str, url: String, cause: Box<dyn Error + Send + Sync> },
    #[error("{url} cannot hold '{file}': {cause}")]
    BadKey { url: String, file: String, cause: Box<object_store::path::Error> },
    #[error("{0} is not a whole session: it has no {MANIFEST}. Check the bucket and the id")]
    NoManifest(String),
    #[error("{0} holds another session. Rename this one's folder, and give each aggregator a prefix of its own")]
    IdTaken(String),
    #[error("{0} does not give back what was written to it")]
    UploadVanished(String),
    #[error(transparent)]
    File(#[from] fleetprof_files::Error),
}

/// A server's refusal is an XML document of several lines.
fn one_line(error: &(dyn Error + Send + Sync)) -> String {
    root_cause(error).split_whitespace().collect::<Vec<_>>().join(" ")
}
