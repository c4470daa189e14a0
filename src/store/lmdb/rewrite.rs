//! Making `data.mdb` anew from what it holds: to compact it, to upgrade its layout, or to mend LMDB's
//! own pages.
//!
//! The entries are packed into a new tree beside the old file, which one rename then replaces. Stopped
//! at any point, that leaves the old file or the new one, and the same log goes with both.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::Path;

use heed::Comparator;

use super::block::{Block, Seed, incomplete, missing};
use super::folder::{is_lack_of_room, lock};
use super::keys::{KeyOrder, Name};
use super::layout_1::{self, Piece};
use super::log::Log;
use super::mark::{LAYOUT_VERSION, Mark};
use super::pack::Loader;
use super::pages::{DataFile, Extent, FILE_NAME, Step};
use super::remains::Remains;
use super::survey::Survey;
use super::tree::{Tree, damaged_file};
use crate::store::{Space, StoreError, StoreResult};

const WORK_DIRECTORY: &str = "compacting";
/// The file as it was, if the upgrade could not take all of it.
const KEPT_FILE_NAME: &str = "data.mdb.layout-1";

/// Packs the tree anew and erases the log, all of which must be in the tree.
///
/// LMDB's own compacting copy would not do: it keeps whole pages, with whatever lies in their gaps,
/// and deleted keys live on as the edges of blocks.
pub fn compact(directory: &Path, mut progress: impl FnMut(f64)) -> StoreResult<()> {
    let _locked = lock(directory)?;
    let file = DataFile::open(directory)?;
    let (survey, mark, _) = Survey::of_sound(&file).map_err(damaged_file)?;
    let mut log = Log::recover(directory, mark, |_, _| {})?;
    if log.last_sequence() > mark.applied_sequence {
        return Err(StoreError::Unavailable("a server wrote to the store meanwhile".into()));
    }
    replace_tree(directory, mark, |tree| {
        let (mut loader, mut read_bytes, mut digest) = (Loader::new(tree), 0, 0);
        file.walk(survey.meta.blocks, KeyOrder::compare, |step| {
            let Step::Entry { node, .. } = step else { return Ok(()) };
            let Some(name) = Name::decode(node.key) else { return Ok(()) };
            (read_bytes, digest) = (read_bytes + node.value.length, name.digest().wrapping_add(digest));
            progress(read_bytes as f64 / file.length as f64);
            let is_complete =
                copy_block(&file, node.value, name.space, name.checksum, tree.seed, &mut loader)?;
            if is_complete { Ok(()) } else { Err(incomplete()) }
        })?;
        if digest == mark.digest { loader.finish() } else { Err(missing()) }
    })?;
    unless_absent(fs::remove_file(directory.join(KEPT_FILE_NAME)))?;
    log.erase()
}

/// Checks a block, and gives its entries to `loader`. `false` if the block is incomplete.
pub fn copy_block(
    file: &DataFile,
    extent: Extent,
    space: Space,
    checksum: u32,
    seed: Seed,
    loader: &mut Loader<'_>,
) -> StoreResult<bool> {
    let bytes = file.read(extent).ok_or_else(missing)?;
    let block = Block::open_expected(space, checksum, &bytes, seed)?;
    block.entries().try_for_each(|entry| entry.and_then(|(key, value)| loader.push(space, key, value)))?;
    Ok(block.is_complete())
}

fn unless_absent(removed: io::Result<()>) -> io::Result<()> {
    removed.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

fn remove_work(directory: &Path) -> io::Result<()> {
    unless_absent(fs::remove_dir_all(directory.join(WORK_DIRECTORY)))
}

/// Gives `fill` an empty tree, and makes that the directory's tree if all goes well.
pub fn replace_tree(
    directory: &Path,
    mark: Mark,
    fill: impl FnOnce(&Tree) -> StoreResult<()>,
) -> StoreResult<()> {
    let (work, handle) = (directory.join(WORK_DIRECTORY), File::open(directory)?);
    let make = || -> StoreResult<()> {
        fs::create_dir(&work)?;
        let tree = Tree::create(&work, mark)?;
        fill(&tree)?;
        // Both meta pages must lead to all of the data, since either can stand in for the other.
        tree.write()?.commit()?;
        drop(tree);
        // A command that root runs must not lock the server's own user out.
        if let Ok(old) = fs::metadata(directory.join(FILE_NAME))
            && rustix::process::geteuid().is_root()
        {
            chown(work.join(FILE_NAME), Some(old.uid()), Some(old.gid()))?;
        }
        Ok(fs::rename(work.join(FILE_NAME), directory.join(FILE_NAME))?)
    };
    remove_work(directory)?;
    let made =
        make().map_err(|error| if is_lack_of_room(&error, &handle) { StoreError::DiskFull } else { error });
    remove_work(directory)?;
    made?;
    Ok(handle.sync_all()?)
}

/// Opens the directory's tree, having made, upgraded or mended it if need be. The caller holds the lock.
pub fn open_tree(directory: &Path) -> StoreResult<Tree> {
    remove_work(directory)?;
    // The last process may have been killed between a rename and its flush.
    File::open(directory)?.sync_all()?;
    let file = match DataFile::open(directory) {
        Ok(file) if !file.is_unused() => file,
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error.into()),
        _ => return initialize(directory),
    };
    match layout_mark(&file)? {
        Some(mark) if mark.layout_version == 1 => upgrade(directory, &file)?,
        _ => match Tree::open(directory)? {
            Ok(tree) => return Ok(tree),
            Err(fault) => mend(directory, &file, fault)?,
        },
    }
    Tree::open(directory)?.map_err(damaged_file)
}

