//! Stopping a long call part way.

use std::ops::Range;
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use crate::runtime::cost::Cost;
use crate::runtime::executor::Task;

/// The work between two looks at the clock: a few milliseconds.
const SLICE: Cost = Cost::of_bytes(16 << 20);
/// How long the threads work before they meet. They then wait for each other for up to a slice.
const ROUND: Duration = Duration::from_millis(60);

/// Whether the call should stop.
pub type Check = fn() -> bool;

/// What an interrupted call unwinds with.
pub struct Interrupted;

/// Runs tasks as an executor does. It takes their count, their grain, and the work.
type ShareOut<'a> = &'a dyn Fn(usize, usize, Task);

/// Has `share_out` do `count` tasks of some `cost` each, in rounds, and asks `check` before each round.
/// Once it says so this unwinds, so that nothing reads what the other tasks would have written.
///
/// `check` may run a signal handler, and so any code at all. That is why it is asked only on the
/// calling thread, and while the thread pool is idle.
pub fn watch(
    check: Check,
    count: usize,
    grain: usize,
    cost: Cost,
    task: Task,
    share_out: ShareOut,
) {
    if cost * count <= SLICE {
        return share_out(count, grain, task);
    }
    let slice = cost.to_reach(SLICE);
    // The ranges of tasks that are still to do. A round lays them end to end, and numbers them from 0.
    let mut left: Vec<Range<usize>> = std::iter::once(0..count).collect();
    while !left.is_empty() {
        if check() {
            std::panic::resume_unwind(Box::new(Interrupted));
        }
        let deadline = OnceLock::new();
        let unfinished = Mutex::new(Vec::new());
        share_out(left.iter().map(Range::len).sum(), grain, &|numbers| {
            let deadline = *deadline.get_or_init(|| Instant::now() + ROUND);
            for mut tasks in select(&left, numbers) {
                while !tasks.is_empty() && Instant::now() < deadline {
                    let end = tasks.end.min(tasks.start + slice);
                    task(std::mem::replace(&mut tasks.start, end)..end);
                }
                if !tasks.is_empty() {
                    unfinished.lock().expect("a push does not panic").push(tasks);
                }
            }
        });
        left = unfinished.into_inner().expect("a push does not panic");
        // Neighbours are joined, since an executor may hand out one task at a time.
        left.sort_unstable_by_key(|tasks| tasks.start);
        left.dedup_by(|next, tasks| {
            let joins = tasks.end == next.start;
            tasks.end = if joins { next.end } else { tasks.end };
            joins
        });
    }
}

/// The parts of `ranges` that have these `numbers` when they are laid end to end.
fn select(ranges: &[Range<usize>], numbers: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let parts = ranges.iter().scan(0, move |before, range| {
        let at = |number: usize| range.start + number.saturating_sub(*before).min(range.len());
        let part = at(numbers.start)..at(numbers.end);
        *before += range.len();
        Some(part)
    });
    parts.filter(|part| !part.is_empty())
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

    use super::*;

    #[test]
    fn each_task_runs_once_and_the_check_comes_between_rounds() {
        static BUSY: AtomicBool = AtomicBool::new(false);
        static CHECKS: AtomicUsize = AtomicUsize::new(0);
        let check = || {
            CHECKS.fetch_add(1, Relaxed);
            BUSY.load(Relaxed)
        };
        let done = Mutex::new(Vec::new());
        let task = |tasks: Range<usize>| {
            std::thread::sleep(ROUND / 3);
            done.lock().unwrap().extend(tasks);
        };
        watch(check, 50, 1, Cost::of_bytes(5 << 20), &task, &|count, _, task| {
            BUSY.store(true, Relaxed);
            [count / 3..count, 0..count / 3].into_iter().for_each(task);
            BUSY.store(false, Relaxed);
        });
        let mut done = done.into_inner().unwrap();
        done.sort_unstable();
        assert_eq!(done, (0..50).collect::<Vec<_>>());
        assert!(CHECKS.load(Relaxed) > 2);
    }
}
