//! The LMDB file: everything up to the last checkpoint.
//!
//! LMDB holds the [mark](super::mark) and the [blocks](super::block), under the [keys](super::keys)
//! that name them. Which families a space has is kept in memory, as the [survey](super::survey) found
//! it. So nothing is taken to be absent only because LMDB did not find it.

use std::collections::BTreeMap;
use std::ops::{Bound, Range};
use std::os::unix::fs::FileExt;
use std::path::Path;

use foldhash::HashMap;
use heed::types::Bytes;
use heed::{CommitOrAbort, Env, EnvOpenOptions, RoTxn, RwTxn, WithoutTls};
use parking_lot::{Mutex, RwLock};
use rustix::process::{Resource, getrlimit};

use super::block::{Seed, missing};
use super::checked::Checked;
use super::directory::{Batch, Blocks, Directory, Found, ReadTransaction, of_space};
use super::keys::{KeyOrder, Name, Stored, Tally, ending_after};
use super::last_words::{WatchedMap, in_lmdb};
use super::mark::{MARK_KEY, Mark};
use super::pages::{DataFile, FILE_NAME, HEADER_BYTES, overflow_count, overflow_header, overflow_pages};
use super::survey::{Survey, free_space_checksum};
use crate::store::{Space, StoreError, StoreResult};

const READERS: u32 = 8192;
/// Only address space: the file grows as it is used.
const SMALLEST_MAP_BYTES: u64 = 1 << 40;
const MIB: u64 = 1 << 20;
/// A map that leaves the file less room to grow is not worth having.
const LEAST_ROOM_BYTES: u64 = 64 * MIB;

/// The tally of each space, in the commits that a read may safely begin in: the latest that was begun, and the
/// one before it.
#[derive(Default)]
struct Ledger {
    commit: usize,
    tallies: HashMap<Space, Tally>,
    /// What that commit replaced. `None` if reads of the commit before are refused.
    replaced: Option<HashMap<Space, Tally>>,
}

impl Ledger {
    #[inline]
    fn tally(&self, space: Space, commit: usize) -> Option<Tally> {
        let tally = match self.commit.checked_sub(commit)? {
            0 => self.tallies.get(&space),
            1 => self.replaced.as_ref()?.get(&space).or_else(|| self.tallies.get(&space)),
            _ => return None,
        };
        Some(tally.copied().unwrap_or_default())
    }

    /// Comes before LMDB's commit, since readers can see that before LMDB says that it is done.
    fn begin_commit(&mut self, commit: usize, tallies: HashMap<Space, Tally>) {
        (self.replaced, self.commit) = (Some(self.exchange(tallies)), commit);
    }

    /// The failed commit may have overwritten the meta page of the commit two before it, so that one stays refused.
    fn undo_commit(&mut self) {
        let replaced = self.replaced.take().unwrap_or_default();
        self.exchange(replaced);
        self.commit -= 1;
    }

    /// Gives the tallies that are replaced.
    fn exchange(&mut self, mut tallies: HashMap<Space, Tally>) -> HashMap<Space, Tally> {
        for (space, tally) in &mut tallies {
            std::mem::swap(self.tallies.entry(*space).or_default(), tally);
        }
        tallies
    }
}

pub struct Tree {
    /// It comes first, so that it is dropped while the file is still mapped.
    _watched: WatchedMap,
    env: Env<WithoutTls>,
    blocks: Blocks,
    /// The addresses of the file. It is mapped once, at a size that never changes.
    map: Range<usize>,
    file: DataFile,
    mark: Mutex<Mark>,
    /// The checksum of the free space, unless it could not be read after the last checkpoint.
    free_space: Mutex<Option<u32>>,
    ledger: RwLock<Ledger>,
    damage: Mutex<BTreeMap<Space, String>>,
    pub seed: Seed,
    pub checked: Checked,
    directory: Directory,
}

fn file_bytes(directory: &Path) -> u64 {
    std::fs::metadata(directory.join(FILE_NAME)).map_or(0, |file| file.len())
}

