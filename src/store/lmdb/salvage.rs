//! Making a new store of all that is sound and current in a damaged one.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use super::LmdbStore;
use super::apply::apply_all;
use super::block::{AFTER_EVERY_KEY, Seed};
use super::durable::Memtable;
use super::folder::{lock, lock_existing};
use super::layout_1::{self, Piece};
use super::log::{Log, Readable};
use super::mark::Mark;
use super::pack::Loader;
use super::pages::{DataFile, FILE_NAME};
use super::remains::Remains;
use super::rewrite::{copy_block, layout_mark, replace_tree, sync_parents};
use crate::store::{Gap, Holes, Space, StoreError, StoreResult};

/// What was copied from the old tree.
struct Copied {
    mark: Option<Mark>,
    spaces: BTreeSet<Space>,
    /// `None` if nothing says where entries are missing.
    gaps: Option<Vec<Gap>>,
}

impl LmdbStore {
    /// Makes a store in `to` of every entry in `from` that is sound and current, and says where entries may be
    /// missing. It never changes `from`. `progress` gets the share that is done.
    ///
    /// A file that is cut very short may no longer say which spaces it had; then all of the server's is a gap.
    pub fn salvage(from: &Path, to: &Path, mut progress: impl FnMut(f64)) -> StoreResult<Holes> {
        let _locked = (lock_existing(from)?, lock(to)?);
        if to.join(FILE_NAME).exists() {
            return Err(StoreError::Unavailable(format!("there is already a store in {}", to.display())));
        }
        let file = DataFile::open(from)?;
        let old_mark = layout_mark(&file)?;
        Log::create(to)?;
        sync_parents(to)?;
        let mut holes = Holes::default();
        replace_tree(to, Mark::random()?, |tree| {
            let mut loader = Loader::new(tree);
            let mut copied = match old_mark.filter(|mark| mark.layout_version == 1) {
                Some(mark) => copy_layout_1(&file, mark, &mut loader, &mut progress)?,
                None => copy_remains(&file, from, &mut loader, &mut progress)?,
            };
            loader.finish()?;
            let mut logged = Memtable::default();
            let readable = Log::salvage(from, copied.mark, |space, run| {
                Arc::make_mut(logged.entry(space).or_default()).push(run);
            });
            // Without a mark, a space that only the log names may have had blocks too.
            let is_unknown = |space: &Space| copied.mark.is_none() && !copied.spaces.contains(space);
            let located = copied.gaps.filter(|_| !logged.keys().any(is_unknown));
            copied.spaces.extend(logged.keys().chain([&Space::SERVER]));
            let whole = |space: &Space| Gap { space: *space, start: vec![0], end: AFTER_EVERY_KEY.to_vec() };
            let everywhere = Vec::from_iter(copied.spaces.iter().map(whole));
            holes = Holes::from(located.unwrap_or_else(|| everywhere.clone()));
            holes.may_lack_last_commits = readable == Readable::AllButTheEnd;
            if readable == Readable::Some {
                // A checkpoint that was cut off has left parts of commits that the log no longer tells of.
                if copied.mark.is_none_or(|mark| mark.begun_sequence > mark.applied_sequence) {
                    holes.near_damage.clone_from(&everywhere);
                }
                holes.gaps = everywhere;
                for (space, runs) in &logged {
                    let alone =
                        |key: &[u8]| Gap { space: *space, start: key.into(), end: [key, &[0]].concat() };
                    holes.near_damage.extend(runs.changes().map(|(key, _)| alone(key)));
                }
            }
            apply_all(tree, logged, 0, |_| {})
        })?;
        progress(1.0);
        Ok(holes)
    }

    /// The spaces that have entries, in a store that has not been written since it was salvaged.
    pub fn salvaged_spaces(&self) -> Vec<Space> {
        self.writer.durable.tree.spaces()
    }
}

fn copy_remains(
    file: &DataFile,
    from: &Path,
    loader: &mut Loader<'_>,
    progress: &mut impl FnMut(f64),
) -> StoreResult<Copied> {
    let remains = Remains::find(file, from, |share| progress(share / 2.0))?;
    for (index, found) in remains.blocks.iter().enumerate() {
        copy_block(file, found.extent, found.space, found.checksum, Seed::of(remains.salt), loader)?;
        progress(0.5 + index as f64 / remains.blocks.len() as f64 / 2.0);
    }
    let spaces = remains.spaces();
    Ok(Copied { mark: remains.mark, gaps: Some(remains.gaps(&spaces)), spaces })
}

fn copy_layout_1(
    file: &DataFile,
    mark: Mark,
    loader: &mut Loader<'_>,
    progress: &mut impl FnMut(f64),
) -> StoreResult<Copied> {
    let (mut spaces, mut gaps) = (BTreeSet::new(), Some(Vec::new()).filter(|_| file.metas_agree()));
    layout_1::read(file, &file.metas_newest_first()[0], progress, |piece| {
        match piece {
            Piece::Entry(space, key, value) => {
                spaces.insert(space);
                loader.push(space, key, value)?;
            }
            Piece::Lost(gap) => {
                spaces.insert(gap.space);
                gaps.iter_mut().for_each(|gaps| gaps.push(gap.clone()));
            }
            Piece::LostPage => gaps = None,
        }
        Ok(())
    })?;
    Ok(Copied { mark: Some(mark), spaces, gaps })
}
