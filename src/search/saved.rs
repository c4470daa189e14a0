//! Saves a search index in its tenant's space, so that a restart does not build it again.
//!
//! A manifest is written first, then the parts, and then the manifest again to mark them complete. Each write checks
//! that the manifest is still its own, so an erasure or another server's save simply ends it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::erasures;
use super::loaded::Loaded;
use super::subject::identity_of;
use crate::error::Result;
use crate::graph::codec::{Decoder, Key, damaged, pack, pack_by_position, unpack};
use crate::graph::vectors::Digest;
use crate::graph::{Id, tag};
use crate::query::index::Definition;
use crate::store::{Scan, Snapshot, Space, Store, Transaction};

/// Rises with any change to what is saved, or to how text becomes terms. Others are not loaded.
const FORMAT: u32 = 1;
const PART_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Manifest {
    format: u32,
    writer: Id,
    bytes: usize,
    checksum: u32,
    erasures: u64,
    is_whole: bool,
}

fn manifest_key(identity: Digest) -> Key {
    Key::new(tag::SAVED_INDEX).bytes(&identity)
}

fn parts_key(identity: Digest) -> Key {
    Key::new(tag::SAVED_INDEX_PART).bytes(&identity)
}

fn manifest(snapshot: &dyn Snapshot, identity: Digest) -> Result<Option<Manifest>> {
    snapshot.get(&manifest_key(identity))?.map(|stored| unpack(&stored)).transpose()
}

pub fn load(snapshot: &dyn Snapshot, identity: Digest, most_bytes: usize) -> Result<Option<Loaded>> {
    let is_usable =
        |manifest: &Manifest| manifest.is_whole && manifest.format == FORMAT && manifest.bytes <= most_bytes;
    let Some(manifest) = manifest(snapshot, identity)?.filter(is_usable) else { return Ok(None) };
    let mut bytes = Vec::with_capacity(manifest.bytes);
    for part in snapshot.scan(Scan::prefix(parts_key(identity))) {
        bytes.extend_from_slice(&part?.1);
    }
    let decode = || {
        if crc32fast::hash(&bytes) != manifest.checksum {
            return Err(damaged("its checksum is wrong"));
        }
        let mut loaded: Loaded = unpack(&bytes)?;
        loaded.saved = (loaded.size(), manifest.erasures);
        Ok(loaded)
    };
    let report = |error: &crate::Error| tracing::warn!(%error, "a saved search index is built again");
    Ok(decode().inspect_err(report).ok())
}

/// An index, ready to be written.
pub struct Image {
    manifest: Manifest,
    bytes: Arc<Vec<u8>>,
}

impl Image {
    /// The index must have caught up, and been purged.
    pub fn of(loaded: &Loaded) -> Result<Self> {
        let (bytes, erasures) = (pack_by_position(loaded)?, loaded.erasures);
        let (writer, checksum) = (Id::generate(), crc32fast::hash(&bytes));
        let manifest =
            Manifest { format: FORMAT, writer, bytes: bytes.len(), checksum, erasures, is_whole: false };
        Ok(Self { manifest, bytes: Arc::new(bytes) })
    }

    /// `is_wanted` is asked in the first transaction. False if the save was given up.
    pub fn write(
        self,
        store: &dyn Store,
        space: Space,
        identity: Digest,
        is_wanted: impl Fn(&dyn Snapshot) -> Result<bool> + Send + 'static,
    ) -> Result<bool> {
        let own = self.manifest;
        let begin = store.write(space, move |transaction| -> Result<()> {
            if erasures::count(transaction)? == own.erasures && is_wanted(transaction)? {
                forget(transaction, identity)?;
                transaction.put(&manifest_key(identity), &pack(&own)?);
            }
            Ok(())
        });
        begin.wait()?;
        for part in 0..own.bytes.div_ceil(PART_BYTES) {
            let bytes = self.bytes.clone();
            let write = store.write(space, move |transaction| -> Result<bool> {
                if manifest(transaction, identity)? != Some(own) {
                    return Ok(false);
                }
                let end = bytes.len().min((part + 1) * PART_BYTES);
                transaction.put(&parts_key(identity).u32(part as u32), &bytes[part * PART_BYTES..end]);
                if end == bytes.len() {
                    transaction.put(&manifest_key(identity), &pack(&Manifest { is_whole: true, ..own })?);
                }
                Ok(true)
            });
            if !write.wait()? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

fn forget(transaction: &mut Transaction<'_>, identity: Digest) -> Result<()> {
    if let Some(manifest) = manifest(transaction.base(), identity)? {
        transaction.delete(&manifest_key(identity));
        for part in 0..manifest.bytes.div_ceil(PART_BYTES) {
            transaction.delete(&parts_key(identity).u32(part as u32));
        }
    }
    Ok(())
}

/// Deletes what is saved of a dropped index.
pub fn forget_index(transaction: &mut Transaction<'_>, definition: &Definition) -> Result<()> {
    forget(transaction, identity_of(definition)?)
}

pub fn forget_all(transaction: &mut Transaction<'_>) -> Result<()> {
    let base = transaction.base();
    base.scan(Scan::prefix([tag::SAVED_INDEX]))
        .try_for_each(|entry| forget(transaction, Decoder::key(&entry?.0).array()?))
}
