//! The LMDB file: everything up to the last checkpoint.
//!
//! LMDB holds [blocks](super::block), each under its space and its last key. So the first LMDB key
//! at or after a wanted key names the only block that can hold it. A block never mixes spaces or
//! first key bytes; the blocks that share both are a *family*.

use std::cmp::Ordering;
use std::path::Path;

use heed::types::Bytes;
use heed::{CommitOrAbort, Comparator, Database, Env, EnvOpenOptions, RoTxn, RwTxn, WithoutTls};
use smallvec::SmallVec;

use super::directory::Directory;
use crate::store::change::compare_keys;
use crate::store::{Space, StoreError, StoreResult};

pub const FILE_NAME: &str = "data.mdb";
const READERS: u32 = 8192;
/// Only address space: the file grows as it is used.
const SMALLEST_MAP_BYTES: u64 = 1 << 40;
pub const SPACE_BYTES: usize = 4;
/// Shorter than the key of any block.
const MARK_KEY: &[u8] = &[0];
const LAYOUT_VERSION: u8 = 1;

pub type TreeKey = SmallVec<[u8; 64]>;

#[inline]
pub fn tree_key(space: Space, key: &[u8]) -> TreeKey {
    let mut joined = TreeKey::from_slice(&space.0.to_be_bytes());
    joined.extend_from_slice(key);
    joined
}

/// Which log belongs to this tree, and how much of it the tree holds.
#[derive(Clone, Copy)]
pub struct Mark {
    pub salt: [u8; 8],
    /// The tree holds all of the frames up to this one,
    pub applied_sequence: u64,
    /// and perhaps parts of those up to this one.
    pub begun_sequence: u64,
}

/// A block as LMDB gave it. Its bytes are not read until it is opened.
#[derive(Clone, Copy)]
pub struct Stored<'a> {
    pub last_key: &'a [u8],
    pub bytes: &'a [u8],
}

impl<'a> Stored<'a> {
    /// Keeps an LMDB entry only if it is in the family of `wanted`.
    #[inline]
    pub fn of_family(wanted: &[u8], entry: Option<(&'a [u8], &'a [u8])>) -> Option<Self> {
        let (key, bytes) = entry?;
        (key.get(..=SPACE_BYTES)? == wanted.get(..=SPACE_BYTES)?)
            .then(|| Self { last_key: &key[SPACE_BYTES..], bytes })
    }
}

/// LMDB's own order, without a call to `memcmp` at each step of a search.
pub enum KeyOrder {}

impl Comparator for KeyOrder {
    fn compare(left: &[u8], right: &[u8]) -> Ordering {
        compare_keys(left, right)
    }
}

pub struct Tree {
    env: Env<WithoutTls>,
    pub blocks: Database<'static, Bytes, Bytes, KeyOrder>,
    pub directory: Directory,
}

impl Tree {
    pub fn open(directory: &Path) -> StoreResult<Self> {
        let disk = rustix::fs::statvfs(directory).map_err(std::io::Error::from)?;
        let map_bytes = (disk.f_blocks * disk.f_frsize).next_power_of_two().max(SMALLEST_MAP_BYTES);
        let mut options = EnvOpenOptions::new().read_txn_without_tls();
        options.map_size(map_bytes as usize).max_readers(READERS);
        // SAFETY: the caller holds the directory's lock, so nothing else changes the mapped file.
        #[allow(unsafe_code)]
        let env = unsafe { options.open(directory) }?;
        let opened = env.open_databases_and_commit(env.read_txn()?, |opener, transaction| {
            let options = opener.database_options().types::<Bytes, Bytes>().key_comparator::<KeyOrder>();
            options.open(transaction).map(CommitOrAbort::<_, ()>::Commit)
        })?;
        let blocks = opened.unwrap_commit().ok_or_else(|| StoreError::Damaged("LMDB has no tree".into()))?;
        Ok(Self { env, blocks, directory: Directory::default() })
    }

