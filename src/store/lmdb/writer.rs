//! The path of a write, from its lane to the disk.
//!
//! 1. A lane's thread runs some of a space's writes, and puts their changes in the *backlog* as a *group*.
//! 2. The log's thread appends groups of all spaces as one frame, and flushes it.
//! 3. It then shows the changes to readers, and answers the writes.
//!
//! A lane does not wait for the flush: its next writes run over the changes that are still in the backlog. So
//! a group depends on the earlier ones of its space. It is not answered until they are durable, even if it
//! changed nothing, and if one of them cannot be logged it fails too. The answers themselves have no order.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::durable::Durable;
use super::log::{AppendError, Log};
use super::pacer::Pacer;
use crate::store::fair_queue::FairQueue;
use crate::store::lanes::Lane;
use crate::store::layer::Layered;
use crate::store::run::Runs;
use crate::store::{Space, StoreError, StoreResult, Write, finish};

/// A turn takes no more writes after this, so that its first ones can be flushed while the rest run.
const TURN_TIME: Duration = Duration::from_millis(1);
/// A group up to this weight always goes into the next frame.
const SMALL_GROUP_BYTES: usize = 64 << 10;
/// How much a frame takes of the large group whose turn it is. So a small one never waits for much.
const PIECE_BYTES: usize = 2 << 20;
/// Other large groups go along whole, while they fit in this.
const SPARE_FRAME_BYTES: usize = PIECE_BYTES / 2;

pub struct Writer {
    pub durable: Durable,
    pub pacer: Pacer,
    /// Whoever holds it may lock the backlog, and not the other way round.
    pub log: Mutex<Log>,
    backlog: Mutex<Backlog>,
    log_thread_called: Condvar,
}

/// Writes of one space that have run, and commit together.
#[derive(Default)]
struct Group {
    /// Each with whether it failed by itself.
    writes: Vec<(Box<dyn Write>, StoreResult<()>)>,
    runs: Runs,
    /// As the pacer was charged. It is 0 only if nothing was changed.
    weight_bytes: usize,
    /// How much of the encoded runs earlier frames hold.
    logged_bytes: usize,
}

/// Groups with their outcomes.
type Answers = Vec<(Group, StoreResult<()>)>;

/// What one frame holds of a group.
struct Piece {
    space: Space,
    runs: Runs,
    range: Range<usize>,
}

/// The groups that are not yet durable. A space has two at most, since new writes join the waiting one.
#[derive(Default)]
struct Backlog {
    /// In the frame that is being written. Between frames, only the one group that has pieces left.
    flushing: HashMap<Space, Group>,
    waiting: FairQueue<Group>,
    /// The spaces whose lanes are running, each with whether the changes beneath that turn have failed.
    foundations: HashMap<Space, StoreResult<()>>,
    flusher: Option<Flusher>,
    is_closed: bool,
}

/// Who sees to it that the backlog is flushed.
#[derive(PartialEq)]
enum Flusher {
    LogThread,
    Lane,
}

impl Writer {
    pub fn new(durable: Durable, pacer: Pacer, log: Log) -> Self {
        Self { durable, pacer, log: log.into(), backlog: Mutex::default(), log_thread_called: Condvar::new() }
    }

    /// One turn of a lane.
    pub fn serve(&self, mut lane: Lane<'_>) {
        let space = lane.space();
        let backlog_bytes = self.backlog.lock().groups_of(space).map(|group| group.weight_bytes).sum();
        match self.durable.health().and_then(|()| self.pacer.admit(&mut lane, backlog_bytes)) {
            Ok(true) => {}
            Ok(false) => return lane.make_heavy(),
            Err(error) => return refuse_next(&lane, error),
        }
        self.merge_runs(space);
        let unflushed = self.backlog.lock().begin_turn(space);
        let group = self.run_writes(&mut lane, &unflushed);
        self.pacer.charge(&lane, group.weight_bytes);
        let settled = self.backlog.lock().end_turn(space, group);
        let is_thread_free = lane.leave();
        self.answer(Vec::from_iter(settled));

        let mut backlog = self.backlog.lock();
        if backlog.flusher.is_some() || backlog.is_empty() {
            return;
        }
        if !is_thread_free {
            return self.pass_on_flushing(backlog);
        }
        // Waking the log's thread would only make a lone writer wait for one more hand-off.
        backlog.flusher = Some(Flusher::Lane);
        drop(backlog);
        self.flush_and_answer();
        // While the answer travels, and not at the start of that writer's next turn.
        self.durable.merge_fresh(space);
    }

