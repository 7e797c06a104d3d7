//! Stopping a long call part way.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::Task;

/// Bytes of input between two checks: a few milliseconds of work.
const SLICE_BYTES: usize = 16 << 20;

/// Whether the call should stop. Any of its threads may ask.
pub(crate) type Check = fn() -> bool;

/// What an interrupted call unwinds with.
pub(crate) struct Interrupted;

/// Has `run` do `count` tasks of `bytes` each, and asks `check` between slices of them. Once it
/// says so, every thread skips its remaining tasks, and then this unwinds, so that nothing reads
/// what they would have written.
pub(crate) fn watch(check: Check, count: usize, bytes: usize, task: Task, run: impl FnOnce(Task)) {
    if count.saturating_mul(bytes) <= SLICE_BYTES {
        return run(task);
    }
    let (slice, stop) = (SLICE_BYTES.div_ceil(bytes), AtomicBool::new(false));
    run(&|tasks| {
        for start in tasks.clone().step_by(slice) {
            if stop.load(Ordering::Relaxed) || check() {
                return stop.store(true, Ordering::Relaxed);
            }
            task(start..tasks.end.min(start + slice));
        }
    });
    if stop.into_inner() {
        std::panic::resume_unwind(Box::new(Interrupted));
    }
}
