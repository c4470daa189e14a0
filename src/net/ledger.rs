//! Counts the bytes that the server holds while it waits for clients, and takes them back.
//!
//! There is one [`Ledger`] for unread replies and one for unfinished requests. Each [`Hold`] counts against its
//! [`Holder`]'s share. A call that can be refused harmlessly is refused at that share, unless its client is busy
//! reading. One that cannot, such as the reply to a write, goes past it. At the server's total, whoever holds the
//! most is cut off.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::task::{Context, Poll};
use std::time::Duration;

use foldhash::HashMap;
use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use telha_contracts::Reason;
use telha_contracts::token::Tenant;
use tokio::time::Instant;

use crate::auth::Caller;
use crate::error::{Error, Result};

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Holder {
    /// All who show no token have one share between them.
    Nobody,
    Tenant(Tenant),
    Service(String),
}

impl Holder {
    pub fn of(caller: Option<&Caller>) -> Self {
        match caller.map(|caller| (caller.tenant(), caller)) {
            Some((Some(tenant), _)) => Self::Tenant(tenant.clone()),
            Some((None, caller)) => {
                caller.service().map_or(Self::Nobody, |service| Self::Service(service.worker_id().into()))
            }
            None => Self::Nobody,
        }
    }
}

/// What a ledger needs of the connection that holds some bytes.
pub trait Connection: Send + Sync {
    fn id(&self) -> u64;

    fn close(&self, why: &str);
}

pub struct Ledger {
    what: &'static str,
    share_bytes: usize,
    most_bytes: usize,
    book: Mutex<Book>,
}

#[derive(Default)]
struct Book {
    entries: HashMap<u64, Entry>,
    next_id: u64,
    bytes_by_holder: HashMap<Holder, usize>,
    total_bytes: usize,
    /// Released or refused, since this was last taken.
    freed_bytes: usize,
}

struct Entry {
    holder: Holder,
    peer: Arc<dyn Connection>,
    fate: Arc<Fate>,
    bytes: usize,
    opened_at: Instant,
    moved_at: Instant,
    expires_at: Option<Instant>,
    cut_at: Option<Instant>,
}

/// Bytes in a ledger, until this is dropped.
pub struct Hold {
    ledger: Arc<Ledger>,
    id: u64,
    pub fate: Arc<Fate>,
}

/// What has become of a hold.
#[derive(Default)]
pub struct Fate {
    has_moved: AtomicBool,
    is_cut: AtomicBool,
    is_released: AtomicBool,
    call: AtomicWaker,
}

pub struct Cut;

impl Ledger {
    pub fn new(what: &'static str, share_bytes: usize, most_bytes: usize) -> Arc<Self> {
        Arc::new(Self { what, share_bytes, most_bytes, book: Mutex::default() })
    }

    /// A holder who holds nothing always has room.
    pub fn check_room(&self, holder: &Holder, more_bytes: usize) -> Result<()> {
        let mut book = self.book.lock();
        if book.bytes_by_holder.get(holder).is_none_or(|held| held + more_bytes <= self.share_bytes) {
            return Ok(());
        }
        book.freed_bytes += more_bytes;
        Err(self.full())
    }

    /// Like [`check_room`](Self::check_room), but a holder whose client is reading may go past its share. Many
    /// replies can be ready at once with no fault of the client's. A quarter of the total stays for the others.
    pub fn check_room_for_burst(&self, holder: &Holder, more_bytes: usize, stall: Duration) -> Result<()> {
        let Err(refusal) = self.check_room(holder, more_bytes) else { return Ok(()) };
        let (book, now) = (self.book.lock(), Instant::now());
        let is_stalled =
            |entry: &Entry| entry.holder == *holder && entry.bytes > 0 && now - entry.moved_at > stall;
        let is_full = book.total_bytes + more_bytes > self.most_bytes / 4 * 3;
        if is_full || book.entries.values().any(is_stalled) { Err(refusal) } else { Ok(()) }
    }

    pub fn take_freed_bytes(&self) -> usize {
        std::mem::take(&mut self.book.lock().freed_bytes)
    }

    #[cold]
    pub fn full(&self) -> Error {
        let (what, share) = (self.what, self.share_bytes);
        let message = format!("the server holds too many of your {what}; the limit is {share} bytes");
        Error::new(Reason::Overloaded, message)
            .guidance("Nothing was changed. Retry later, with fewer large calls at once.")
    }

    pub fn open(
        self: &Arc<Self>,
        holder: Holder,
        peer: Arc<dyn Connection>,
        expires_at: Option<Instant>,
    ) -> Hold {
        let (mut book, fate, now) = (self.book.lock(), Arc::<Fate>::default(), Instant::now());
        let id = book.next_id;
        book.next_id += 1;
        let entry = Entry {
            holder,
            peer,
            fate: fate.clone(),
            bytes: 0,
            opened_at: now,
            moved_at: now,
            expires_at,
            cut_at: None,
        };
        book.entries.insert(id, entry);
        Hold { ledger: self.clone(), id, fate }
    }

