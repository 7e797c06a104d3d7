//! Where and how a call runs.

use std::sync::Mutex;

use crate::runtime::cost::Cost;
use crate::runtime::executor::{Executor, Rayon, Task};
use crate::runtime::interrupt::{self, Check};
use crate::simd::SimdLevel;
use crate::tensor::error::Result;

/// The threads and the instruction set that operators use.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    executor: &'a dyn Executor,
    #[doc(hidden)]
    pub simd: SimdLevel,
    /// Set only at the C ABI, which catches the unwinding that an interruption starts.
    #[doc(hidden)]
    pub interrupt: Option<Check>,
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

    /// Gives each of `parts`, such as the pieces of a buffer, to a task of its own.
    #[doc(hidden)]
    pub fn share<T: Send>(
        &self,
        parts: impl Iterator<Item = T>,
        cost: Cost,
        work: impl Fn(&mut T) + Sync,
    ) {
        let parts: Vec<_> = parts.map(Mutex::new).collect();
        self.run(parts.len(), cost, &|tasks| {
            parts[tasks]
                .iter()
                .for_each(|part| work(&mut part.lock().expect("no other task has it")));
        });
    }

    /// Runs `count` tasks that each have about this `cost`, on as many threads as they repay.
    #[doc(hidden)]
    pub fn run(&self, count: usize, cost: Cost, task: Task) {
        let is_small = count <= cost.to_reach(Cost::WAKING);
        let grain = if is_small { count } else { cost.to_reach(Cost::GRAIN) };
        let share_out = |count: usize, grain: usize, task: Task| {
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
            Some(check) => interrupt::watch(check, count, grain, cost, task, &share_out),
            None => share_out(count, grain, task),
        }
    }
}
