//! A prefix of an S3-compatible bucket, and how to reach it.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use fleetprof_common::phrase::root_cause;
use object_store::{
    ClientConfigKey, ObjectStore, ObjectStoreExt, RetryConfig,
    aws::{AmazonS3Builder, AmazonS3ConfigKey as Key},
    path::Path,
};

const SCHEME: &str = "s3://";
/// As for a manifest on disk.
const MAX_READ_BYTES: u64 = 256 << 20;

/// The path as an `s3://` URL, if it is one.
pub fn bucket_url(path: &std::path::Path) -> Option<&str> {
    path.to_str().filter(|text| text.starts_with(SCHEME)).map(|url| url.trim_end_matches('/'))
}

/// Its errors are sentences that name the object.
pub(super) struct Bucket {
    pub(super) store: Arc<dyn ObjectStore>,
    name: String,
    prefix: Path,
}

/// Left to itself, object_store falls back on the instance-metadata address.
fn names_credentials(builder: &AmazonS3Builder) -> bool {
    let has = |key| builder.get_config_value(key).is_some_and(|value| !value.is_empty());
    (has(&Key::AccessKeyId) && has(&Key::SecretAccessKey)) || (has(&Key::WebIdentityTokenFile) && has(&Key::RoleArn))
}

impl Bucket {
    /// Sends nothing yet.
    pub(super) fn new(url: &str, instance_credentials: bool) -> Result<Self, String> {
        let place = url.strip_prefix(SCHEME).unwrap_or_default();
        let (name, prefix) = place.split_once('/').unwrap_or((place, ""));
        let is_name = name.starts_with(|it: char| it.is_ascii_alphanumeric())
            && name.chars().all(|it| it.is_ascii_alphanumeric() || ".-_".contains(it));
        let Some(prefix) = Path::parse(prefix).ok().filter(|_| is_name) else {
            return Err(format!("'{url}' is not s3://BUCKET/PREFIX, with no empty part and no '..'"));
        };
        let mut builder = AmazonS3Builder::from_env().with_bucket_name(name);
        if !instance_credentials && !names_credentials(&builder) {
            return Err(format!(
                "there are no credentials for {url}. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, \
                 or turn on s3_instance_credentials to ask this machine's metadata service"
            ));
        }
        let endpoint = [Key::S3Endpoint, Key::Endpoint].iter().find_map(|key| builder.get_config_value(key));
        if let Some(endpoint) = endpoint {
            let uri = endpoint.parse::<axum::http::Uri>().ok();
            match uri.as_ref().and_then(|uri| uri.scheme_str()) {
                Some("http") => builder = builder.with_config(Key::Client(ClientConfigKey::AllowHttp), "true"),
                Some("https") => {}
                _ => return Err(format!("AWS_ENDPOINT_URL is '{endpoint}'. Write it as https://HOST:PORT")),
            }
        }
        // By default a whole request has 30 s, which a large download outlasts. Only silence should end one.
        for (key, limit) in [(ClientConfigKey::Timeout, "12h"), (ClientConfigKey::ReadTimeout, "30s")] {
            if std::env::var_os(format!("AWS_{}", key.as_ref().to_uppercase())).is_none() {
                builder = builder.with_config(Key::Client(key), limit);
            }
        }
        // It fails only where a provider is installed already.
        #[allow(deprecated, reason = "the other provider, aws-lc, would be a second TLS stack beside tonic's")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        // The callers try again later, and report meanwhile.
        let retry = RetryConfig { max_retries: 3, retry_timeout: Duration::from_secs(20), ..RetryConfig::default() };
        let store = builder.with_retry(retry).build();
        let store = store.map_err(|error| format!("cannot use {url}: {error}. Check the AWS_* variables"))?;
        Ok(Self { store: Arc::new(store), name: name.into(), prefix })
    }

    /// `Path::from` would escape the escapes in a host's folder, which other readers then take literally.
    pub(super) fn key(&self, id: &str, file: &str) -> Result<Path, String> {
        Path::parse(format!("{}/{id}/{file}", self.prefix))
            .map_err(|error| format!("{} cannot hold '{file}': {error}", self.url(id)))
    }

    pub(super) fn url(&self, id: &str) -> String {
        let parts = [self.name.as_str(), self.prefix.as_ref(), id].into_iter().filter(|part| !part.is_empty());
        format!("{SCHEME}{}", parts.collect::<Vec<_>>().join("/"))
    }

    pub(super) fn fault(&self, verb: &str, key: &Path, error: &(dyn std::error::Error + 'static)) -> String {
        let cause = root_cause(error).split_whitespace().collect::<Vec<_>>().join(" ");
        format!(
            "cannot {verb} {SCHEME}{}/{key}: {cause}. Check the bucket, its server and the AWS_* variables",
            self.name
        )
    }

    /// The folders under the prefix, whatever they hold.
    pub(super) async fn folders(&self) -> Result<Vec<String>, String> {
        let listed = self.store.list_with_delimiter(Some(&self.prefix)).await;
        let folders = listed.map_err(|error| self.fault("list", &self.prefix, &error))?.common_prefixes;
        Ok(folders.iter().filter_map(|folder| folder.filename().map(String::from)).collect())
    }

    /// A small object and its Unix time in ns, or None if there is no such object.
    pub(super) async fn read(&self, id: &str, file: &str) -> Result<Option<(Bytes, i64)>, String> {
        let key = self.key(id, file)?;
        let read = async {
            let object = self.store.get(&key).await?;
            let time_ns = object.meta.last_modified.timestamp_nanos_opt().unwrap_or_default();
            // What is too large to be ours reads as empty, and so as no session.
            Ok((if object.meta.size > MAX_READ_BYTES { Bytes::new() } else { object.bytes().await? }, time_ns))
        };
        match read.await {
            Ok(object) => Ok(Some(object)),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(self.fault("read", &key, &error)),
        }
    }

    pub(super) async fn write(&self, id: &str, file: &str, bytes: Bytes) -> Result<(), String> {
        let key = self.key(id, file)?;
        self.store.put(&key, bytes.into()).await.map(drop).map_err(|error| self.fault("write", &key, &error))
    }
}
