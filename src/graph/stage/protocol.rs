//! Opening a stage, and seeing to it that the stage ends: published, or undone.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use super::stored::{OWNER_KEY, StageId};
use super::suspects;
use crate::clock::Clock;
use crate::error::Result;
use crate::graph::archive::{self, CHUNK_VERSIONS};
use crate::graph::codec::{Decoder, pack_by_position, unpack};
use crate::graph::head::Archived;
use crate::graph::mend::Mending;
use crate::graph::walker::{self, Budget, Place, Walker};
use crate::graph::{Attribution, Commit, Head, Hooks, Reader, Slot, State, Version, account, keys, log};
use crate::store::{Scan, Snapshot, Space, Store, Transaction};
use crate::time::TxTime;

/// A call whose last step is further off than this has lost its stage.
const CALL_SILENCE_MICROS: u64 = 10_000_000;

static THIS_PROCESS: LazyLock<u64> = LazyLock::new(|| getrandom::u64().unwrap_or_default());

/// Who has the open stage. It is stored by position.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StageOwner {
    /// The job's number.
    pub job: u64,
    pub worker: Arc<str>,
    /// Of the job's lease. With `None` the stage outlasts leases, for a job that goes on after a crash.
    pub generation: Option<u64>,
    /// For a call in place of a job: the process that serves it, and the time of its last step.
    #[serde(default)]
    pub call: Option<(u64, i64)>,
}

impl StageOwner {
    pub(super) fn call(clock: &Clock) -> Self {
        Self { call: Some((*THIS_PROCESS, clock.now_micros())), ..Self::default() }
    }

    fn read(snapshot: &dyn Snapshot) -> Result<Option<Self>> {
        snapshot.get(OWNER_KEY)?.map(|stored| unpack(&stored)).transpose()
    }

    pub(super) fn write(&self, transaction: &mut Transaction<'_>) -> Result<()> {
        transaction.put(OWNER_KEY, &pack_by_position(self)?);
        Ok(())
    }
}

/// Runs the staged commits of all tenants.
#[derive(Clone)]
pub struct Staging {
    pub store: Arc<dyn Store>,
    pub clock: Clock,
    pub hooks: Hooks,
    /// Whether the job that owns a stage can still publish it.
    pub is_job_alive: fn(&dyn Snapshot, Space, &StageOwner) -> Result<bool>,
    /// Each tenant's large deletions wait in line here, so that only one at a time has a thread.
    pub deletions: Arc<Mutex<HashMap<Space, Arc<tokio::sync::Mutex<()>>>>>,
}

type ReadAttribution = dyn Fn(&dyn Snapshot) -> Result<Attribution> + Send + Sync;

/// An open stage, as its owner holds it.
#[derive(Clone)]
pub struct Stage {
    pub id: StageId,
    pub clock: Clock,
    pub hooks: Hooks,
    /// Asked by the part that publishes it, since an erasure may empty the reason until then.
    attribution: Option<Arc<ReadAttribution>>,
    /// The ids that have been given more versions than a head should hold. After a crash they are forgotten, and
    /// the next write of each archives them.
    long_histories: Arc<Mutex<RoaringTreemap>>,
}

impl Stage {
    /// The same stage, to be published with this attribution.
    #[must_use]
    pub fn attributed(
        &self,
        read: impl Fn(&dyn Snapshot) -> Result<Attribution> + Send + Sync + 'static,
    ) -> Self {
        Self { attribution: Some(Arc::new(read)), ..self.clone() }
    }

    /// Begins one step's part of the commit.
    pub fn begin<'a>(&self, snapshot: &'a dyn Snapshot) -> Result<Commit<'a>> {
        Commit::begin(snapshot, &self.clock, Some(self.id), [], [])
    }

    /// Writes a step's part. The last also publishes the stage, and gives its time.
    pub fn write(
        &self,
        transaction: &mut Transaction<'_>,
        mut part: Commit<'_>,
        is_last: bool,
    ) -> Result<Option<TxTime>> {
        self.long_histories.lock().extend(part.long_histories().map(|slot| slot.0));
        if let Some(read) = self.attribution.as_ref().filter(|_| is_last) {
            part.attribute(&read(transaction.base())?);
        }
        match is_last {
            true => part.publish(transaction, &self.hooks).map(Some),
            false => part.finish(transaction, &self.hooks).map(|_| None),
        }
    }
}

