//! A prefix of an S3-compatible bucket, and how to reach it.

use std::{error::Error, sync::Arc, time::Duration};

use bytes::Bytes;
use object_store::{
    ClientConfigKey, ObjectStore, ObjectStoreExt, RetryConfig,
    aws::{AmazonS3Builder, AmazonS3ConfigKey as Setting},
    path::Path as Key,
};

use super::error::{BadBucket, RepositoryError};

pub(super) const SCHEME: &str = "s3://";
/// As for a manifest on disk.
const MAX_READ_BYTES: u64 = 256 << 20;
/// By default a whole request has 30 s, which a large download outlasts. Only silence should end one.
const TIMEOUTS: [(ClientConfigKey, &str); 2] =
    [(ClientConfigKey::Timeout, "12h"), (ClientConfigKey::ReadTimeout, "30s")];
/// Few and short, because the callers try again later, and report the failure meanwhile.
const MAX_RETRIES: usize = 3;
const RETRY_TIMEOUT: Duration = Duration::from_secs(20);

/// The path as an `s3://` URL, if it is one.
pub fn bucket_url(path: &std::path::Path) -> Option<&str> {
    path.to_str().filter(|text| text.starts_with(SCHEME)).map(|url| url.trim_end_matches('/'))
}

pub(super) struct Bucket {
    pub(super) store: Arc<dyn ObjectStore>,
    name: String,
    prefix: Key,
}

/// An object that was read whole.
pub(super) struct Object {
    pub(super) bytes: Bytes,
    /// When it was written, as Unix time.
    pub(super) modified_ns: i64,
}

/// The bucket's name and the prefix.
fn split_url(url: &str) -> Option<(&str, Key)> {
    let place = url.strip_prefix(SCHEME)?;
    let (name, prefix) = place.split_once('/').unwrap_or((place, ""));
    let is_name = name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.chars().all(|character| character.is_ascii_alphanumeric() || ".-_".contains(character));
    Some((name, Key::parse(prefix).ok().filter(|_| is_name)?))
}

/// Without credentials, object_store would ask the instance-metadata address by itself.
fn has_credentials(builder: &AmazonS3Builder) -> bool {
    let has = |setting| builder.get_config_value(setting).is_some_and(|value| !value.is_empty());
    (has(&Setting::AccessKeyId) && has(&Setting::SecretAccessKey))
        || (has(&Setting::WebIdentityTokenFile) && has(&Setting::RoleArn))
}

/// object_store refuses plain HTTP unless it is told to allow it. A user who writes `http://` has said so.
fn allow_endpoint(builder: AmazonS3Builder) -> Result<AmazonS3Builder, BadBucket> {
    let endpoint = [Setting::S3Endpoint, Setting::Endpoint].iter().find_map(|key| builder.get_config_value(key));
    let Some(endpoint) = endpoint else { return Ok(builder) };
    let uri = endpoint.parse::<axum::http::Uri>().ok();
    match uri.as_ref().and_then(|uri| uri.scheme_str()) {
        Some("http") => Ok(builder.with_config(Setting::Client(ClientConfigKey::AllowHttp), "true")),
        Some("https") => Ok(builder),
        _ => Err(BadBucket::Endpoint(endpoint)),
    }
}

impl Bucket {
    /// Sends nothing yet.
    pub(super) fn new(url: &str, instance_credentials: bool) -> Result<Self, BadBucket> {
        let (name, prefix) = split_url(url).ok_or_else(|| BadBucket::Url(url.into()))?;
        let builder = AmazonS3Builder::from_env().with_bucket_name(name);
        if !instance_credentials && !has_credentials(&builder) {
            return Err(BadBucket::NoCredentials(url.into()));
        }
        let mut builder = allow_endpoint(builder)?;
        for (key, limit) in TIMEOUTS {
            if std::env::var_os(format!("AWS_{}", key.as_ref().to_uppercase())).is_none() {
                builder = builder.with_config(Setting::Client(key), limit);
            }
        }
        crate::access::choose_tls_provider();
        let retry = RetryConfig { max_retries: MAX_RETRIES, retry_timeout: RETRY_TIMEOUT, ..RetryConfig::default() };
        let store = builder.with_retry(retry).build();
        let store = store.map_err(|cause| BadBucket::Client { url: url.into(), cause: cause.into() })?;
        Ok(Self { store: Arc::new(store), name: name.into(), prefix })
    }

    /// `Key::from` would escape the escapes in a host's folder, which other readers then take literally.
    pub(super) fn key(&self, id: &str, file: &str) -> Result<Key, RepositoryError> {
        let key = Key::parse(format!("{}/{id}/{file}", self.prefix));
        key.map_err(|cause| RepositoryError::BadKey { url: self.url(id), file: file.into(), cause: cause.into() })
    }

    /// The URL of a session, or of the prefix for an empty id.
    pub(super) fn url(&self, id: &str) -> String {
        let parts = [self.name.as_str(), self.prefix.as_ref(), id].into_iter().filter(|part| !part.is_empty());
        format!("{SCHEME}{}", parts.collect::<Vec<_>>().join("/"))
    }

    pub(super) fn failed(
        &self,
        verb: &'static str,
        key: &Key,
        cause: impl Error + Send + Sync + 'static,
    ) -> RepositoryError {
        RepositoryError::Request { verb, url: format!("{SCHEME}{}/{key}", self.name), cause: cause.into() }
    }

    /// The folders under the prefix, whatever they hold.
    pub(super) async fn folders(&self) -> Result<Vec<String>, RepositoryError> {
        let listed = self.store.list_with_delimiter(Some(&self.prefix)).await;
        let folders = listed.map_err(|error| self.failed("list", &self.prefix, error))?.common_prefixes;
        Ok(folders.iter().filter_map(|folder| folder.filename().map(String::from)).collect())
    }

    /// None if there is no such object.
    pub(super) async fn size(&self, id: &str, file: &str) -> Result<Option<u64>, RepositoryError> {
        let key = self.key(id, file)?;
        self.if_found(&key, self.store.head(&key).await.map(|object| object.size))
    }

    /// For small objects. None if there is no such object.
    pub(super) async fn read(&self, id: &str, file: &str) -> Result<Option<Object>, RepositoryError> {
        let key = self.key(id, file)?;
        let read = async {
            let object = self.store.get(&key).await?;
            let modified_ns = object.meta.last_modified.timestamp_nanos_opt().unwrap_or_default();
            // What is too large to be ours reads as empty, and so as no session.
            let bytes = if object.meta.size > MAX_READ_BYTES { Bytes::new() } else { object.bytes().await? };
            Ok(Object { bytes, modified_ns })
        };
        self.if_found(&key, read.await)
    }

    fn if_found<T>(&self, key: &Key, read: object_store::Result<T>) -> Result<Option<T>, RepositoryError> {
        match read {
            Ok(found) => Ok(Some(found)),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(self.failed("read", key, error)),
        }
    }

    pub(super) async fn write(&self, id: &str, file: &str, bytes: Bytes) -> Result<(), RepositoryError> {
        let key = self.key(id, file)?;
        self.store.put(&key, bytes.into()).await.map(drop).map_err(|error| self.failed("write", &key, error))
    }
}
