//! Whole sessions into and out of a bucket. Only the manifest makes one visible, so it goes in last and out first.

use std::path::{Component, Path};

use fleetprof_files::Error;
use fleetprof_store::{MANIFEST, Manifest, PROFILE_PB};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectStoreExt, buffered::BufWriter};
use tokio::{fs, io::AsyncWriteExt};

use super::{
    bucket::Bucket,
    error::{BadBucket, RepositoryError},
    files,
    marks::Fingerprint,
};

/// An upload holds one more part of 10 MB in memory than it sends at once.
const FILES_AT_ONCE: usize = 4;
const PARTS_AT_ONCE: usize = 2;
const READ_BUFFER_BYTES: usize = 1 << 20;

/// A file of a session other than its manifest.
struct ListedFile {
    /// Relative to the session's folder.
    path: String,
    /// The manifest has none for `profile.pb`.
    crc32: Option<u32>,
}

/// `url` is only for the error to name.
fn listed_files(url: &str, manifest: Manifest) -> Result<Vec<ListedFile>, Error> {
    let is_inside = |path: &str| Path::new(path).components().all(|part| matches!(part, Component::Normal(_)));
    if let Some(file) = manifest.files.iter().find(|file| !is_inside(&file.path)) {
        return Err(Error::damaged(url.as_ref(), format!("its manifest names {}, outside its folder", file.path)));
    }
    let tables = manifest.files.into_iter().map(|file| ListedFile { path: file.path, crc32: Some(file.crc32) });
    Ok(tables.chain([ListedFile { path: PROFILE_PB.into(), crc32: None }]).collect())
}

/// Copies the session at `s3://BUCKET/PREFIX/ID` into an empty folder.
pub async fn download(url: &str, instance_credentials: bool, folder: &Path) -> Result<(), RepositoryError> {
    let parts = url.rsplit_once('/').filter(|(root, _)| !root.ends_with('/') && root.contains("//"));
    let (root, id) = parts.ok_or_else(|| BadBucket::NoSessionId(url.into()))?;
    Bucket::new(root, instance_credentials)?.download(id, folder).await.map(drop)
}

impl Bucket {
    /// Safe to repeat.
    pub(super) async fn upload(&self, id: &str, folder: &Path) -> Result<Fingerprint, RepositoryError> {
        let path = folder.join(MANIFEST);
        let bytes = fs::read(&path).await.map_err(Error::reading(&path))?;
        let manifest = Manifest::parse(folder, &bytes)?;
        self.claim(id, &bytes, files::is_original(folder, &manifest)).await?;
        let files = listed_files(&self.url(id), manifest)?;
        let uploads = stream::iter(files).map(|file| self.upload_file(id, folder, file));
        uploads.buffer_unordered(FILES_AT_ONCE).try_collect::<()>().await?;
        let fingerprint = Fingerprint::of(&bytes);
        self.write(id, MANIFEST, bytes.into()).await?;
        Ok(fingerprint)
    }

    async fn upload_file(&self, id: &str, folder: &Path, file: ListedFile) -> Result<(), RepositoryError> {
        let key = self.key(id, &file.path)?;
        let path = folder.join(&file.path);
        let source = fs::File::open(&path).await.map_err(Error::reading(&path))?;
        let mut source = tokio::io::BufReader::with_capacity(READ_BUFFER_BYTES, source);
        let mut writer = BufWriter::new(self.store.clone(), key.clone()).with_max_concurrency(PARTS_AT_ONCE);
        if let Err(error) = tokio::io::copy_buf(&mut source, &mut writer).await {
            let _ = writer.abort().await;
            return Err(self.failed("write", &key, error));
        }
        writer.shutdown().await.map_err(|error| self.failed("write", &key, error))
    }

    pub(super) async fn download(&self, id: &str, folder: &Path) -> Result<Fingerprint, RepositoryError> {
        let url = self.url(id);
        let bytes = self.read(id, MANIFEST).await?.ok_or_else(|| RepositoryError::NoManifest(url.clone()))?.bytes;
        let files = listed_files(&url, Manifest::parse(url.as_ref(), &bytes)?)?;
        let downloads = stream::iter(files).map(|file| self.download_file(id, folder, file));
        downloads.buffer_unordered(FILES_AT_ONCE).try_collect::<()>().await?;
        let path = folder.join(MANIFEST);
        fs::write(&path, &bytes).await.map_err(Error::writing(&path))?;
        Ok(Fingerprint::of(&bytes))
    }

    async fn download_file(&self, id: &str, folder: &Path, file: ListedFile) -> Result<(), RepositoryError> {
        let key = self.key(id, &file.path)?;
        let path = folder.join(&file.path);
        let unwritable = |error| Error::writing(&path)(error);
        let unreadable = |error: object_store::Error| self.failed("read", &key, error);
        let mut chunks = self.store.get(&key).await.map_err(unreadable)?.into_stream();
        fs::create_dir_all(path.parent().unwrap_or(folder)).await.map_err(unwritable)?;
        let mut out = fs::File::create(&path).await.map_err(unwritable)?;
        let mut checksum = crc32fast::Hasher::new();
        while let Some(chunk) = chunks.try_next().await.map_err(unreadable)? {
            checksum.update(&chunk);
            out.write_all(&chunk).await.map_err(unwritable)?;
        }
        if file.crc32.is_some_and(|expected| expected != checksum.finalize()) {
            let url = format!("{}/{}", self.url(id), file.path);
            return Err(Error::damaged(url.as_ref(), "its checksum differs from the one in manifest.json").into());
        }
        Ok(out.flush().await.map_err(unwritable)?)
    }
}
