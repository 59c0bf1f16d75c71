//! Whole sessions into and out of a bucket. Only the manifest makes one visible, so it goes in last and out first.

use std::path::{Component, Path};

use fleetprof_common::{
    Error,
    store::{MANIFEST, Manifest, PROFILE_PB},
};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectStoreExt, buffered::BufWriter};
use tokio::{fs, io::AsyncWriteExt};

use super::{bucket::Bucket, claim::fingerprint, files::is_original};

/// Each holds up to three parts of 10 MB in memory.
const FILES_AT_ONCE: usize = 4;

/// Copies the session at `s3://BUCKET/PREFIX/ID` into an empty folder.
pub async fn download(url: &str, instance_credentials: bool, folder: &Path) -> Result<(), String> {
    let parts = url.rsplit_once('/').filter(|(root, _)| !root.ends_with('/') && root.contains("//"));
    let (root, id) = parts.ok_or_else(|| format!("{url} names no session. Write it as s3://BUCKET/PREFIX/ID"))?;
    Bucket::new(root, instance_credentials)?.download(id, folder).await.map(drop)
}

impl Bucket {
    /// Safe to repeat. Returns the session's fingerprint.
    pub(super) async fn upload(&self, id: &str, folder: &Path) -> Result<String, String> {
        let path = folder.join(MANIFEST);
        let bytes = fs::read(&path).await.map_err(|error| Error::reading(&path)(error).to_string())?;
        let (manifest, ours) = (Manifest::parse(folder, &bytes).map_err(|it| it.to_string())?, fingerprint(&bytes));
        self.claim(id, &bytes, is_original(folder, &manifest)).await?;
        let uploads = stream::iter(files(&self.url(id), manifest)?).map(|(file, _)| self.upload_file(id, folder, file));
        uploads.buffer_unordered(FILES_AT_ONCE).try_collect::<()>().await?;
        self.write(id, MANIFEST, bytes.into()).await.map(|()| ours)
    }

    async fn upload_file(&self, id: &str, folder: &Path, file: String) -> Result<(), String> {
        let (key, path) = (self.key(id, &file)?, folder.join(&file));
        let source = fs::File::open(&path).await.map_err(|error| Error::reading(&path)(error).to_string())?;
        let mut source = tokio::io::BufReader::with_capacity(1 << 20, source);
        let mut writer = BufWriter::new(self.store.clone(), key.clone()).with_max_concurrency(2);
        if let Err(error) = tokio::io::copy_buf(&mut source, &mut writer).await {
            let _ = writer.abort().await;
            return Err(self.fault("write", &key, &error));
        }
        writer.shutdown().await.map_err(|error| self.fault("write", &key, &error))
    }

    /// Returns the session's fingerprint.
    pub(super) async fn download(&self, id: &str, folder: &Path) -> Result<String, String> {
        let url = self.url(id);
        let absent = || format!("{url} is not a whole session: it has no {MANIFEST}. Check the bucket and the id");
        let (bytes, _) = self.read(id, MANIFEST).await?.ok_or_else(absent)?;
        let manifest = Manifest::parse(url.as_ref(), &bytes).map_err(|error| error.to_string())?;
        let downloads = stream::iter(files(&url, manifest)?).map(|file| self.download_file(id, folder, file));
        downloads.buffer_unordered(FILES_AT_ONCE).try_collect::<()>().await?;
        let path = folder.join(MANIFEST);
        fs::write(&path, &bytes).await.map_err(|error| Error::writing(&path)(error).to_string())?;
        Ok(fingerprint(&bytes))
    }

    async fn download_file(&self, id: &str, folder: &Path, (file, crc32): (String, Option<u32>)) -> Result<(), String> {
        let (key, path, mut checksum) = (self.key(id, &file)?, folder.join(&file), crc32fast::Hasher::new());
        let unwritable = |error| Error::writing(&path)(error).to_string();
        let unreadable = |error: object_store::Error| self.fault("read", &key, &error);
        let mut chunks = self.store.get(&key).await.map_err(unreadable)?.into_stream();
        fs::create_dir_all(path.parent().unwrap_or(folder)).await.map_err(unwritable)?;
        let mut out = fs::File::create(&path).await.map_err(unwritable)?;
        while let Some(chunk) = chunks.try_next().await.map_err(unreadable)? {
            checksum.update(&chunk);
            out.write_all(&chunk).await.map_err(unwritable)?;
        }
        if crc32.is_some_and(|crc32| crc32 != checksum.finalize()) {
            let url = format!("{}/{file}", self.url(id));
            return Err(Error::damaged(url.as_ref(), "its checksum differs from the one in manifest.json").to_string());
        }
        out.flush().await.map_err(unwritable)
    }
}

/// Each file of a session but its manifest, with its CRC-32 where that is known.
fn files(url: &str, manifest: Manifest) -> Result<Vec<(String, Option<u32>)>, String> {
    let is_inside = |path: &str| Path::new(path).components().all(|part| matches!(part, Component::Normal(_)));
    if let Some(file) = manifest.files.iter().find(|file| !is_inside(&file.path)) {
        let cause = format!("its manifest names {}, outside its folder", file.path);
        return Err(Error::damaged(url.as_ref(), cause).to_string());
    }
    let tables = manifest.files.into_iter().map(|file| (file.path, Some(file.crc32)));
    Ok(tables.chain([(PROFILE_PB.into(), None)]).collect())
}