/// Under a limit on address space, the map takes half of it. A file that is nearly that large gets some room
/// to grow, and one that is being filled gets all it can, while a quarter is left for the rest of the program.
fn map_bytes(directory: &Path, is_to_fill: bool) -> StoreResult<u64> {
    let disk = rustix::fs::statvfs(directory).map_err(std::io::Error::from)?;
    let unlimited = (disk.f_blocks * disk.f_frsize).next_power_of_two().max(SMALLEST_MAP_BYTES);
    let Some(limit) = getrlimit(Resource::As).current else { return Ok(unlimited) };
    let file_bytes = file_bytes(directory);
    let wanted = if is_to_fill { limit } else { file_bytes + limit / 8 };
    let limited = wanted.clamp(limit / 2, limit / 4 * 3) / MIB * MIB;
    if file_bytes > limited {
        return Err(StoreError::Unavailable(format!(
            "{FILE_NAME} has {} MiB, over three quarters of the {} MiB of address space that this process \
             may use; raise `ulimit -v`",
            file_bytes / MIB,
            limit / MIB
        )));
    }
    Ok(limited.min(unlimited))
}

fn open_lmdb(directory: &Path, is_to_fill: bool) -> StoreResult<(Env<WithoutTls>, Blocks)> {
    let (mut options, mut map_bytes) =
        (EnvOpenOptions::new().read_txn_without_tls(), map_bytes(directory, is_to_fill)?);
    let least_bytes = file_bytes(directory) + LEAST_ROOM_BYTES;
    let env = loop {
        options.map_size(map_bytes as usize).max_readers(READERS);
        // SAFETY: the caller holds the directory's lock, so nothing else changes the mapped file.
        #[allow(unsafe_code)]
        match unsafe { options.open(directory) } {
            // Under a low limit, the program itself has taken more than its quarter.
            Err(heed::Error::Io(error)) if error.kind() == std::io::ErrorKind::OutOfMemory => {
                if map_bytes / 2 < least_bytes {
                    let size = map_bytes / MIB;
                    let message = format!(
                        "there is no address space to map {size} MiB for {FILE_NAME}; raise `ulimit -v`"
                    );
                    return Err(StoreError::Unavailable(message));
                }
                map_bytes = map_bytes / 2 / MIB * MIB;
            }
            opened => break opened?,
        }
    };
    let opened = env.open_databases_and_commit(env.read_txn()?, |opener, transaction| {
        let options = opener.database_options().types::<Bytes, Bytes>().key_comparator::<KeyOrder>();
        options.open(transaction).map(CommitOrAbort::<_, ()>::Commit)
    })?;
    let blocks = opened.unwrap_commit().ok_or_else(|| StoreError::Damaged("LMDB has no tree".into()))?;
    Ok((env, blocks))
}

pub fn damaged_file(fault: &str) -> StoreError {
    StoreError::Damaged(format!("{FILE_NAME}: {fault}; restore a backup, or run `telha salvage`"))
}

impl Tree {
    /// Makes an empty tree that goes with the same log as `mark`.
    pub fn create(directory: &Path, mark: Mark) -> StoreResult<Self> {
        let (env, blocks) = open_lmdb(directory, false)?;
        let mut transaction = env.write_txn()?;
        let mark = Mark { commit: transaction.id() as u64, digest: 0, ..mark };
        blocks.put(&mut transaction, MARK_KEY, &mark.encode())?;
        transaction.commit()?;
        drop(env);
        Self::map(directory, true)?.map_err(damaged_file)
    }