    /// The log's thread. It ends once it is [stopped](Self::stop) and the backlog is empty.
    pub fn run_log_thread(&self) {
        let mut backlog = self.backlog.lock();
        loop {
            if backlog.flusher == Some(Flusher::LogThread) {
                MutexGuard::unlocked(&mut backlog, || self.flush_and_answer());
            } else if backlog.is_closed {
                return;
            } else {
                self.log_thread_called.wait(&mut backlog);
            }
        }
    }

    /// The lanes must have stopped.
    pub fn stop(&self) {
        self.backlog.lock().is_closed = true;
        self.log_thread_called.notify_one();
    }

    /// Freezes all that is logged for a checkpoint, and gives its last frame. `None` if there is nothing.
    pub fn freeze(&self, log: &mut Log) -> Option<u64> {
        // The checkpoint would let a group's first pieces be overwritten, without having applied them.
        while !self.backlog.lock().flushing.is_empty() {
            self.answer(self.flush(log));
        }
        self.pacer.begin_checkpoint().then(|| {
            self.durable.freeze();
            log.switch();
            log.last_sequence()
        })
    }

    /// Each space pays for merging its own runs, in its own turn, so the log never waits for a merge.
    fn merge_runs(&self, space: Space) {
        self.durable.merge_fresh(space);
        let waiting = self.backlog.lock().waiting.get_mut(space).map(|group| group.runs.clone());
        if let Some(merged) = waiting.and_then(|runs| runs.merge_newest())
            && let Some(group) = self.backlog.lock().waiting.get_mut(space)
        {
            group.runs.install(&merged);
        }
    }

    fn run_writes(&self, lane: &mut Lane<'_>, unflushed: &Runs) -> Group {
        let mut group = Group::default();
        // Some of `unflushed` may be in this view by now. Laying the same changes over it again does no harm.
        let mut view = match self.durable.view(lane.space()) {
            Ok(durable) => Layered { runs: None, base: durable.under(unflushed) },
            Err(error) => {
                refuse_next(lane, error);
                return group;
            }
        };
        let deadline = Instant::now() + TURN_TIME;
        while let Some(mut write) = lane.pop() {
            let outcome = lane.attempt(&mut view, &mut *write).map(|bytes| group.weight_bytes += bytes);
            group.writes.push((write, outcome));
            if Instant::now() >= deadline {
                break;
            }
        }
        Group { runs: view.runs.map(Arc::unwrap_or_clone).unwrap_or_default(), ..group }
    }

    fn pass_on_flushing(&self, mut backlog: MutexGuard<'_, Backlog>) {
        backlog.flusher = (!backlog.is_empty()).then_some(Flusher::LogThread);
        if backlog.flusher.is_some() {
            drop(backlog);
            self.log_thread_called.notify_one();
        }
    }

    fn flush_and_answer(&self) {
        let answers = self.flush(&mut self.log.lock());
        // First, so that a caller who writes again at once finds the log free.
        self.pass_on_flushing(self.backlog.lock());
        self.answer(answers);
    }

    /// Writes one frame, and shows readers the groups that it completes.
    fn flush(&self, log: &mut Log) -> Answers {
        let pieces = self.backlog.lock().next_frame();
        if pieces.is_empty() {
            return Answers::new();
        }
        if let Err(error) = self.durable.health() {
            return self.backlog.lock().fail_frame(&error, &error);
        }
        pieces.iter().for_each(|piece| log.add(piece.space, &piece.runs, piece.range.clone()));
        match log.append() {
            Ok(()) => {}
            Err(AppendError::NotWritten(error)) => return self.backlog.lock().fail_frame(&error, &error),
            Err(AppendError::Broken(cause)) => {
                let refusal = self.durable.fail(&cause.into());
                return self.backlog.lock().fail_frame(&StoreError::OutcomeUnknown, &refusal);
            }
        }
        // Before they leave the backlog, so that a lane finds them in one place or the other.
        let last_pieces = pieces.iter().filter(|piece| piece.range.end == piece.runs.encoded_bytes());
        self.durable.publish(last_pieces.map(|piece| (piece.space, &piece.runs)));
        let answers = self.backlog.lock().complete_frame();
        self.pacer.note_frame(answers.iter().map(|(group, _)| group.weight_bytes).sum());
        answers
    }