    /// `None` in a new tree.
    pub fn mark(&self) -> StoreResult<Option<Mark>> {
        let transaction = self.env.read_txn()?;
        match self.blocks.get(&transaction, MARK_KEY)?.map(|mark| mark.as_chunks()) {
            None if self.blocks.is_empty(&transaction)? => Ok(None),
            Some((&[salt, applied, begun], [LAYOUT_VERSION])) => {
                let [applied_sequence, begun_sequence] = [applied, begun].map(u64::from_le_bytes);
                Ok(Some(Mark { salt, applied_sequence, begun_sequence }))
            }
            _ => {
                Err(StoreError::Unavailable(format!("{FILE_NAME} is from a newer Telha or another program")))
            }
        }
    }

    pub fn write(&self) -> StoreResult<RwTxn<'_>> {
        Ok(self.env.write_txn()?)
    }

    pub fn commit_with_mark(&self, mut transaction: RwTxn<'_>, mark: Mark) -> StoreResult<()> {
        let [applied, begun] = [mark.applied_sequence, mark.begun_sequence].map(u64::to_le_bytes);
        let bytes = [&mark.salt[..], &applied, &begun, &[LAYOUT_VERSION]].concat();
        self.blocks.put(&mut transaction, MARK_KEY, &bytes)?;
        Ok(transaction.commit()?)
    }

    /// Fills an empty tree with this one's entries. `progress` gets the share that is done.
    pub fn copy_to(&self, new: &Self, mut progress: impl FnMut(f64)) -> StoreResult<()> {
        const COMMIT_BYTES: usize = 64 << 20;
        let reading = self.env.read_txn()?;
        let (count, mut writing, mut written_bytes) = (self.blocks.len(&reading)?, new.write()?, 0);
        for (index, entry) in self.blocks.iter(&reading)?.enumerate() {
            let (key, block) = entry?;
            new.blocks.put_with_flags(&mut writing, heed::PutFlags::APPEND, key, block)?;
            written_bytes += block.len();
            if written_bytes >= COMMIT_BYTES {
                writing.commit()?;
                (writing, written_bytes) = (new.write()?, 0);
                progress(index as f64 / count as f64);
            }
        }
        Ok(writing.commit()?)
    }

    pub fn read(&self) -> StoreResult<RoTxn<'_, WithoutTls>> {
        Ok(self.env.read_txn()?)
    }

    /// A read that was held up as it began can see a later commit than its id says, but then it is not the latest.
    pub fn is_latest(&self, transaction: &RoTxn) -> bool {
        self.env.info().last_txn_id == transaction.id()
    }

    /// The first block of the key's family that reaches as far as the key.
    #[inline]
    pub fn block_at<'a>(&self, transaction: &'a RoTxn, key: &[u8]) -> StoreResult<Option<Stored<'a>>> {
        Ok(Stored::of_family(key, self.blocks.get_greater_than_or_equal_to(transaction, key)?))
    }

    /// The last block of the key's family that ends before the key.
    pub fn block_before<'a>(&self, transaction: &'a RoTxn, key: &[u8]) -> StoreResult<Option<Stored<'a>>> {
        Ok(Stored::of_family(key, self.blocks.get_lower_than(transaction, key)?))
    }
}

impl From<heed::Error> for StoreError {
    fn from(error: heed::Error) -> Self {
        use heed::MdbError::{Corrupted, Invalid, MapFull, PageNotFound, ReadersFull};
        match error {
            heed::Error::Io(error) => error.into(),
            heed::Error::Mdb(MapFull) => Self::DiskFull,
            heed::Error::Mdb(ReadersFull) => {
                Self::Unavailable(format!("{READERS} reads are already running"))
            }
            heed::Error::Mdb(Corrupted | Invalid | PageNotFound) => {
                Self::Damaged(format!("{FILE_NAME}: {error}"))
            }
            _ => Self::Unavailable(error.to_string()),
        }
    }
}
