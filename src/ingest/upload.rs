//! Taking in a source's bytes as they arrive.
//!
//! A small file is stored by the one transaction that queues its job. A large one is stored as it
//! comes, as scratch, and that last transaction only makes it count. A source's later files are stored as
//! differences from its earlier ones: see [`sharing`].

use std::sync::Arc;

use sha2::{Digest, Sha256};
use telha_contracts::Reason;

use super::Ingestion;
use super::blob::{Blob, Bytes, Chunk, put_chunks};
use super::scratch::{self, Owner};
use super::sharing::{self, Base};
use super::source::{Added, File, Reading, Source, SourceName, Version};
use crate::error::{Error, Result};
use crate::graph::{Attribution, State, Usage, account};
use crate::jobs::{Claim, write_detached};
use crate::store::{Pending, Snapshot, Space, Store};

/// The part of an upload that takes processor time, so that it can be lent to another thread.
pub struct Packer {
    store: Arc<dyn Store>,
    space: Space,
    name: SourceName,
    content: Bytes,
    base: Option<Base>,
    hasher: Sha256,
    is_ascii: bool,
    chunks: Vec<Chunk>,
}

impl Packer {
    /// Whether packing these bytes takes little time, and does not read the store.
    pub fn is_quick(&self, bytes: &[u8]) -> bool {
        self.base.is_none() && bytes.len() < sharing::LEAST_BASE_BYTES
    }

    pub fn pack(mut self, bytes: &[u8]) -> Result<Self> {
        self.hasher.update(bytes);
        self.is_ascii &= bytes.is_ascii();
        if self.content.length == 0 && !self.is_quick(bytes) {
            self.choose_base()?;
        }
        self.chunks.extend(match &mut self.base {
            Some(base) => {
                let snapshot = self.store.snapshot(self.space)?;
                check_base(&*snapshot, base)?;
                base.append(&*snapshot, &mut self.content, bytes)?
            }
            None => self.content.append(bytes),
        });
        Ok(self)
    }

    fn choose_base(&mut self) -> Result<()> {
        let snapshot = self.store.snapshot(self.space)?;
        let Some(source) = Source::named(&*snapshot, &self.name)? else { return Ok(()) };
        let content = |version: &Version| version.file.as_ref().map(|file| file.content);
        if let Some((version, generation)) = sharing::choose(&*snapshot, source.number, content)? {
            self.base = Some(Base::new(version.id, version.file()?.content));
            self.content.generation = generation;
        }
        Ok(())
    }
}

pub struct Upload {
    ingestion: Arc<Ingestion>,
    space: Space,
    /// Set while chunks are stored as scratch.
    scratch: Option<Blob>,
    /// The last write, which runs while the next bytes arrive.
    writing: Option<Pending<(), Error>>,
}

impl Upload {
    pub fn new(ingestion: Arc<Ingestion>, space: Space) -> Self {
        Self { ingestion, space, scratch: None, writing: None }
    }

    pub fn packer(&self, name: SourceName) -> Packer {
        let (store, space, content) = (self.ingestion.store.clone(), self.space, Bytes::empty());
        Packer {
            store,
            space,
            name,
            content,
            base: None,
            hasher: Sha256::new(),
            is_ascii: true,
            chunks: Vec::new(),
        }
    }

    /// Stores what has been packed so far, and shows that the upload is alive.
    pub async fn store(&mut self, packer: &mut Packer) -> Result<()> {
        self.settle().await?;
        // Scratch is looked for in the spaces that have been announced.
        let jobs = self.ingestion.queue.announce(self.space).await?;
        let (blob, chunks) = (packer.content.blob, std::mem::take(&mut packer.chunks));
        let (hooks, so_far) =
            (self.ingestion.hooks.clone(), Usage { records: 0, bytes: packer.content.length });
        let is_listed = self.scratch.replace(blob).is_some();
        self.writing = Some(self.ingestion.store.write(self.space, move |transaction| {
            // It counts once it is whole, but one that cannot fit is stopped now.
            State::read_account(transaction)?.account.admit(&hooks, so_far)?;
            if is_listed {
                check_alive(transaction, blob)?;
            }
            put_chunks(transaction, &chunks);
            scratch::list(transaction, blob, Owner::Upload { heard_micros: jobs.now_micros() })
        }));
        Ok(())
    }

    /// Makes the bytes a version. A connector does so under the lease in `claim`.
    pub async fn finish(
        mut self,
        packer: Packer,
        reading: Reading,
        claim: Option<Claim>,
        attribution: Attribution,
    ) -> Result<Added> {
        self.settle().await?;
        let jobs = self.ingestion.queue.announce(self.space).await?;
        let Packer { name, content, base, hasher, is_ascii, chunks, .. } = packer;
        let (file, listed) = (
            File { reading, content, sha256: hasher.finalize().into(), is_erased: false, is_ascii },
            self.scratch,
        );
        let hooks = self.ingestion.hooks.clone();
        let write = self.ingestion.store.write(self.space, move |transaction| {
            match &claim {
                // A refusal would cost the connector an attempt. Its version waits instead.
                Some(claim) => drop(jobs.verify(transaction, claim)?),
                None => jobs.check_clock(transaction)?,
            }
            let added = Source::add_file(transaction, &jobs, &name, &file)?;
            if !added.unchanged {
                jobs.attribute(transaction, added.job, &attribution)?;
                if let Some(base) = &base {
                    check_base(transaction, base)?;
                    // A source that is being erased keeps its versions for a while, but has lost its name.
                    (base.source() == added.id.source).then_some(()).ok_or_else(overtaken_by_erasure)?;
                }
                account::charge(transaction, &hooks, content.length)?;
                put_chunks(transaction, &chunks);
                if let Some(blob) = listed {
                    check_alive(transaction, blob)?;
                    scratch::keep(transaction, blob);
                }
            }
            Ok(added)
        });
        write.await
    }

    async fn settle(&mut self) -> Result<()> {
        match self.writing.take() {
            Some(write) => write.await,
            None => Ok(()),
        }
    }
}

impl Drop for Upload {
    /// Only the store knows whether the last write went through, so it is asked.
    fn drop(&mut self) {
        let Some(blob) = self.scratch else { return };
        write_detached(&*self.ingestion.store, self.space, move |transaction| {
            scratch::owner(transaction, blob)?.map_or(Ok(()), |_| scratch::discard(transaction, blob))
        });
    }
}

/// Erasure cannot find an upload that is under way, to store it without its base.
fn check_base(snapshot: &dyn Snapshot, base: &Base) -> Result<()> {
    base.stands(snapshot)?.then_some(()).ok_or_else(overtaken_by_erasure)
}

fn overtaken_by_erasure() -> Error {
    Error::new(Reason::StateConflict, "an erasure dropped this source's earlier files during the upload")
        .guidance("Nothing was stored. Upload it again.")
}

fn check_alive(snapshot: &dyn Snapshot, blob: Blob) -> Result<()> {
    match scratch::owner(snapshot, blob)? {
        Some(Owner::Upload { .. }) => Ok(()),
        _ => Err(Error::new(Reason::DeadlineExceeded, "the upload stalled for too long, and was discarded")),
    }
}