    fn answer(&self, mut answers: Answers) {
        // Freeing a large write takes a while.
        answers.sort_unstable_by_key(|(group, _)| group.weight_bytes);
        for (group, outcome) in answers {
            if outcome.is_err() {
                self.pacer.refund(group.weight_bytes);
            }
            for (write, own_outcome) in group.writes {
                finish(write, own_outcome.and(outcome.clone()));
            }
        }
    }
}

fn refuse_next(lane: &Lane<'_>, error: StoreError) {
    if let Some(write) = lane.pop() {
        finish(write, Err(error));
    }
}

impl Group {
    fn next_piece(&self) -> Range<usize> {
        self.logged_bytes..self.runs.encoded_bytes().min(self.logged_bytes + PIECE_BYTES)
    }
}

impl Backlog {
    fn is_empty(&self) -> bool {
        self.flushing.is_empty() && self.waiting.is_empty()
    }

    /// Oldest first.
    fn groups_of(&mut self, space: Space) -> impl Iterator<Item = &Group> {
        self.flushing.get(&space).into_iter().chain(self.waiting.get_mut(space).map(|group| &*group))
    }

    /// Gives the space's changes that are not yet durable, oldest first.
    fn begin_turn(&mut self, space: Space) -> Runs {
        self.foundations.insert(space, Ok(()));
        let mut unflushed = Runs::default();
        self.groups_of(space).for_each(|group| unflushed.append(&group.runs));
        unflushed
    }

    /// Gives the group back if it has nothing to wait for.
    fn end_turn(&mut self, space: Space, group: Group) -> Option<(Group, StoreResult<()>)> {
        if let Some(Err(error)) = self.foundations.remove(&space) {
            return Some((group, Err(error)));
        }
        let latest = match group.weight_bytes {
            0 => self.waiting.get_mut(space).or_else(|| self.flushing.get_mut(&space)),
            _ => Some(self.waiting.join(space)),
        };
        let Some(latest) = latest else { return Some((group, Ok(()))) };
        latest.runs.append(&group.runs);
        latest.writes.extend(group.writes);
        latest.weight_bytes += group.weight_bytes;
        None
    }

    /// Chooses a piece of one large group, every small group, and what else fits.
    fn next_frame(&mut self) -> Vec<Piece> {
        if self.flushing.is_empty() {
            self.flushing.extend(self.waiting.take(|_, group| group.weight_bytes > SMALL_GROUP_BYTES));
        }
        let (large, mut room_bytes) = (self.flushing.keys().next().copied(), SPARE_FRAME_BYTES);
        while let Some((space, group)) = self.waiting.take(|space, group| {
            Some(space) != large && group.weight_bytes <= room_bytes.max(SMALL_GROUP_BYTES)
        }) {
            room_bytes = room_bytes.saturating_sub(group.weight_bytes);
            self.flushing.insert(space, group);
        }
        let piece = |(space, group): (&Space, &Group)| Piece {
            space: *space,
            runs: group.runs.clone(),
            range: group.next_piece(),
        };
        self.flushing.iter().map(piece).collect()
    }

    fn complete_frame(&mut self) -> Answers {
        let complete = self.flushing.extract_if(|_, group| {
            group.logged_bytes = group.next_piece().end;
            group.next_piece().is_empty()
        });
        complete.map(|(_, group)| (group, Ok(()))).collect()
    }

    /// Fails the frame's groups with `error`, and with `refusal` all that was or is being built on them.
    fn fail_frame(&mut self, error: &StoreError, refusal: &StoreError) -> Answers {
        let mut answers = Answers::new();
        while let Some((_, stacked)) = self.waiting.take(|space, _| self.flushing.contains_key(&space)) {
            answers.push((stacked, Err(refusal.clone())));
        }
        for (space, group) in self.flushing.drain() {
            self.foundations.entry(space).and_modify(|foundation| *foundation = Err(refusal.clone()));
            answers.push((group, Err(error.clone())));
        }
        answers
    }
}
