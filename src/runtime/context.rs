//! Where and how a call runs.

use crate::runtime::interrupt::{self, Check};
use crate::{Executor, Rayon, Result, SimdLevel, Task};

/// Bytes of input that repay waking a thread: a few microseconds of streaming from cache.
const GRAIN_BYTES: usize = 128 << 10;

/// The threads and the instruction set that operators use.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    executor: &'a dyn Executor,
    pub(crate) simd: SimdLevel,
    /// Set only at the C ABI, which catches the unwinding that an interruption starts.
    pub(crate) interrupt: Option<Check>,
}

impl Context<'_> {
    /// Rayon's threads and [`SimdLevel::selected`]. Fails only if `SYMSUM_SIMD` names no level.
    pub fn new() -> Result<Self> {
        Ok(Self { executor: &Rayon, simd: SimdLevel::selected()?, interrupt: None })
    }

    /// The same, on other threads.
    pub fn with_executor(self, executor: &dyn Executor) -> Context<'_> {
        Context { executor, simd: self.simd, interrupt: self.interrupt }
    }

    /// The same, with other instructions.
    pub fn with_simd(self, simd: SimdLevel) -> Self {
        Self { simd, ..self }
    }

    /// Runs `count` tasks that each read about `bytes` bytes.
    pub(crate) fn run(&self, count: usize, bytes: usize, task: Task) {
        let grain = GRAIN_BYTES.div_ceil(bytes.max(1));
        let share_out = |task: Task| {
            if count <= grain {
                return task(0..count);
            }
            // A static split among more threads than tasks leaves some an empty range.
            self.executor.run(count, grain, &|tasks| {
                if !tasks.is_empty() {
                    task(tasks)
                }
            });
        };
        match self.interrupt {
            Some(check) => interrupt::watch(check, count, bytes, task, share_out),
            None => share_out(task),
        }
    }
}
