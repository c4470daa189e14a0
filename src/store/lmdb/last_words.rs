//! A signal handler that names the cause when damage to `data.mdb` kills the process.
//!
//! LMDB's pages are checked at the start. If one decays later, or the file is cut short, or the disk
//! cannot read a mapped page, the process gets a signal that it cannot recover from. The handler here
//! says why and exits. It passes every other fault on, such as a stack overflow, which Rust reports.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

const LAST_WORDS: &str = "error: data.mdb is damaged or cannot be read, so Telha must stop (data_damaged)\n \
    hint: If it does not start again, or stops again, restore a backup or run `telha salvage`.\n";
const SIGNALS: [c_int; 3] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGABRT];
/// A fault this near the stack is an overflow, whoever made the last call.
const STACK_REACH_BYTES: usize = 256 << 10;

/// The start and end of each mapped file. A server has one; a program with more gets no word of the rest.
static MAPS: [[AtomicUsize; 2]; 16] = [const { [const { AtomicUsize::new(0) }; 2] }; 16];
static EARLIER_ACTIONS: OnceLock<[libc::sigaction; SIGNALS.len()]> = OnceLock::new();

thread_local! {
    /// While this thread is in LMDB, an address on its stack. Otherwise 0.
    static STACK_IN_LMDB: Cell<usize> = const { Cell::new(0) };
}

/// Blames the file for a crash during `call`, which must run nothing but LMDB.
#[inline]
pub fn in_lmdb<T>(call: impl FnOnce() -> T) -> T {
    let on_stack = 0u8;
    STACK_IN_LMDB.set((&raw const on_stack).addr());
    let result = call();
    STACK_IN_LMDB.set(0);
    result
}

/// Blames the file for a fault at any of its addresses, until this is dropped.
pub struct WatchedMap(Option<&'static [AtomicUsize; 2]>);

impl WatchedMap {
    pub fn new(addresses: &Range<usize>) -> Self {
        EARLIER_ACTIONS.get_or_init(|| SIGNALS.map(handle));
        let slot =
            MAPS.iter().find(|[start, _]| start.compare_exchange(0, addresses.start, SeqCst, SeqCst).is_ok());
        Self(slot.inspect(|[_, end]| end.store(addresses.end, SeqCst)))
    }
}

impl Drop for WatchedMap {
    fn drop(&mut self) {
        self.0.into_iter().flatten().rev().for_each(|bound| bound.store(0, SeqCst));
    }
}

/// Gives the action that the signal had before.
fn handle(signal: c_int) -> libc::sigaction {
    // SAFETY: all zeros is a valid action, and `on_signal` has the type that SA_SIGINFO asks for.
    unsafe {
        let [mut action, mut earlier] = std::mem::zeroed::<[libc::sigaction; 2]>();
        action.sa_sigaction = on_signal as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(signal, &action, &mut earlier);
        earlier
    }
}

extern "C" fn on_signal(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the system passes a valid `info`.
    let (address, code) = unsafe { ((*info).si_addr().addr(), (*info).si_code) };
    let (is_fault, stack) = (signal != libc::SIGABRT && code > 0, STACK_IN_LMDB.get());
    let is_in_map =
        || MAPS.iter().any(|[start, end]| (start.load(SeqCst)..end.load(SeqCst)).contains(&address));
    let is_damage = match is_fault {
        true => is_in_map() || stack != 0 && stack.abs_diff(address) > STACK_REACH_BYTES,
        false => stack != 0,
    };
    let earlier =
        SIGNALS.iter().zip(EARLIER_ACTIONS.get().into_iter().flatten()).find(|(own, _)| **own == signal);
    // SAFETY: each of these calls is allowed in a signal handler, and is given valid memory.
    unsafe {
        if is_damage {
            libc::write(libc::STDERR_FILENO, LAST_WORDS.as_ptr().cast(), LAST_WORDS.len());
            libc::_exit(1);
        }
        // On return the fault happens again, and the earlier handler gets it.
        match earlier {
            Some((_, action)) => _ = libc::sigaction(signal, action, ptr::null_mut()),
            None => _ = libc::signal(signal, libc::SIG_DFL),
        }
        if !is_fault {
            libc::raise(signal);
        }
    }
}