    /// Cuts off what is past its deadline, or has not moved for `stall`. `lag` is the server's own delay.
    pub fn cut_overdue(&self, now: Instant, lag: Duration, stall: Duration) {
        let mut book = self.book.lock();
        // Replies that were asked for together share a slow connection, and may wait for each other.
        let mut oldest_moving = HashMap::<u64, Instant>::default();
        for entry in book.entries.values().filter(|entry| entry.fate.has_moved.swap(false, Relaxed)) {
            let oldest = oldest_moving.entry(entry.peer.id()).or_insert(entry.opened_at);
            *oldest = entry.opened_at.min(*oldest);
        }
        // Time for a client that is reading to take a reset, or to send its own at the deadline.
        let (grace, mut overdue) = (stall / 20, Vec::new());
        for (id, entry) in &mut book.entries {
            entry.moved_at = now.min(entry.moved_at + lag);
            if oldest_moving.get(&entry.peer.id()).is_some_and(|oldest| *oldest <= entry.opened_at + stall) {
                entry.moved_at = now;
            }
            if let Some(cut_at) = entry.cut_at {
                // Its last frame is stuck in a socket that takes nothing.
                if now - cut_at > grace + lag {
                    entry.peer.close("it does not let go of a reply");
                }
            } else if now - entry.moved_at > stall
                || entry.expires_at.is_some_and(|expiry| now > expiry + grace)
            {
                overdue.push(*id);
            }
        }
        overdue.into_iter().for_each(|id| book.cut(id, now));
    }
}

impl Book {
    fn resize(&mut self, id: u64, bytes: usize) {
        let Some(entry) = self.entries.get_mut(&id).filter(|entry| entry.cut_at.is_none()) else { return };
        let before = std::mem::replace(&mut entry.bytes, bytes);
        self.freed_bytes += before.saturating_sub(bytes);
        self.total_bytes = self.total_bytes - before + bytes;
        match self.bytes_by_holder.remove_entry(&entry.holder).unwrap_or_else(|| (entry.holder.clone(), 0)) {
            (_, held) if held + bytes == before => {}
            (holder, held) => drop(self.bytes_by_holder.insert(holder, held - before + bytes)),
        }
    }

    fn cut(&mut self, id: u64, now: Instant) {
        self.resize(id, 0);
        let Some(entry) = self.entries.get_mut(&id) else { return };
        entry.cut_at = Some(now);
        entry.fate.is_cut.store(true, SeqCst);
        // A call that is waiting ends by itself. Otherwise its bytes are where only closing frees them.
        match entry.fate.call.take() {
            Some(call) => call.wake(),
            None => entry.peer.close("it leaves a reply unread"),
        }
    }

    /// The hold that has been still for longest, of the holder who holds the most. `newest` comes last.
    fn stalest_of_greediest(&self, newest: u64) -> Option<u64> {
        let (greediest, _) = self.bytes_by_holder.iter().max_by_key(|(_, bytes)| **bytes)?;
        let theirs = self.entries.iter().filter(|(_, entry)| entry.bytes > 0 && entry.holder == *greediest);
        let stalest = theirs
            .min_by_key(|(id, entry)| (**id == newest, entry.fate.has_moved.load(Relaxed), entry.moved_at));
        stalest.map(|(id, _)| *id)
    }
}

impl Hold {
    pub fn resize(&self, bytes: usize) {
        let (mut book, now) = (self.ledger.book.lock(), Instant::now());
        book.resize(self.id, bytes);
        book.entries.entry(self.id).and_modify(|entry| entry.moved_at = now);
        while book.total_bytes > self.ledger.most_bytes
            && let Some(stalest) = book.stalest_of_greediest(self.id)
        {
            book.cut(stalest, now);
        }
    }

    pub fn note_progress(&self) {
        self.fate.has_moved.store(true, Relaxed);
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let mut book = self.ledger.book.lock();
        book.resize(self.id, 0);
        book.entries.remove(&self.id);
        drop(book);
        self.fate.is_released.store(true, SeqCst);
        self.fate.call.wake();
    }
}

impl Fate {
    /// Ready once the hold is dropped or cut off.
    pub fn poll(&self, context: &Context<'_>) -> Poll<Result<(), Cut>> {
        self.call.register(context.waker());
        if self.is_released.load(SeqCst) {
            Poll::Ready(Ok(()))
        } else if self.is_cut.load(SeqCst) {
            Poll::Ready(Err(Cut))
        } else {
            Poll::Pending
        }
    }
}
