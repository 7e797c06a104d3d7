//! The memory pool: large tensors reuse the memory of freed ones, on huge pages.
//!
//! glibc hands a large block back to Linux when it is freed, so the next one starts with a page
//! fault for every 4 KiB, which costs several times the arithmetic that fills it. [`pool`] decides
//! what to keep, [`extents`] finds room in it, [`promotion`] puts it on huge pages, and [`system`]
//! talks to Linux. This file holds the process's one pool, and the thread that returns what it no
//! longer uses.

mod extents;
mod pool;
mod promotion;
mod system;

use std::cell::RefCell;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

pub(crate) use pool::SymsumPoolUsage;
use pool::{Allocated, Pool};

/// Memory goes back to Linux once it has been idle for this long. A step that takes longer loses
/// next to nothing by faulting it in again.
const IDLE_LIMIT: Duration = Duration::from_secs(5);

/// Memory that the sweeper has given back, and that the pool's records still list.
#[derive(Clone, Copy)]
enum Swept {
    Nothing,
    IdleSince(Instant),
    AllThatIsFree,
}

struct State {
    pool: Pool,
    /// Whether freed memory is kept for reuse.
    keeps: bool,
    /// When a block was last allocated or freed, for as long as the sweeper is running.
    last_use: Option<Instant>,
    swept: Swept,
}

static STATE: Mutex<State> =
    Mutex::new(State { pool: Pool::new(), keeps: false, last_use: None, swept: Swept::Nothing });

fn lock() -> MutexGuard<'static, State> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The state, with its records brought up to date. The sweeper cannot do that, for it takes the heap.
fn state() -> MutexGuard<'static, State> {
    let mut state = lock();
    match std::mem::replace(&mut state.swept, Swept::Nothing) {
        Swept::Nothing => {}
        Swept::IdleSince(time) => state.pool.release_idle_since(time),
        Swept::AllThatIsFree => state.pool.release_all(),
    }
    state
}

/// A block of `bytes` bytes at the start of a page, unless Linux has none to give even once all idle
/// memory is released. A `fresh` one is all zeros, and resident only where it is written.
pub(crate) fn allocate(bytes: usize, fresh: bool) -> Option<Allocated> {
    let State { pool, last_use, .. } = &mut *state();
    *last_use = last_use.map(|_| Instant::now());
    pool.allocate(bytes, fresh).or_else(|| {
        pool.release_all();
        pool.allocate(bytes, fresh)
    })
}

/// Says whether all of the new block at `address` is about to be written.
///
/// # Safety
/// Nothing has been written to it yet.
pub(crate) unsafe fn declare(address: usize, will_be_filled: bool) {
    // SAFETY: promised by the caller.
    unsafe { state().pool.declare(address, will_be_filled) };
}

/// Frees the block at `address`, and returns whether it was the pool's.
///
/// # Safety
/// If it is, nothing uses it again.
pub(crate) unsafe fn free(address: usize) -> bool {
    let (mut state, now) = (state(), Instant::now());
    // SAFETY: promised by the caller.
    if !unsafe { state.pool.free(address, now) } {
        return false;
    }
    if state.keeps && (state.last_use.is_some() || system::spawn(sweep)) {
        state.last_use = Some(now);
    } else {
        state.pool.release_idle_since(now);
    }
    true
}

/// Sets whether freed memory is kept. If not, what has been kept is released.
pub(crate) fn keep(keeps: bool) {
    let mut state = state();
    if std::mem::replace(&mut state.keeps, keeps) && !keeps {
        state.pool.release_all();
    }
}

/// Gives all idle memory back to Linux.
pub(crate) fn release() {
    state().pool.release_all();
}

/// What the pool holds.
pub(crate) fn usage() -> SymsumPoolUsage {
    state().pool.usage()
}

/// The sweeper's thread, which gives idle memory back until the pool falls out of use.
fn sweep() {
    loop {
        std::thread::sleep(IDLE_LIMIT / 5);
        let mut state = lock();
        let Some(long_ago) = Instant::now().checked_sub(IDLE_LIMIT) else { continue };
        if state.last_use.take_if(|last_use| *last_use <= long_ago).is_some() {
            state.swept = Swept::AllThatIsFree;
            return state.pool.discard_idle_since(None);
        }
        state.swept = Swept::IdleSince(long_ago);
        state.pool.discard_idle_since(Some(long_ago));
    }
}

/// Makes the pool safe across `fork`. Call it once.
pub(crate) fn guard_forks() {
    thread_local! {
        /// The lock is held across the fork, so that a child finds the pool whole, and unlocked.
        static HELD: RefCell<Option<MutexGuard<'static, State>>> = const { RefCell::new(None) };
    }
    extern "C" fn before() {
        let mut state = state();
        // Each child would keep these pages alive, while the parent copied them to reuse them.
        state.pool.release_idle_since(Instant::now());
        _ = HELD.try_with(|held| held.replace(Some(state)));
    }
    extern "C" fn in_parent() {
        _ = HELD.try_with(RefCell::take);
    }
    extern "C" fn in_child() {
        if let Ok(Some(mut state)) = HELD.try_with(RefCell::take) {
            // It has no sweeper.
            state.last_use = None;
            state.pool.forget_reported_peak();
        }
    }
    // SAFETY: the handlers do not unwind, and the library is never unloaded.
    unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
}