/// The newest mark that a meta page leads to. It fails if that is of a later layout.
pub fn layout_mark(file: &DataFile) -> StoreResult<Option<Mark>> {
    match file.metas_newest_first().iter().find_map(|meta| file.mark(meta)) {
        Some((mark, _)) if mark.layout_version > LAYOUT_VERSION => {
            Err(StoreError::Unavailable(format!("{FILE_NAME} is from a newer Telha")))
        }
        found => Ok(found.map(|(mark, _)| mark)),
    }
}

/// The tree comes last: a store that has one has all of its files.
fn initialize(directory: &Path) -> StoreResult<Tree> {
    Log::create(directory)?;
    sync_parents(directory)?;
    replace_tree(directory, Mark::random()?, |_| Ok(()))?;
    Tree::open(directory)?.map_err(damaged_file)
}

/// The directory may be new. A parent that cannot be read was not made by this process.
pub fn sync_parents(directory: &Path) -> io::Result<()> {
    for parent in directory.canonicalize()?.ancestors().skip(1).map_while(|parent| File::open(parent).ok()) {
        if parent.sync_all().is_err() {
            break;
        }
    }
    Ok(())
}

fn needs_room(purpose: &str, file: &DataFile, error: StoreError) -> StoreError {
    let StoreError::DiskFull = error else { return error };
    StoreError::Unavailable(format!(
        "the disk is full: {purpose} needs room for a second copy of {FILE_NAME}, up to {} MiB. \
         Nothing was changed; make room and start again",
        file.length.div_ceil(1 << 20) + file.length / (32 << 20)
    ))
}

fn upgrade(directory: &Path, file: &DataFile) -> StoreResult<()> {
    let [meta, _] = file.metas_newest_first();
    let (mark, _) = file
        .mark(&meta)
        .filter(|_| file.metas_agree())
        .ok_or_else(|| damaged_file("its mark is unreadable"))?;
    Log::recover(directory, mark, |_, _| {})?;
    tracing::info!("upgrading {FILE_NAME} from layout 1 to layout {LAYOUT_VERSION}, which has checksums");
    let upgraded = replace_tree(directory, mark, |tree| {
        let mut loader = Loader::new(tree);
        layout_1::read(
            file,
            &meta,
            |_| {},
            |piece| match piece {
                Piece::Entry(space, key, value) => loader.push(space, key, value),
                Piece::Lost(gap) => {
                    tracing::error!(
                        space = gap.space.0,
                        "a block of {FILE_NAME} is malformed; what needs it will fail. The old file is kept as {KEPT_FILE_NAME}"
                    );
                    unless_absent(fs::remove_file(directory.join(KEPT_FILE_NAME)))?;
                    fs::hard_link(directory.join(FILE_NAME), directory.join(KEPT_FILE_NAME))?;
                    loader.lose(gap.space, &gap.start, &gap.end)
                }
                Piece::LostPage => Err(damaged_file("a page of its tree is unreadable")),
            },
        )?;
        loader.finish()
    });
    upgraded.map_err(|error| needs_room("the upgrade", file, error))?;
    tracing::info!("upgraded {FILE_NAME}; earlier versions of Telha can no longer open it");
    Ok(())
}

/// Goes on only if every block is found, so that nothing is lost without the operator's word.
fn mend(directory: &Path, file: &DataFile, fault: &str) -> StoreResult<()> {
    tracing::warn!("{FILE_NAME} is damaged: {fault}. Looking for all of its blocks");
    let remains = Remains::find(file, directory, |_| {})?;
    let is_whole = remains.is_whole() && remains.blocks.iter().all(|found| found.is_complete);
    let mark = remains.mark.filter(|_| is_whole).ok_or_else(|| damaged_file(fault))?;
    Log::recover(directory, mark, |_, _| {}).map_err(|error| match error {
        StoreError::Damaged(_) => damaged_file(fault),
        other => other,
    })?;
    let mended = replace_tree(directory, mark, |tree| {
        let mut loader = Loader::new(tree);
        for found in &remains.blocks {
            copy_block(file, found.extent, found.space, found.checksum, tree.seed, &mut loader)?;
        }
        loader.finish()
    });
    mended.map_err(|error| needs_room("mending damage", file, error))?;
    tracing::warn!("{FILE_NAME} was rebuilt, and nothing was lost. Check the disk");
    Ok(())
}
