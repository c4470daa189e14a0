//! The scheduler: decides which worker gets which jobs next. It touches neither the store nor the clock.
//!
//! A *line* is the ready jobs of one kind in one tenant's space. A *taker* is a worker's stream, or the server's own
//! runner, with a number of slots for leases. Lines are served round-robin by space: serving one sends all the lines
//! of its space to the back.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use tokio::sync::mpsc::UnboundedSender;

use super::job::{Due, Job, JobId};
use crate::store::Space;

type Kind = Arc<str>;

#[derive(Clone, Debug)]
pub enum KindFilter {
    Exactly(String),
    StartingWith(String),
}

impl KindFilter {
    fn text(&self) -> &str {
        let (Self::Exactly(text) | Self::StartingWith(text)) = self;
        text
    }

    fn accepts(&self, kind: &str) -> bool {
        match self {
            Self::Exactly(text) => kind == text,
            Self::StartingWith(text) => kind.starts_with(text),
        }
    }
}

/// What a taker wants.
#[derive(Clone, Debug)]
pub struct Demand {
    pub worker: Arc<str>,
    pub kinds: Vec<KindFilter>,
    /// Only this space's jobs.
    pub space: Option<Space>,
    /// The most leases held at once.
    pub slots: usize,
    /// The most of them in any one space.
    pub slots_per_space: usize,
}

/// Sorted so that the takers of all spaces, and those of one, are each a range.
pub(super) type TakerId = (Option<Space>, u64);

pub(super) struct Taker {
    pub demand: Demand,
    pub in_core: bool,
    pub sender: UnboundedSender<Job>,
    /// The space of each slot that is reserved or holds a lease.
    pub used: BTreeMap<Space, usize>,
    pub used_total: usize,
}

impl Taker {
    fn room_in(&self, space: Space) -> usize {
        let used_here = self.used.get(&space).copied().unwrap_or(0);
        (self.demand.slots - self.used_total).min(self.demand.slots_per_space - used_here)
    }

    fn accepts(&self, kind: &str) -> bool {
        self.demand.kinds.iter().any(|filter| filter.accepts(kind))
    }
}

/// A taker's slot, reserved for a lease that is being written.
pub(super) struct Slot {
    pub taker: TakerId,
    pub worker: Arc<str>,
    pub in_core: bool,
}

#[derive(Clone, Copy)]
enum Wait {
    /// Ready to be served. Lower tickets go first.
    InOrder(u64),
    Until(i64),
    /// A write that will lease from it is queued.
    Planned,
}

struct Line {
    /// No job lies before this in the index. Starting here skips what was just deleted.
    from_micros: i64,
    wait: Wait,
}

#[derive(Default)]
pub(super) struct Agenda {
    lines: BTreeMap<(Space, Kind), Line>,
    tickets: BTreeMap<Kind, BTreeMap<u64, Space>>,
    delayed: BTreeSet<(i64, Space, Kind)>,
    takers: BTreeMap<TakerId, Taker>,
    held: BTreeMap<(JobId, u64), TakerId>,
    counter: u64,
}

impl Agenda {
    pub fn add_taker(&mut self, taker: Taker) -> TakerId {
        self.counter += 1;
        let id = (taker.demand.space, self.counter);
        self.takers.insert(id, taker);
        id
    }

    pub fn remove_taker(&mut self, id: TakerId) {
        if self.takers.remove(&id).is_some_and(|taker| taker.used_total > 0) {
            self.held.retain(|_, holder| *holder != id);
        }
    }

    /// Ends every subscription.
    pub fn remove_takers(&mut self) {
        self.takers.clear();
        self.held.clear();
    }

    /// Learns that a line has a job at `due`.
    pub fn note(&mut self, space: Space, kind: Kind, due: Due, now_micros: i64) {
        let until = (!due.has_come(now_micros)).then_some(due.micros);
        self.note_from(space, kind, due.micros, until);
    }

    pub fn note_from(&mut self, space: Space, kind: Kind, from_micros: i64, until_micros: Option<i64>) {
        let key = (space, kind);
        let mut from_micros = from_micros;
        if let Some(line) = self.lines.get_mut(&key) {
            from_micros = from_micros.min(line.from_micros);
            line.from_micros = from_micros;
            if !matches!(line.wait, Wait::Until(time) if until_micros.is_none_or(|until| until < time)) {
                return;
            }
        }
        let wait = until_micros.map_or_else(|| self.last_ticket(), Wait::Until);
        self.set(key, Line { from_micros, wait });
    }

    /// Takes a planned line out, for the write that leases from it. Returns where to start.
    pub fn take_line(&mut self, space: Space, kind: &Kind) -> i64 {
        self.lines.remove(&(space, kind.clone())).map_or(i64::MIN, |line| line.from_micros)
    }

    /// Lets in the lines whose delay has passed, and returns their spaces.
    pub fn end_delays(&mut self, now_micros: i64) -> Vec<Space> {
        let mut spaces = Vec::new();
        while let Some((_, space, kind)) = self.delayed.first().filter(|first| first.0 <= now_micros).cloned()
        {
            let ticket = self.last_ticket();
            self.set_wait((space, kind), ticket);
            spaces.push(space);
        }
        spaces
    }

    pub fn next_delay_end_micros(&self) -> Option<i64> {
        self.delayed.first().map(|first| first.0)
    }

