//! How long some work takes, which decides whether threads share it, and how finely.

use std::ops::{Add, Mul};

/// An estimate of time. Its unit is the time to stream one byte from cache, about 1/30 ns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost(usize);

impl Cost {
    /// What repays waking the thread pool: a few microseconds.
    pub(super) const WAKING: Self = Self(128 << 10);
    /// Once the pool is awake, the least that a thread is given. It is torch's grain of 32,768
    /// elements, for the narrowest dtype.
    pub(super) const GRAIN: Self = Self(32 << 10);
    /// What a task of arithmetic aims for: long enough to hide its setting up, and short enough
    /// for a call of a millisecond to fill 64 cores.
    const TASK: Self = Self(512 << 10);

    /// For work that is bound by memory.
    pub const fn of_bytes(bytes: usize) -> Self {
        Self(bytes)
    }

    /// For work that is bound by vectors of multiply-adds, on elements of `size` bytes. A core does
    /// about one in float32 in the time that it streams a byte.
    pub const fn of_multiply_adds(count: usize, size: usize) -> Self {
        Self(count.saturating_mul(size) / size_of::<f32>())
    }

    /// How many pieces of work of this cost make a task.
    pub fn to_fill_a_task(self) -> usize {
        self.to_reach(Self::TASK)
    }

    /// How many pieces of work of this cost add up to `total`. It is at least one.
    pub(super) fn to_reach(self, total: Self) -> usize {
        total.0.div_ceil(self.0.max(1))
    }
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Mul<usize> for Cost {
    type Output = Self;

    fn mul(self, times: usize) -> Self {
        Self(self.0.saturating_mul(times))
    }
}
