//! The tenants that were damaged, or ahead of the clock, when this server last read their state.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use parking_lot::Mutex;
use telha_contracts::Reason;

use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::graph::State;
use crate::store::{Space, Store, StoreError};

pub struct Problems {
    store: Arc<dyn Store>,
    clock: Clock,
    /// The state of each tenant that was ahead, or why it could not be read.
    listed: Mutex<BTreeMap<Space, Result<State>>>,
    /// No tenant that was read and not listed had committed later.
    pub latest_unlisted_micros: AtomicI64,
}

impl Problems {
    pub(super) fn new(store: Arc<dyn Store>, clock: Clock) -> Self {
        Self { store, clock, listed: Mutex::default(), latest_unlisted_micros: i64::MAX.into() }
    }

    /// Reads a tenant's state, and notes what that shows. `None` if it is damaged or being restored. Blocks on a remote store.
    pub fn look_at(&self, space: Space) -> Result<Option<State>> {
        match self.store.snapshot(space).map_err(Error::from).and_then(|snapshot| State::peek(&*snapshot)) {
            Ok(state) => {
                self.note(space, &state);
                Ok(Some(state))
            }
            Err(error) if error.reason() == Reason::DataDamaged => {
                self.listed.lock().insert(space, Err(error));
                Ok(None)
            }
            Err(error) if error.reason() == Reason::StateConflict => {
                self.listed.lock().remove(&space);
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    pub fn note(&self, space: Space, state: &State) {
        if state.is_ahead_of(self.clock.now_micros()) || state.is_being_repaired() {
            self.listed.lock().insert(space, Ok(state.clone()));
        } else {
            self.latest_unlisted_micros.fetch_max(state.last_tx.0, Relaxed);
            self.listed.lock().remove(&space);
        }
    }

    /// The tenants that are ahead as last read, the furthest first.
    pub fn ahead(&self, now_micros: i64) -> Vec<(Space, State)> {
        let listed = self.listed.lock();
        let mut ahead: Vec<_> = (listed.iter())
            .filter_map(|(space, state)| Some((*space, state.clone().ok()?)))
            .filter(|(_, state)| state.is_ahead_of(now_micros) || state.is_being_repaired())
            .collect();
        ahead.sort_by_key(|(_, state)| std::cmp::Reverse((state.is_being_repaired(), state.last_tx)));
        ahead
    }

    pub fn damaged(&self) -> BTreeMap<Space, Error> {
        let met = self.store.damaged_spaces().into_iter();
        let mut damaged: BTreeMap<_, _> =
            met.map(|(space, cause)| (space, StoreError::Damaged(cause).into())).collect();
        let listed = self.listed.lock();
        damaged
            .extend(listed.iter().filter_map(|(space, state)| Some((*space, state.as_ref().err()?.clone()))));
        damaged
    }
}
