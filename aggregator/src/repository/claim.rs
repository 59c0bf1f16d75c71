//! Which session holds an id in a bucket, and the removal of that session's objects.

use std::path::Path;

use bytes::Bytes;
use fleetprof_common::store::{MANIFEST, Manifest};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectStore, PutMode, path::Path as Key};

use super::{REMOVING, bucket::Bucket, files::Written};

/// Its first line is the fingerprint of the one session that may write under an id. If the aggregator that uploads
/// the session also captured it, the second line is the session's URL, which is wrong in any copy.
const CLAIM: &str = ".claim";

/// Tells apart two sessions of one id.
pub(super) fn fingerprint(manifest: &[u8]) -> String {
    format!("{:08x}-{}", crc32fast::hash(manifest), manifest.len())
}

impl Bucket {
    fn original_claim(&self, id: &str, manifest: &[u8]) -> String {
        format!("{}\n{}", fingerprint(manifest), self.url(id))
    }

    /// Whether an aggregator stored the session of this manifest under this very URL.
    pub(super) async fn is_original(&self, id: &str, manifest: &[u8]) -> Result<bool, String> {
        Ok(self.read(id, CLAIM).await?.is_some_and(|(claim, _)| claim == self.original_claim(id, manifest)))
    }

    /// The fingerprint of the session that has the id, whole or not.
    pub(super) async fn holder(&self, id: &str) -> Result<Option<String>, String> {
        if let Some((manifest, _)) = self.read(id, MANIFEST).await? {
            return Ok(Some(fingerprint(&manifest)));
        }
        let claim = self.read(id, CLAIM).await?;
        Ok(claim.map(|(claim, _)| String::from_utf8_lossy(&claim).lines().next().unwrap_or_default().into()))
    }

    pub(super) async fn claim(&self, id: &str, manifest: &[u8], is_original: bool) -> Result<(), String> {
        let mut holder = self.holder(id).await?;
        if holder.is_none() {
            let claim =
                Bytes::from(if is_original { self.original_claim(id, manifest) } else { fingerprint(manifest) });
            match self.store.put_opts(&self.key(id, CLAIM)?, claim.clone().into(), PutMode::Create.into()).await {
                Ok(_) | Err(object_store::Error::AlreadyExists { .. }) => {}
                // Not every server has conditional writes.
                Err(_) if self.holder(id).await?.is_none() => self.write(id, CLAIM, claim).await?,
                Err(_) => {}
            }
            holder = self.holder(id).await?;
        }
        if holder == Some(fingerprint(manifest)) {
            return Ok(());
        }
        Err(format!(
            "{} holds another session. Rename this one's folder, and give each aggregator a prefix of its own",
            self.url(id)
        ))
    }

    /// The manifest of a session whose removal from this place was cut short.
    pub(super) async fn condemned(&self, id: &str) -> Result<Option<Bytes>, String> {
        let Some((manifest, _)) = self.read(id, REMOVING).await? else { return Ok(None) };
        Ok(self.is_original(id, &manifest).await?.then_some(manifest))
    }

    /// Removes the objects that `manifest` names, and no others. The manifest is kept under another name until the end,
    /// so that a removal that is cut short is taken up again.
    pub(super) async fn remove(&self, id: &str, manifest: Bytes) -> Result<(), String> {
        let parsed = Manifest::parse(self.url(id).as_ref(), &manifest).map_err(|error| error.to_string())?;
        let written = Written::of(&parsed);
        let folder = self.key(id, "")?;
        self.write(id, REMOVING, manifest).await?;
        self.delete(&folder, vec![self.key(id, MANIFEST)?]).await?;
        let listed = self.store.list(Some(&folder)).try_collect::<Vec<_>>().await;
        let mut objects = listed.map_err(|error| self.fault("list", &folder, &error))?;
        objects.retain(|object| {
            let file = Path::new(object.location.as_ref()).strip_prefix(folder.as_ref());
            file.is_ok_and(|file| written.includes(file, object.size))
        });
        self.delete(&folder, objects.into_iter().map(|object| object.location).collect()).await?;
        self.delete(&folder, vec![self.key(id, CLAIM)?]).await?;
        self.delete(&folder, vec![self.key(id, REMOVING)?]).await
    }

    /// `folder` is only for the error to name.
    async fn delete(&self, folder: &Key, keys: Vec<Key>) -> Result<(), String> {
        let mut deleted = self.store.delete_stream(stream::iter(keys).map(Ok).boxed());
        while let Some(result) = deleted.next().await {
            match result {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(self.fault("remove", folder, &error)),
            }
        }
        Ok(())
    }
}
