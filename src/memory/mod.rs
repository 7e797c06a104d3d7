//! The memory pool: large tensors reuse the memory of freed ones, on huge pages.
//!
//! glibc hands a large block back to Linux when it is freed, so the next one starts with a page
//! fault for every 4 KiB, which costs several times the arithmetic that fills it. [`pool`] decides
//! what to keep, [`extents`] finds room in it, and [`system`] talks to Linux. This file holds the
//! process's one pool, and the thread that returns what it no longer uses.

mod extents;
mod pool;
mod system;

use std::cell::RefCell;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use pool::Pool;

/// Memory goes back to Linux once it has been idle for this long. A step that takes longer loses
/// next to nothing by faulting it in again.
const IDLE_LIMIT: Duration = Duration::from_secs(5);

struct State {
    pool: Pool,
    /// Whether freed memory is kept for reuse.
    keeps: bool,
    /// When a block was last allocated or freed, for as long as the sweeper is running.
    last_use: Option<Instant>,
}

static STATE: Mutex<State> = Mutex::new(State { pool: Pool::new(), keeps: false, last_use: None });

fn state() -> MutexGuard<'static, State> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The address of `bytes` bytes at the start of a page, unless Linux has none to give even once all
/// idle memory is released.
pub(crate) fn allocate(bytes: usize) -> Option<usize> {
    let State { pool, last_use, .. } = &mut *state();
    *last_use = last_use.map(|_| Instant::now());
    pool.allocate(bytes).or_else(|| {
        pool.release_all();
        pool.allocate(bytes)
    })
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
    if state.keeps && (state.last_use.is_some() || start_sweeper()) {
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

/// Starts a thread that releases idle memory, until the pool falls out of use.
fn start_sweeper() -> bool {
    let sweep = || {
        system::block_signals();
        loop {
            std::thread::sleep(IDLE_LIMIT / 5);
            let mut state = state();
            let Some(long_ago) = Instant::now().checked_sub(IDLE_LIMIT) else { continue };
            if state.last_use.take_if(|last_use| *last_use <= long_ago).is_some() {
                return state.pool.release_all();
            }
            state.pool.release_idle_since(long_ago);
        }
    };
    std::thread::Builder::new().name("symsum-memory".into()).spawn(sweep).is_ok()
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
        // It has no sweeper.
        if let Ok(Some(mut state)) = HELD.try_with(RefCell::take) {
            state.last_use = None;
        }
    }
    // SAFETY: the handlers do not unwind, and the library is never unloaded.
    unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
}