    /// The inner `Err` names what is wrong with LMDB's own pages. LMDB has not been given them.
    pub fn open(directory: &Path) -> StoreResult<Result<Self, &'static str>> {
        Self::map(directory, false)
    }

    fn map(directory: &Path, is_to_fill: bool) -> StoreResult<Result<Self, &'static str>> {
        let file = DataFile::open(directory)?;
        let (survey, mark, mark_offset) = match Survey::of_sound(&file) {
            Ok(sound) => sound,
            Err(fault) => return Ok(Err(fault)),
        };
        let (env, blocks) = open_lmdb(directory, is_to_fill)?;
        let transaction = env.read_txn()?;
        let mark_address = blocks.get(&transaction, MARK_KEY)?.ok_or_else(missing)?.as_ptr().addr();
        drop(transaction);
        let start = mark_address - mark_offset as usize;
        let map = start..start + env.info().map_size;
        let ledger = Ledger { commit: mark.commit as usize, tallies: survey.tallies, ..Ledger::default() };
        Ok(Ok(Self {
            _watched: WatchedMap::new(&map),
            directory: Directory::new(env.clone(), blocks),
            env,
            blocks,
            map,
            free_space: Mutex::new(Some(free_space_checksum(&file)?)),
            file,
            mark: Mutex::new(mark),
            ledger: RwLock::new(ledger),
            damage: Mutex::default(),
            seed: Seed::of(mark.salt),
            checked: Checked::default(),
        }))
    }

    pub fn mark(&self) -> Mark {
        *self.mark.lock()
    }

    /// How much of the file has been used so far.
    pub fn size_bytes(&self) -> usize {
        self.env.info().last_page_number * self.file.page_bytes
    }

    /// Those that have blocks.
    pub fn spaces(&self) -> Vec<Space> {
        let ledger = self.ledger.read();
        ledger
            .tallies
            .iter()
            .filter(|(_, tally)| **tally != Tally::default())
            .map(|(space, _)| *space)
            .collect()
    }

    pub fn read(&self, space: Space) -> StoreResult<Reading<'_>> {
        loop {
            let transaction = self.directory.begin()?;
            let commit = transaction.commit();
            if let Some(reading) = self.accept(transaction, space) {
                return Ok(reading);
            }
            if self.directory.begin()?.commit() == commit {
                return Err(damaged_file("its commits are out of step with LMDB's table of readers"));
            }
        }
    }

    /// Refuses a transaction that may have one commit's number and another's blocks.
    ///
    /// LMDB begins a read in two steps: it registers the latest commit's number, `n`, and then copies the root from
    /// the meta page `n % 2`. Commit `n + 2` overwrites that page. A thread that is delayed in between would read
    /// the blocks of `n + 2`, with the tally and the directory of `n`.
    ///
    /// But the ledger moves to `n + 2` before that commit writes anything, and never again answers for `n`, even if
    /// the commit fails. It is asked after the root was copied. So if it answers, the root is that of `n`, and from
    /// then on LMDB keeps all of that commit's pages for this read.
    #[inline]
    fn accept<'t>(&'t self, transaction: ReadTransaction<'t>, space: Space) -> Option<Reading<'t>> {
        let tally = self.ledger.read().tally(space, transaction.commit())?;
        Some(Reading { tree: self, transaction, space, tally })
    }

    /// Runs `commits`, unless the free space has changed since the last ones. LMDB would put new blocks
    /// wherever a decayed free list says, over those of any space.
    pub fn guard_free_space(&self, commits: impl FnOnce() -> StoreResult<()>) -> StoreResult<()> {
        let mut expected = self.free_space.lock();
        let checksum = || free_space_checksum(&self.file.reread()?);
        if let Some(expected) = expected.take()
            && checksum()? != expected
        {
            return Err(StoreError::Damaged(format!(
                "{FILE_NAME}: its free list or a meta page has decayed"
            )));
        }
        let committed = commits();
        *expected = checksum().ok();
        committed
    }

    pub fn write(&self) -> StoreResult<Writing<'_>> {
        let transaction = in_lmdb(|| self.env.write_txn())?;
        Ok(Writing {
            tree: self,
            transaction,
            mark: self.mark(),
            tallies: HashMap::default(),
            is_surveyed: false,
        })
    }

    /// Makes reads check every block again.
    pub fn forget_checks(&self) {
        self.checked.forget();
        self.directory.forget();
    }

    #[cold]
    pub fn note_damage(&self, space: Space, error: &StoreError) {
        let StoreError::Damaged(cause) = error else { return };
        self.damage.lock().entry(space).or_insert_with(|| {
            tracing::error!(
                space = space.0,
                cause,
                "{FILE_NAME} is damaged; what needs the damaged part fails"
            );
            cause.clone()
        });
    }

    pub fn forget_damage(&self, space: Space) {
        self.damage.lock().remove(&space);
    }

    pub fn damaged_spaces(&self) -> Vec<(Space, String)> {
        self.damage.lock().clone().into_iter().collect()
    }

    /// The first block of the space whose LMDB key is at least `key`.
    #[inline]
    fn block_from<'a>(
        &self,
        transaction: &'a RoTxn,
        space: Space,
        key: &[u8],
    ) -> StoreResult<Option<Stored<'a>>> {
        Ok(Stored::of(space, in_lmdb(|| self.blocks.get_greater_than_or_equal_to(transaction, key))?))
    }
}

/// One space in one commit of one tree.
pub struct Reading<'t> {
    tree: &'t Tree,
    transaction: ReadTransaction<'t>,
    space: Space,
    pub tally: Tally,
}

