//! What every step of a read shares: the snapshot, and the count of work done.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::LazyLock;
use std::thread;
use std::time::Instant;

use telha_contracts::Reason;
use tokio::sync::Semaphore;

use super::criteria::Criteria;
use super::editions::Editions;
use super::held::{Continuation, HeldCursors};
use crate::clock::Clock;
use crate::cores;
use crate::error::{Error, Result, Signal};
use crate::graph::{Body, Reader, Slot, State};
use crate::interrupt::Interrupt;
use crate::settings::QuerySettings;
use crate::store::{Snapshot, Space, Store};
use crate::time::{SourceTime, Span, TxTime};

/// Rows between two looks at the interrupt and the scan budget, at most.
pub const BATCH_ROWS: usize = 256;
/// About half a millisecond of work, in rows.
const INLINE_ROWS: u64 = 2_000;
/// Reading this many bytes costs about as much as a row.
const BYTES_PER_ROW: usize = 1_024;

type Existences = BTreeMap<(Slot, TxTime, SourceTime), Rc<[Span]>>;

/// Shared by all reads, so that a flood of them starts no more threads than one does.
static SPARE_CORES: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(cores::count() - 1));

pub struct Context<'s> {
    pub space: Space,
    pub reader: Reader<'s>,
    pub settings: &'s QuerySettings,
    pub interrupt: &'s Interrupt,
    pub now_micros: i64,
    /// When the records with long histories that have been met as ends are visible.
    pub(super) long_existences: RefCell<Existences>,
    pub(super) editions: RefCell<Editions>,
    held: Option<&'s HeldCursors>,
    started: Instant,
    scanned: Cell<u64>,
    /// The work that may still be done; `None` for no bound.
    allowance: Cell<Option<u64>>,
    /// Where other threads get their snapshots, if the read may use any.
    store: Option<&'s dyn Store>,
}

impl<'s> Context<'s> {
    pub fn new(
        space: Space,
        snapshot: &'s dyn Snapshot,
        settings: &'s QuerySettings,
        interrupt: &'s Interrupt,
        clock: &Clock,
    ) -> Self {
        let (reader, started, now_micros) = (Reader::new(snapshot), Instant::now(), clock.now_micros());
        Self {
            space,
            reader,
            settings,
            interrupt,
            now_micros,
            long_existences: RefCell::default(),
            editions: RefCell::default(),
            held: None,
            started,
            scanned: Cell::new(0),
            allowance: Cell::new(None),
            store: None,
        }
    }

    /// For a read on a connection's thread: it gives up with [`Signal::NeedsPool`] unless it turns out to be small.
    #[must_use]
    pub fn inline(self) -> Self {
        self.allowance.set(Some(INLINE_ROWS));
        self
    }

    /// Lets the read use spare cores. A remote store has too few connections for that.
    #[must_use]
    pub fn with_spare_cores(self, store: &'s dyn Store) -> Self {
        Self { store: store.is_local().then_some(store), ..self }
    }

    #[must_use]
    pub fn with_held_cursors(self, held: &'s HeldCursors) -> Self {
        Self { held: Some(held), ..self }
    }

    /// `None` for a first page: most answers are read no further, so nothing is saved for it.
    pub(super) fn continuation(&self, cursor: Option<&str>, state: &State) -> Option<Continuation<'_, 's>> {
        Some(Continuation::new(self.held?, &self.reader, self.space, cursor?, state))
    }

    /// False if a read of the store may be a round trip.
    pub fn is_local(&self) -> bool {
        self.is_inline() || self.store.is_some()
    }

    pub fn may_spread(&self) -> bool {
        self.store.is_some()
    }

    /// Runs `work` on up to `most_threads` at once, and tells each how many there are. The others have
    /// later snapshots, so `work` must read at a transaction time that this one has seen.
    pub fn spread<T: Send>(
        &self,
        most_threads: usize,
        work: impl Fn(&Context<'_>, usize) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let Self { space, settings, interrupt, now_micros, store, .. } = *self;
        let helpers: Vec<_> =
            (1..most_threads).map_while(|_| store.zip(SPARE_CORES.try_acquire().ok())).collect();
        let threads = helpers.len() + 1;
        let repair_count = State::peek(self.reader.snapshot)?.account.repair_count();
        let help = |store: &dyn Store| {
            let snapshot = store.snapshot(space)?;
            let state = State::read(&*snapshot)?;
            if state.account.repair_count() != repair_count {
                return Err(Error::new(
                    Reason::HistoryLost,
                    "the tenant's clock was repaired during the read",
                ));
            }
            let context = Context {
                now_micros,
                ..Context::new(space, &*snapshot, settings, interrupt, &Clock::default())
            };
            context.editions.borrow_mut().begin(&state);
            work(&context, threads).map(|result| (result, context.scanned()))
        };
        thread::scope(|scope| {
            let helping: Vec<_> = helpers.iter().map(|(store, _)| scope.spawn(|| help(*store))).collect();
            let mut results = vec![work(self, threads)];
            for helper in helping {
                let helped = helper.join().unwrap_or_else(|panic| Err(Error::panicked(&*panic)));
                results
                    .push(helped.and_then(|(result, scanned)| self.scan(scanned as usize).map(|()| result)));
            }
            results.into_iter().collect()
        })
    }

    /// Whether the read must not wait for anything.
    pub fn is_inline(&self) -> bool {
        self.allowance.get().is_some()
    }

    /// Counts rows examined, and fails if the read must stop.
    #[inline]
    pub fn scan(&self, rows: usize) -> Result<()> {
        self.scanned.set(self.scanned.get() + rows as u64);
        self.spend(rows as u64)
    }

    /// Counts work that is not a row of the scan.
    #[inline]
    pub fn spend(&self, rows: u64) -> Result<()> {
        if let Some(allowance) = self.allowance.get() {
            let left = allowance.checked_sub(rows).ok_or(Signal::NeedsPool)?;
            self.allowance.set(Some(left));
        }
        self.interrupt.check()
    }

    #[inline]
    pub fn spend_bytes(&self, bytes: usize) -> Result<()> {
        self.spend((bytes / BYTES_PER_ROW) as u64)
    }

    /// Counts going through a body several times, before that is done.
    #[inline]
    pub fn spend_passes(&self, body: Body<'_>, passes: impl FnOnce() -> usize) -> Result<()> {
        match self.allowance.get() {
            Some(_) => self.spend_bytes(body.json().0.len().saturating_mul(passes().saturating_sub(1))),
            None => Ok(()),
        }
    }

    /// Whether a body meets `criteria`.
    #[inline]
    pub fn accepts(&self, criteria: &Criteria, body: Body<'_>) -> Result<bool> {
        self.spend_passes(body, || criteria.filter.passes())?;
        criteria.accept(body, self.interrupt)
    }

    pub fn scanned(&self) -> u64 {
        self.scanned.get()
    }

    pub fn elapsed_micros(&self) -> u64 {
        self.started.elapsed().as_micros() as u64
    }
}
