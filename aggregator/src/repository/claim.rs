//! Which session holds an id in a bucket, and the removal of that session's objects.

use std::path::Path;

use bytes::Bytes;
use fleetprof_store::{MANIFEST, Manifest};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectStore, PutMode, path::Path as Key};

use super::{
    bucket::Bucket,
    error::RepositoryError,
    files::SessionFiles,
    marks::{CLAIM, Fingerprint, REMOVING},
};

impl Bucket {
    fn original_claim(&self, id: &str, manifest: &[u8]) -> String {
        format!("{}\n{}", Fingerprint::of(manifest), self.url(id))
    }

    /// Whether an aggregator stored the session of this manifest under this very URL.
    pub(super) async fn is_original(&self, id: &str, manifest: &[u8]) -> Result<bool, RepositoryError> {
        Ok(self.read(id, CLAIM).await?.is_some_and(|claim| claim.bytes == self.original_claim(id, manifest)))
    }

    /// The session that has the id, whole or not.
    pub(super) async fn holder(&self, id: &str) -> Result<Option<Fingerprint>, RepositoryError> {
        if let Some(manifest) = self.read(id, MANIFEST).await? {
            return Ok(Some(Fingerprint::of(&manifest.bytes)));
        }
        let claim = self.read(id, CLAIM).await?;
        Ok(claim.map(|claim| Fingerprint::in_mark(&String::from_utf8_lossy(&claim.bytes))))
    }

    /// Reserves the id for the session of this manifest, unless another session has it.
    pub(super) async fn claim(&self, id: &str, manifest: &[u8], is_original: bool) -> Result<(), RepositoryError> {
        let ours = Fingerprint::of(manifest);
        let mut holder = self.holder(id).await?;
        if holder.is_none() {
            let claim = Bytes::from(if is_original { self.original_claim(id, manifest) } else { ours.to_string() });
            match self.store.put_opts(&self.key(id, CLAIM)?, claim.clone().into(), PutMode::Create.into()).await {
                Ok(_) | Err(object_store::Error::AlreadyExists { .. }) => {}
                // Not every server has conditional writes.
                Err(_) if self.holder(id).await?.is_none() => self.write(id, CLAIM, claim).await?,
                Err(_) => {}
            }
            holder = self.holder(id).await?;
        }
        if holder == Some(ours) { Ok(()) } else { Err(RepositoryError::IdTaken(self.url(id))) }
    }

    /// The manifest of a session whose removal from this place was cut short.
    pub(super) async fn unfinished_removal(&self, id: &str) -> Result<Option<Bytes>, RepositoryError> {
        let Some(manifest) = self.read(id, REMOVING).await? else { return Ok(None) };
        Ok(self.is_original(id, &manifest.bytes).await?.then_some(manifest.bytes))
    }

    /// Removes the objects that `manifest` names, and no others. The manifest is kept under another name until the end,
    /// so that a removal that is cut short is taken up again.
    pub(super) async fn remove(&self, id: &str, manifest: Bytes) -> Result<(), RepositoryError> {
        let ours = SessionFiles::of(&Manifest::parse(self.url(id).as_ref(), &manifest)?);
        let folder = self.key(id, "")?;
        self.write(id, REMOVING, manifest).await?;
        self.delete(&folder, vec![self.key(id, MANIFEST)?]).await?;
        let listed = self.store.list(Some(&folder)).try_collect::<Vec<_>>().await;
        let mut objects = listed.map_err(|error| self.failed("list", &folder, error))?;
        objects.retain(|object| {
            let file = Path::new(object.location.as_ref()).strip_prefix(folder.as_ref());
            file.is_ok_and(|file| ours.includes(file, object.size))
        });
        self.delete(&folder, objects.into_iter().map(|object| object.location).collect()).await?;
        self.delete(&folder, vec![self.key(id, CLAIM)?]).await?;
        self.delete(&folder, vec![self.key(id, REMOVING)?]).await
    }

    /// `folder` is only for the error to name.
    async fn delete(&self, folder: &Key, keys: Vec<Key>) -> Result<(), RepositoryError> {
        let mut deleted = self.store.delete_stream(stream::iter(keys).map(Ok).boxed());
        while let Some(result) = deleted.next().await {
            match result {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(self.failed("remove", folder, error)),
            }
        }
        Ok(())
    }
}
