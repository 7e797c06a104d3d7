//! The types of the C ABI that the overrides are handed too: a tensor, and a caller's thread pool.

use std::any::Any;
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Mutex;

use crate::runtime::executor::{Executor, Task};

/// A strided tensor in the caller's memory.
#[repr(C)]
pub struct SymsumTensor {
    /// The first element. It need not be aligned, and may be NULL if the tensor is empty.
    pub data: *mut c_void,
    /// A `SymsumDtype`.
    pub dtype: u32,
    /// The number of axes.
    pub rank: usize,
    /// The length of each axis.
    pub sizes: *const i64,
    /// The step along each axis in elements, not negative; or NULL for row-major.
    pub strides: *const i64,
}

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
