//! A caller's thread pool, and its way to stop a call.

use std::any::Any;
use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Mutex;
use std::sync::atomic::{AtomicPtr, Ordering};

use super::status::{SymsumStatus, guard};
use crate::tensor::error::ensure;
use crate::{Context, Executor, Result, Task};

/// Does tasks `begin` to `end - 1` of `work`.
pub type SymsumTask = unsafe extern "C" fn(work: *mut c_void, begin: usize, end: usize);

/// A thread pool to run on. Wherever one is taken, NULL means the library's own.
#[repr(C)]
pub struct SymsumExecutor {
    /// Passed to `run`.
    pub pool: *mut c_void,
    /// Must call `task` on ranges that cover 0 to `count - 1` exactly once, from any threads, and
    /// return when all have finished. Fewer than `grain` tasks are not worth a thread.
    pub run: Option<
        unsafe extern "C" fn(
            pool: *mut c_void,
            count: usize,
            grain: usize,
            task: SymsumTask,
            work: *mut c_void,
        ),
    >,
}

// SAFETY: `pool` is only ever handed back to `run`, on the thread that made the call.
unsafe impl Sync for SymsumExecutor {}

struct Work<'a> {
    task: Task<'a>,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

/// Runs a range of tasks, and holds a panic until the foreign frames have returned.
///
/// # Safety
/// `work` is the pointer that the executor was handed with this function, during that call.
unsafe extern "C" fn trampoline(work: *mut c_void, begin: usize, end: usize) {
    // SAFETY: `work` is the `Work` that `run` below keeps alive.
    let work = unsafe { &*work.cast::<Work>() };
    if let Err(panic) = catch_unwind(AssertUnwindSafe(|| (work.task)(begin..end)))
        && let Ok(mut slot) = work.panic.lock()
    {
        *slot = Some(panic);
    }
}

// SAFETY: the header asks of `run` what `Executor` does.
unsafe impl Executor for SymsumExecutor {
    fn run(&self, count: usize, grain: usize, task: Task) {
        let work = Work { task, panic: Mutex::new(None) };
        let run = self.run.expect("`call` checked it");
        // SAFETY: `work` outlives the call, which returns only when the tasks have.
        unsafe { run(self.pool, count, grain, trampoline, (&raw const work).cast_mut().cast()) };
        if let Ok(Some(panic)) = work.panic.into_inner() {
            resume_unwind(panic);
        }
    }
}

/// Returns nonzero if the call that this thread is working on should stop.
pub type SymsumInterrupt = Option<unsafe extern "C" fn() -> c_int>;

/// A `SymsumInterrupt`. A lock could be inherited, held, by a forked child.
static INTERRUPT: AtomicPtr<()> = AtomicPtr::new(std::ptr::null_mut());

/// Sets the function that a long call asks whether to stop, or with NULL removes it. The calling
/// thread asks about every 60 ms, while no task is running. A call that is stopped leaves its
/// outputs partly written. Calls that work in place are never stopped.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn symsum_set_interrupt(interrupt: SymsumInterrupt) {
    INTERRUPT.store(interrupt.map_or(std::ptr::null_mut(), |f| f as *mut ()), Ordering::Release);
}

fn is_interrupted() -> bool {
    // SAFETY: the pointer is null or the caller's function, which any thread may call.
    unsafe {
        let interrupt: SymsumInterrupt = std::mem::transmute(INTERRUPT.load(Ordering::Acquire));
        interrupt.is_some_and(|interrupt| interrupt() != 0)
    }
}

/// As [`call`], for an entry that overwrites its input, and so must run to its end.
pub(super) fn call_in_place(
    executor: Option<&SymsumExecutor>,
    body: impl FnOnce(&Context) -> Result<()>,
) -> SymsumStatus {
    call(executor, |&(mut context)| {
        context.interrupt = None;
        body(&context)
    })
}

/// Runs the body of an entry point on `executor`, or on rayon without one.
pub(super) fn call(
    executor: Option<&SymsumExecutor>,
    body: impl FnOnce(&Context) -> Result<()>,
) -> SymsumStatus {
    guard(|| {
        let mut context = Context::new()?;
        if !INTERRUPT.load(Ordering::Relaxed).is_null() {
            context.interrupt = Some(is_interrupted);
        }
        let Some(executor) = executor else { return body(&context) };
        ensure!(executor.run.is_some(), "the executor's run function is null");
        body(&context.with_executor(executor))
    })
}
