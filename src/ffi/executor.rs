//! Running an entry on a caller's thread pool, and its way to stop a call.

use std::ffi::c_int;
use std::sync::atomic::{AtomicPtr, Ordering};

pub(super) use symsum_base::abi::SymsumExecutor;
use symsum_base::tensor::error::ensure;

use super::status::{SymsumStatus, guard};
use crate::{Context, Result};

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