impl<'t> Reading<'t> {
    #[inline]
    pub fn tree(&self) -> &'t Tree {
        self.tree
    }

    #[inline]
    pub fn space(&self) -> Space {
        self.space
    }

    /// Looks for each key's block in the [directory](super::directory).
    #[inline]
    pub fn find_listed(&self, keys: &[&[u8]]) -> Batch<Found<'_>> {
        let Tree { checked, seed, .. } = self.tree;
        let is_sound = |checksum, bytes: &[u8]| checked.check(self.space, checksum, bytes, *seed).is_ok();
        self.transaction.find(self.space, keys, is_sound)
    }

    /// Tells the directory that it lacked the block of `key`, whose family must have blocks.
    pub fn note_unlisted(&self, key: &[u8]) -> StoreResult<()> {
        self.transaction.note_miss(self.space, key)
    }

    /// The block that covers `key`, whose family must have blocks.
    #[inline]
    pub fn block_of(&self, key: &[u8]) -> StoreResult<Stored<'_>> {
        self.tree
            .block_from(self.transaction.lmdb(), self.space, &ending_after(self.space, key))?
            .ok_or_else(missing)
    }

    /// The block that covers the keys just before `end`.
    pub fn block_up_to(&self, end: &[u8]) -> StoreResult<Stored<'_>> {
        let key = Name { space: self.space, end, checksum: 0 }.encode();
        self.tree.block_from(self.transaction.lmdb(), self.space, &key)?.ok_or_else(missing)
    }

    /// The space's blocks that end after `key`, in order.
    pub fn blocks_after<'a>(
        &'a self,
        key: &[u8],
    ) -> StoreResult<impl Iterator<Item = StoreResult<Stored<'a>>> + use<'a, 't>> {
        self.transaction.blocks_after(self.space, key)
    }

    /// The space's other blocks, backwards.
    pub fn blocks_before<'a>(
        &'a self,
        key: &[u8],
    ) -> StoreResult<impl Iterator<Item = StoreResult<Stored<'a>>> + use<'a, 't>> {
        let range = (Bound::Unbounded, Bound::Excluded(&ending_after(self.space, key)[..]));
        Ok(of_space(self.space, self.tree.blocks.rev_range(self.transaction.lmdb(), &range)?))
    }
}

/// The next commit of the tree.
pub struct Writing<'t> {
    pub tree: &'t Tree,
    transaction: RwTxn<'t>,
    /// It is committed with the blocks.
    pub mark: Mark,
    /// Of the spaces that have changed.
    tallies: HashMap<Space, Tally>,
    is_surveyed: bool,
}

impl Writing<'_> {
    pub fn tally(&mut self, space: Space) -> &mut Tally {
        let committed = || self.tree.ledger.read().tallies.get(&space).copied().unwrap_or_default();
        self.tallies.entry(space).or_insert_with(committed)
    }

    /// The space's first block that ends after `key`.
    pub fn block_after(&self, space: Space, key: &[u8]) -> StoreResult<Option<Stored<'_>>> {
        self.tree.block_from(&self.transaction, space, &ending_after(space, key))
    }

    /// The block before the one of this name, in the same space.
    pub fn block_before(&self, name: Name<'_>) -> StoreResult<Option<Stored<'_>>> {
        Ok(Stored::of(
            name.space,
            in_lmdb(|| self.tree.blocks.get_lower_than(&self.transaction, &name.encode()))?,
        ))
    }

    /// No block of the space may end where this one does.
    pub fn put(&mut self, name: Name<'_>, block: &[u8]) -> StoreResult<()> {
        self.tally(name.space).add(name);
        self.mark.highest_space = self.mark.highest_space.max(name.space.0.into());
        Ok(in_lmdb(|| self.tree.blocks.put(&mut self.transaction, &name.encode(), block))?)
    }

    /// Deletes the space's first block that ends after `key`. `false` if there is none.
    pub fn delete_after(&mut self, space: Space, key: &[u8]) -> StoreResult<bool> {
        let Some(Stored { name, bytes }) = self.block_after(space, key)? else { return Ok(false) };
        let (tree_key, right_header) = (name.encode(), self.header_to_mend(bytes));
        if let Some((offset, header)) = right_header {
            self.survey()?;
            self.tree.env.try_clone_inner_file()?.write_all_at(&header, offset)?;
        }
        self.tally(space).remove(Name::decode(&tree_key).ok_or_else(missing)?);
        let was_there = in_lmdb(|| self.tree.blocks.delete(&mut self.transaction, &tree_key))?;
        if was_there { Ok(true) } else { Err(missing()) }
    }

    /// LMDB frees whichever pages the header before a large value names, and that header is as likely
    /// to be damaged as the value. If it is wrong, this gives its offset and what it should be.
    fn header_to_mend(&self, value: &[u8]) -> Option<(u64, [u8; HEADER_BYTES])> {
        let (Tree { map, file: DataFile { page_bytes, .. }, .. }, address) = (self.tree, value.as_ptr());
        let offset = address.addr().wrapping_sub(map.start);
        if !map.contains(&address.addr()) || offset % page_bytes != HEADER_BYTES {
            return None;
        }
        let (page, count) = ((offset / page_bytes) as u64, overflow_pages(value.len(), *page_bytes));
        // SAFETY: these bytes are in the map, which lives as long as the tree. Only the thread that has the
        // write transaction changes the file.
        #[allow(unsafe_code)]
        let header = unsafe { address.sub(HEADER_BYTES).cast::<[u8; HEADER_BYTES]>().read() };
        (overflow_count(&header, page) != Some(count))
            .then(|| ((offset - HEADER_BYTES) as u64, overflow_header(page, count)))
    }

    /// Makes sure that LMDB's own pages are still right, before they are believed over a block.
    pub fn survey(&mut self) -> StoreResult<()> {
        if !self.is_surveyed {
            Survey::of_sound(&self.tree.file.reread()?).map_err(damaged_file)?;
            self.is_surveyed = true;
        }
        Ok(())
    }

    pub fn commit(self) -> StoreResult<()> {
        let Self { tree, mut transaction, mut mark, tallies, .. } = self;
        let commit = transaction.id();
        mark.commit = commit as u64;
        for (space, tally) in &tallies {
            let before = tree.ledger.read().tallies.get(space).map_or(0, |before| before.digest);
            mark.digest = mark.digest.wrapping_add(tally.digest).wrapping_sub(before);
        }
        in_lmdb(|| tree.blocks.put(&mut transaction, MARK_KEY, &mark.encode()))?;

        tree.ledger.write().begin_commit(commit, tallies);
        if let Err(error) = in_lmdb(|| transaction.commit()) {
            tree.ledger.write().undo_commit();
            return Err(error.into());
        }
        *tree.mark.lock() = mark;
        Ok(())
    }
}