impl Staging {
    /// Runs `work` with the tenant's one stage. `None`, with nothing done, if another owner has it.
    ///
    /// `resumed` is the stage that the owner had before a crash. It gets that one again if it can still be published.
    /// What `work` leaves unpublished is undone, unless the stage outlasts leases and the job may run again.
    pub fn run<T>(
        &self,
        walker: Walker<'_>,
        owner: StageOwner,
        resumed: Option<StageId>,
        work: impl FnOnce(&Stage) -> Result<T>,
    ) -> Result<Option<T>> {
        let is_lasting = owner.call.is_none() && owner.generation.is_none();
        let mut own = None;
        if let Some((stage, holder, is_outdated)) = self.clear_abandoned(walker)? {
            if !is_lasting || holder.job != owner.job {
                return Ok(None);
            }
            own = Some(stage).filter(|_| !is_outdated && resumed == Some(stage));
            if own.is_none() {
                self.undo(walker, stage)?;
            }
        }
        let open = || self.store.write(walker.space, move |transaction| open(transaction, &owner)).wait();
        let Some(id) = own.map_or_else(open, |stage| Ok(Some(stage)))? else { return Ok(None) };

        let (clock, hooks) = (self.clock.clone(), self.hooks.clone());
        let stage = Stage { id, clock, hooks, attribution: None, long_histories: Arc::default() };
        let outcome = work(&stage);
        let tidied = match &outcome {
            Ok(_) => self.undo(walker, id).and_then(|()| settle(walker, &stage)),
            // After a refusal, the room should be free again by the time that the job has failed.
            Err(error) if is_lasting && !error.is_against_a_rule() => Ok(()),
            Err(_) => self.undo(walker, id),
        };
        if let Err(error) = tidied {
            tracing::debug!(%error, "what a staged commit left is tidied later");
        }
        outcome.map(Some)
    }

    /// Undoes the open stage if its owner can never publish it.
    pub fn undo_abandoned(&self, walker: Walker<'_>) -> Result<()> {
        self.clear_abandoned(walker).map(drop)
    }

    /// Gives the stage that stays open, with its owner and whether it is outdated.
    fn clear_abandoned(&self, walker: Walker<'_>) -> Result<Option<(StageId, StageOwner, bool)>> {
        let snapshot = self.store.snapshot(walker.space)?;
        let state = State::peek(&*snapshot)?;
        let Some(stage) = state.open_stage.filter(|_| state.check_open().is_ok()) else { return Ok(None) };
        if let Some(owner) = StageOwner::read(&*snapshot)? {
            let is_alive = match owner.call {
                // Only one process can have a local store open.
                Some((process, _)) if self.store.is_local() && process != *THIS_PROCESS => false,
                Some((_, micros)) => micros.abs_diff(self.clock.now_micros()) < CALL_SILENCE_MICROS,
                None => (self.is_job_alive)(&*snapshot, walker.space, &owner)?,
            };
            if is_alive {
                return Ok(Some((stage, owner, state.account.is_stage_outdated)));
            }
        }
        drop(snapshot);
        self.undo(walker, stage).map(|()| None)
    }

    fn undo(&self, walker: Walker<'_>, stage: StageId) -> Result<()> {
        if State::peek(&*self.store.snapshot(walker.space)?)?.open_stage != Some(stage) {
            return Ok(());
        }
        let (clock, hooks) = (self.clock.clone(), self.hooks.clone());
        walker.write((), move |transaction, (), budget| undo_step(transaction, &clock, &hooks, stage, budget))
    }
}

fn open(transaction: &mut Transaction<'_>, owner: &StageOwner) -> Result<Option<StageId>> {
    let mut state = State::read(transaction)?;
    if state.open_stage.is_some() {
        return Ok(None);
    }
    (state.open_stage, state.account.is_stage_outdated) = (Some(StageId(state.take_serial())), false);
    state.write(transaction);
    owner.write(transaction).map(|()| state.open_stage)
}

pub fn is_owned_by_job(snapshot: &dyn Snapshot) -> Result<bool> {
    let is_open = State::read(snapshot)?.open_stage.is_some();
    Ok(is_open && StageOwner::read(snapshot)?.is_some_and(|owner| owner.call.is_none()))
}

