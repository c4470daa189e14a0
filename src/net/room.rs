//! How many connections the server keeps, and for how long.
//!
//! One [`Room`] serves every listener. It keeps a quarter of the process's file descriptors back for the store,
//! and when it is full it closes the connection that will be missed least. A connection that has never shown a
//! good token is a *stranger*, and goes first.
//!
//! No connection has a timer. Calls only set flags on their [`Peer`], and one task reads those once a second.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use foldhash::HashMap;
use futures_util::future::join_all;
use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::task::{AbortHandle, yield_now};
use tokio::time::{Instant, sleep, timeout};

use super::Patience;
use super::ledger::{Connection, Holder, Ledger};
use crate::auth::Caller;
use crate::limits;

/// A new connection has this long to show a token before a newer one may take its place.
const GRACE: Duration = Duration::from_secs(1);
/// Load balancers keep the connections of their health checks for a minute.
const IDLE_FACTOR_AFTER_A_CALL: u32 = 8;
/// A reply that stalls is cut off by itself first, since that spares the other calls on its connection.
const SWEEPS_BEFORE_CLOSING: u32 = 5;
/// Once this much has been freed, it is given back to the system at the next quiet moment.
const WORTH_RETURNING_BYTES: usize = 16 << 20;

pub struct Room {
    pub patience: Patience,
    pub(super) replies: Arc<Ledger>,
    pub(super) requests: Arc<Ledger>,
    most_descriptors: usize,
    seats: Mutex<Seats>,
    strangers: AtomicUsize,
    /// Listeners take turns at it, so that a flood on one does not get every place that is freed.
    door: tokio::sync::Mutex<()>,
    vacated: Notify,
}

#[derive(Default)]
struct Seats {
    taken: HashMap<u64, Occupant>,
    next_id: u64,
    descriptors: usize,
}

struct Occupant {
    peer: Arc<Peer>,
    descriptors: usize,
    arrived_at: Instant,
    busy_at: Instant,
    has_ever_called: bool,
    /// When it last took a small reply, or had none waiting.
    read_at: Instant,
}

/// The other end of one connection.
pub struct Peer {
    pub room: Arc<Room>,
    id: u64,
    pub(super) calls: AtomicUsize,
    pub(super) has_called: AtomicBool,
    /// Of the small replies, which are not in the ledger.
    pub(super) unread_bytes: AtomicUsize,
    pub(super) has_read: AtomicBool,
    /// Whose token it first showed.
    holder: OnceLock<Holder>,
    task: OnceLock<(AbortHandle, Handle)>,
    is_closing: AtomicBool,
}

/// A connection's place in the room, until this is dropped.
pub struct Seat(pub Arc<Peer>);

impl Room {
    pub fn open(patience: Patience) -> Arc<Self> {
        let most_descriptors = (descriptor_limit() / 4 * 3).min(limits::CONNECTIONS);
        let room = Arc::new(Self {
            patience,
            replies: Ledger::new("unread replies", limits::UNREAD_BYTES_PER_TENANT, limits::UNREAD_BYTES),
            requests: Ledger::new(
                "unfinished requests",
                limits::UNFINISHED_BYTES_PER_TENANT,
                limits::UNFINISHED_BYTES,
            ),
            most_descriptors,
            seats: Mutex::default(),
            strangers: AtomicUsize::new(0),
            door: tokio::sync::Mutex::new(()),
            vacated: Notify::new(),
        });
        tokio::spawn(keep_sweeping(Arc::downgrade(&room), patience.sweep));
        room
    }

    /// Waits until there is room for a connection that may use this many descriptors, and makes it if it can.
    pub async fn admit(self: &Arc<Self>, descriptors: usize) -> Seat {
        let _turn = self.door.lock().await;
        loop {
            let vacated = self.vacated.notified();
            if let Some(seat) = self.try_admit(descriptors) {
                return seat;
            }
            let _ = timeout(GRACE / 20, vacated).await;
        }
    }

    fn try_admit(self: &Arc<Self>, descriptors: usize) -> Option<Seat> {
        let (mut seats, now) = (self.seats.lock(), Instant::now());
        if seats.descriptors + descriptors > self.most_descriptors
            || self.strangers.load(Relaxed) >= limits::STRANGERS
        {
            seats.least_missed(now).inspect(|peer| peer.close("the server has too many"));
            return None;
        }
        let peer = Arc::new(Peer {
            room: self.clone(),
            id: seats.next_id,
            calls: AtomicUsize::new(0),
            has_called: AtomicBool::new(false),
            unread_bytes: AtomicUsize::new(0),
            has_read: AtomicBool::new(false),
            holder: OnceLock::new(),
            task: OnceLock::new(),
            is_closing: AtomicBool::new(false),
        });
        let occupant = Occupant {
            peer: peer.clone(),
            descriptors,
            arrived_at: now,
            busy_at: now,
            has_ever_called: false,
            read_at: now,
        };
        seats.taken.insert(peer.id, occupant);
        seats.next_id += 1;
        seats.descriptors += descriptors;
        self.strangers.fetch_add(1, Relaxed);
        Some(Seat(peer))
    }

    /// Runs `chore` on each thread that has connections, once it has done the work that was ready.
    async fn visit_threads(&self, chore: fn()) {
        let threads: HashMap<_, _> = (self.seats.lock().taken.values())
            .filter_map(|occupant| occupant.peer.task.get())
            .map(|(_, thread)| (thread.id(), thread.clone()))
            .collect();
        let visit = || async move {
            // The first only lets the thread see which sockets are ready.
            yield_now().await;
            yield_now().await;
            chore();
        };
        join_all(threads.values().map(|thread| thread.spawn(visit()))).await;
    }