impl From<heed::Error> for StoreError {
    fn from(error: heed::Error) -> Self {
        use heed::MdbError::{
            BadTxn, Corrupted, CursorFull, Incompatible, Invalid, MapFull, MapResized, PageFull,
            PageNotFound, Problem, ReadersFull,
        };
        match error {
            heed::Error::Io(error) => error.into(),
            heed::Error::Mdb(MapFull) => Self::Unavailable(format!(
                "{FILE_NAME} has filled the address space that it got at the start; raise `ulimit -v`"
            )),
            heed::Error::Mdb(ReadersFull) => {
                Self::Unavailable(format!("{READERS} reads are already running"))
            }
            // A transaction is bad once it has met one of the others.
            heed::Error::Mdb(
                BadTxn | Corrupted | CursorFull | Incompatible | Invalid | MapResized | PageFull
                | PageNotFound | Problem,
            ) => Self::Damaged(format!("{FILE_NAME}: {error}")),
            _ => Self::Unavailable(error.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::lmdb::pack::Loader;

    #[test]
    fn a_delayed_read_keeps_its_own_commit_or_is_refused_once_its_meta_page_may_be_overwritten() {
        let folder = tempfile::tempdir().unwrap();
        let tree = Tree::create(folder.path(), Mark::random().unwrap()).unwrap();
        let fill = |space| {
            let mut loader = Loader::new(&tree);
            loader.push(space, b"key", b"value").unwrap();
            loader.finish().unwrap();
        };
        let has_blocks = |reading: Reading<'_>| reading.tally.has_family(b'k');
        let [first, second, third] = [(); 3].map(|()| tree.directory.begin().unwrap());

        fill(Space(1));
        assert_eq!(tree.accept(first, Space(1)).map(has_blocks), Some(false));
        let after_one = tree.directory.begin().unwrap();

        tree.ledger
            .write()
            .begin_commit(after_one.commit() + 1, [(Space(1), Tally::default())].into_iter().collect());
        assert_eq!(tree.accept(second, Space(1)).map(has_blocks), None);
        tree.ledger.write().undo_commit();
        assert_eq!(tree.accept(third, Space(1)).map(has_blocks), None);

        fill(Space(2));
        assert_eq!(tree.accept(after_one, Space(1)).map(has_blocks), Some(true));
        assert!(has_blocks(tree.read(Space(2)).unwrap()));
    }
}