    /// Matches the least loaded taker with the line that has waited longest for it. Of the takers
    /// bound to a space, only those of `changed` can have become eligible.
    pub fn plan(&mut self, changed: Option<Space>) -> Option<(Space, Kind, Slot)> {
        if self.tickets.is_empty() {
            return None;
        }
        let mut best: Option<(usize, TakerId, Space, &Kind)> = None;
        for (id, taker) in self.takers_of(changed) {
            if taker.used_total < best.map_or(usize::MAX, |best| best.0).min(taker.demand.slots)
                && let Some((space, kind)) = self.first_line_for(taker)
            {
                best = Some((taker.used_total, *id, space, kind));
            }
        }
        let (taker, space, kind) = best.map(|(_, taker, space, kind)| (taker, space, kind.clone()))?;
        self.set_wait((space, kind.clone()), Wait::Planned);
        let others: Vec<Kind> = self.tickets_in(space).map(|(_, kind)| kind.clone()).collect();
        for other in others {
            let ticket = self.last_ticket();
            self.set_wait((space, other), ticket);
        }
        Some((space, kind, self.reserve(taker, space)?))
    }

    /// How many more of a line's jobs could be placed now.
    pub fn room_for(&self, space: Space, kind: &str) -> usize {
        let takers = self.takers_of(Some(space)).filter(|(_, taker)| taker.accepts(kind));
        takers.map(|(_, taker)| taker.room_in(space)).sum()
    }

    /// A further slot for a line that is being served. No other line wants it, or it would be taken.
    pub fn reserve_for(&mut self, space: Space, kind: &str) -> Option<Slot> {
        let takers =
            self.takers_of(Some(space)).filter(|(_, taker)| taker.room_in(space) > 0 && taker.accepts(kind));
        let (id, _) = takers.min_by_key(|(_, taker)| taker.used_total)?;
        self.reserve(*id, space)
    }

    pub fn free(&mut self, id: TakerId, space: Space) {
        let Some(taker) = self.takers.get_mut(&id) else { return };
        taker.used_total -= 1;
        match taker.used.get_mut(&space) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(taker.used.remove(&space)),
        }
    }

    /// Sends a leased job to the taker whose slot it fills. Gives it back if that taker has left.
    pub fn deliver(&mut self, id: TakerId, job: Job) -> Option<Job> {
        let Some(taker) = self.takers.get(&id) else { return Some(job) };
        self.held.insert((job.id, job.generation), id);
        taker.sender.send(job).err().map(|unsent| unsent.0)
    }

    /// Frees the slot of a lease that has ended.
    pub fn release(&mut self, job: JobId, generation: u64) {
        if let Some(taker) = self.held.remove(&(job, generation)) {
            self.free(taker, job.space);
        }
    }

    pub fn held_in(&self, space: Space) -> Vec<(JobId, u64)> {
        let from = (JobId { space, number: 0 }, 0);
        self.held.range(from..).map(|(lease, _)| *lease).take_while(|(job, _)| job.space == space).collect()
    }

    fn reserve(&mut self, id: TakerId, space: Space) -> Option<Slot> {
        let taker = self.takers.get_mut(&id)?;
        taker.used_total += 1;
        *taker.used.entry(space).or_default() += 1;
        Some(Slot { taker: id, worker: taker.demand.worker.clone(), in_core: taker.in_core })
    }

    fn takers_of(&self, space: Option<Space>) -> impl Iterator<Item = (&TakerId, &Taker)> {
        let range = |space| self.takers.range((space, 0)..=(space, u64::MAX));
        range(None).chain(space.into_iter().flat_map(move |space| range(Some(space))))
    }

    fn tickets_in(&self, space: Space) -> impl Iterator<Item = (u64, &Kind)> {
        let lines = self.lines.range((space, Kind::default())..).take_while(move |(key, _)| key.0 == space);
        lines.filter_map(|((_, kind), line)| match line.wait {
            Wait::InOrder(ticket) => Some((ticket, kind)),
            _ => None,
        })
    }

    fn first_line_for(&self, taker: &Taker) -> Option<(Space, &Kind)> {
        if let Some(space) = taker.demand.space {
            let tickets = self.tickets_in(space).filter(|(_, kind)| taker.accepts(kind));
            return tickets.min().filter(|_| taker.room_in(space) > 0).map(|(_, kind)| (space, kind));
        }
        let kinds = taker.demand.kinds.iter().flat_map(|filter| {
            let from = self.tickets.range::<str, _>((Bound::Included(filter.text()), Bound::Unbounded));
            from.take_while(|(kind, _)| filter.accepts(kind))
        });
        let firsts = kinds.filter_map(|(kind, tickets)| {
            let (ticket, space) = tickets.iter().find(|(_, space)| taker.room_in(**space) > 0)?;
            Some((*ticket, *space, kind))
        });
        firsts.min().map(|(_, space, kind)| (space, kind))
    }

    fn last_ticket(&mut self) -> Wait {
        self.counter += 1;
        Wait::InOrder(self.counter)
    }

    fn set_wait(&mut self, key: (Space, Kind), wait: Wait) {
        let from_micros = self.lines.get(&key).map_or(i64::MIN, |line| line.from_micros);
        self.set(key, Line { from_micros, wait });
    }

    fn set(&mut self, (space, kind): (Space, Kind), line: Line) {
        let wait = line.wait;
        match self.lines.insert((space, kind.clone()), line).map(|old| old.wait) {
            Some(Wait::InOrder(ticket)) => {
                let tickets = self.tickets.entry(kind.clone()).or_default();
                tickets.remove(&ticket);
                if tickets.is_empty() {
                    self.tickets.remove(&kind);
                }
            }
            Some(Wait::Until(time)) => drop(self.delayed.remove(&(time, space, kind.clone()))),
            Some(Wait::Planned) | None => {}
        }
        match wait {
            Wait::InOrder(ticket) => drop(self.tickets.entry(kind).or_default().insert(ticket, space)),
            Wait::Until(time) => drop(self.delayed.insert((time, space, kind))),
            Wait::Planned => {}
        }
    }
}