/// Makes sure that the open stage, if there is one, is never published. Its owner starts again.
pub fn outdate(state: &mut State) {
    state.account.is_stage_outdated = state.open_stage.is_some();
}

/// Takes back a chunk, or some of it. True once the stage is closed.
fn undo_step(
    transaction: &mut Transaction<'_>,
    clock: &Clock,
    hooks: &Hooks,
    stage: StageId,
    budget: &mut Budget,
) -> Result<bool> {
    let base = transaction.base();
    let mut state = State::read(base)?;
    if state.open_stage != Some(stage) {
        return Ok(true);
    }
    // Newest first, so that relationships go before their ends.
    let Some((key, chunk)) =
        base.scan(Scan::prefix(stage.chunks()).reversed().limit(1)).next().transpose()?
    else {
        let is_closed = suspects::forget_some(transaction, budget)?;
        outdate(&mut state);
        state.open_stage.take_if(|_| is_closed);
        state.write(transaction);
        return Ok(is_closed);
    };
    let (mut commit, mut is_all) = (Commit::begin(base, clock, Some(stage), [], [])?, true);
    for handle in commit.load_slots(&log::chunk_slots(&chunk)?)? {
        is_all &= commit.unstage_some(handle, budget)?;
    }
    if is_all {
        log::remove_chunk(transaction, &key, &chunk)?;
    }
    commit.finish(transaction, hooks)?;
    // Its owner may be slow and not gone, and must not publish what is left.
    account::change(transaction, |state| {
        outdate(state);
        Ok(false)
    })
}

/// Archives the long histories, which could not be done before their versions had a time.
fn settle(walker: Walker<'_>, stage: &Stage) -> Result<()> {
    let slots = std::mem::take(&mut *stage.long_histories.lock());
    if slots.is_empty() {
        return Ok(());
    }
    let settled = walker.write(Place::default(), move |transaction, place, budget| {
        let (reader, mut later) = (Reader::new(transaction.base()), slots.iter());
        State::read(reader.snapshot)?;
        later.advance_to(place.slot.0);
        walker::ids(walker::heads(&reader, later.map(Slot)), place, budget, |head, _, budget| {
            Ok((!shorten_tail(transaction, &reader, &head, budget)?).then_some(0))
        })
    });
    settled.map(drop)
}

/// Archives some of the oldest versions of a long tail. True once it is as short as a write would leave it.
fn shorten_tail(
    transaction: &mut Transaction<'_>,
    reader: &Reader<'_>,
    head: &Head<'_>,
    budget: &mut Budget,
) -> Result<bool> {
    let (mut published, mut rest) = (Vec::new(), Decoder(head.tail()));
    for number in (head.archive.count..head.count).rev() {
        let offset = head.tail().len() - rest.0.len();
        let version = Version::decode(&mut rest, number, |stage| reader.published_at(stage))?;
        published.extend(version.is_published().then_some((version, offset)));
    }
    let chunks = published.len().saturating_sub(1) / CHUNK_VERSIONS;
    let room = budget.versions_left().max(walker::share_of_history(published.len()));
    let taken_chunks = chunks.min(room.div_ceil(CHUNK_VERSIONS));
    let leaving = &published[published.len() - taken_chunks * CHUNK_VERSIONS..];
    if let Some((newest, offset)) = leaving.first() {
        archive::append(
            transaction,
            reader,
            head.slot,
            &Vec::from_iter(leaving.iter().rev().map(|(version, _)| *version)),
        )?;
        let (archive, mut value) = (Archived { count: newest.number + 1, last_tx: newest.tx }, Vec::new());
        Head::encode(
            &mut value,
            head.id(),
            head.ends(),
            head.count,
            archive,
            &head.tail()[..*offset],
            head.last_body(),
        );
        transaction.put(&keys::head(head.slot.kind(), head.slot), &value);
        budget.spend_versions(leaving.len(), value.len());
    }
    Ok(taken_chunks == chunks)
}

/// For a salvage, which gives the open stage up, and itself leaves its versions out.
pub fn discard_entries(mending: &Mending<'_>, state: &mut State) -> Result<Option<StageId>> {
    let open_stage = state.open_stage.take();
    if let Some(stage) = open_stage {
        mending.each(stage.chunks(), log::remove_chunk)?;
    }
    mending.retain(OWNER_KEY, |_, _| Ok(false)).map(|()| open_stage)
}