    async fn sweep(&self) {
        // A busy server may not have read what a client has sent. That time is not held against the client.
        let started = Instant::now();
        self.visit_threads(|| {}).await;
        let (now, Patience { stranger_idle, reply_stall, sweep, .. }) = (Instant::now(), self.patience);
        let lag = now - started;
        self.replies.cut_overdue(now, lag, reply_stall);
        for Occupant { peer, busy_at, has_ever_called, read_at, .. } in self.seats.lock().taken.values_mut() {
            (*busy_at, *read_at) = (now.min(*busy_at + lag), now.min(*read_at + lag));
            let has_read = peer.has_read.swap(false, Relaxed);
            if peer.has_called.swap(false, Relaxed) || has_read || peer.is_busy() {
                (*busy_at, *has_ever_called) = (now, true);
            }
            if has_read || peer.unread_bytes.load(Relaxed) == 0 {
                *read_at = now;
            }
            let idle_limit =
                if *has_ever_called { IDLE_FACTOR_AFTER_A_CALL * stranger_idle } else { stranger_idle };
            if peer.is_stranger() && now - *busy_at > idle_limit {
                peer.close("it is idle, and has shown no token");
            } else if now - *read_at > reply_stall + SWEEPS_BEFORE_CLOSING * sweep {
                peer.close("it reads nothing");
            }
        }
    }
}

impl Seats {
    /// `None` if waiting will make room.
    fn least_missed(&self, now: Instant) -> Option<&Peer> {
        let all = || self.taken.values();
        if all().any(|occupant| occupant.peer.is_closing.load(Relaxed)) {
            return None;
        }
        let strangers = || all().filter(|occupant| occupant.peer.is_stranger());
        let overstaying = strangers().filter(|occupant| now - occupant.arrived_at >= GRACE);
        let idlest = |occupant: &&Occupant| (occupant.peer.is_busy(), occupant.busy_at);
        if let Some(stranger) = overstaying.min_by_key(idlest) {
            return Some(&stranger.peer);
        }
        // So a flood of strangers waits for its own places, and costs the others at most an eighth of theirs.
        if strangers().count() >= self.taken.len().div_ceil(8).min(limits::STRANGERS) {
            return None;
        }
        let mut counts = HashMap::<&Holder, usize>::default();
        all().filter_map(|occupant| occupant.peer.holder.get()).for_each(|holder| {
            *counts.entry(holder).or_default() += 1;
        });
        let (greediest, _) = counts.into_iter().max_by_key(|(_, count)| *count)?;
        let theirs = all().filter(|occupant| occupant.peer.holder.get() == Some(greediest));
        theirs.min_by_key(idlest).map(|occupant| &*occupant.peer)
    }
}

impl Connection for Peer {
    fn id(&self) -> u64 {
        self.id
    }

    fn close(&self, why: &str) {
        if let Some((task, _)) = self.task.get().filter(|_| !self.is_closing.swap(true, Relaxed)) {
            tracing::debug!("closing a connection: {why}");
            task.abort();
        }
    }
}

impl Peer {
    pub fn is_stranger(&self) -> bool {
        self.holder.get().is_none()
    }

    pub(super) fn set_task(&self, task: AbortHandle, thread: Handle) {
        self.task.get_or_init(|| (task, thread));
    }

    #[inline]
    pub(super) fn recognize(&self, caller: &Caller) {
        if self.is_stranger() {
            self.stop_counting_as_stranger(Holder::of(Some(caller)));
        }
    }

    fn is_busy(&self) -> bool {
        self.calls.load(Relaxed) > 0
    }

    fn stop_counting_as_stranger(&self, holder: Holder) {
        if self.holder.set(holder).is_ok() {
            self.room.strangers.fetch_sub(1, Relaxed);
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let (peer, mut seats) = (&self.0, self.0.room.seats.lock());
        seats.descriptors -= seats.taken.remove(&peer.id).map_or(0, |occupant| occupant.descriptors);
        peer.stop_counting_as_stranger(Holder::Nobody);
        peer.room.vacated.notify_waiters();
    }
}

async fn keep_sweeping(room: Weak<Room>, period: Duration) {
    let mut unreturned_bytes = 0;
    while let Some(room) = room.upgrade() {
        room.sweep().await;
        // The allocator returns memory only as it is asked for more, so an idle server would stay at its peak.
        let freed_bytes = room.replies.take_freed_bytes() + room.requests.take_freed_bytes();
        unreturned_bytes += freed_bytes;
        if unreturned_bytes >= WORTH_RETURNING_BYTES && freed_bytes < WORTH_RETURNING_BYTES / 16 {
            room.visit_threads(|| mimalloc::collect(false)).await;
            let _ = tokio::task::spawn_blocking(|| mimalloc::collect(true)).await;
            unreturned_bytes = 0;
        }
        drop(room);
        sleep(period).await;
    }
}

/// Raises it first, if the system allows: the usual 1,024 is only there for the sake of `select`.
fn descriptor_limit() -> usize {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(u64::MAX).min(2 * limits::CONNECTIONS as u64);
    if current.is_some_and(|current| current < wanted) {
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
    }
    getrlimit(Resource::Nofile).current.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX)
}
