//! Fetching what a later step needs from memory, while the microkernel works on what is in cache.
//!
//! Without this a thread would take turns at waiting for memory and at arithmetic.

use std::cell::Cell;

use crate::block::panels;
use crate::microkernel::{MR, TERMS_PER_PREFETCH};
use crate::strided::Strided;
use symsum_base::simd::{SimdLevel, VECTOR_BYTES as LINE, prefetch_early};

/// The most cache lines at a time. More would only wait for each other.
const MOST_AT_ONCE: usize = 32;

/// Evenly spaced runs of cache lines.
#[derive(Clone, Copy, Default)]
pub struct Region {
    address: usize,
    /// In bytes.
    pitch: usize,
    runs: usize,
    /// Those of one run.
    lines: usize,
}

impl Region {
    /// The memory of some elements; or none, if most of it would be gaps.
    pub fn of<M: Copy, const N: usize>(x: Strided<M, N>) -> Self {
        let reach = |axis: usize| x.sizes[axis].saturating_sub(1) * x.strides[axis];
        let outer = (0..N).filter(|&axis| x.sizes[axis] > 1).max_by_key(|&axis| x.strides[axis]);
        let len: usize = x.sizes.iter().product();
        let whole = (0..N).map(reach).sum::<usize>() + 1;
        let (runs, pitch, run) = match outer {
            Some(axis) if whole > len => (x.sizes[axis], x.strides[axis], whole - reach(axis)),
            _ => (1, 0, whole),
        };
        let size = x.dtype.size();
        let runs = if runs * run > 3 * len { 0 } else { runs };
        Self { address: x.address(), pitch: pitch * size, runs, lines: (run * size).div_ceil(LINE) }
    }
}

/// Some regions, and how far the fetching has got.
pub struct Ahead {
    regions: [Region; 3],
    /// The lines that are fetched at a time.
    rate: usize,
    /// The region and the run that come next.
    next: Cell<[usize; 2]>,
    /// The address of the next line, and how many are left of its run.
    place: Cell<[usize; 2]>,
}

impl Ahead {
    /// Spreads the `regions`, in order, over the time that a product of `[rows, depth, columns]` takes.
    pub fn during(
        level: SimdLevel,
        [rows, depth, columns]: [usize; 3],
        regions: [Option<Region>; 3],
    ) -> Self {
        let regions = regions.map(Option::unwrap_or_default);
        let lines: usize = regions.iter().map(|region| region.runs * region.lines).sum();
        let chances =
            rows.div_ceil(MR) * depth.div_ceil(TERMS_PER_PREFETCH) * panels(level, columns).count();
        // Where there is too little arithmetic to hide them behind, they would only cost time.
        let rate = Some(lines.div_ceil(chances)).filter(|&rate| rate <= MOST_AT_ONCE).unwrap_or(0);
        Self { regions, rate, next: Cell::default(), place: Cell::default() }
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.rate == 0
    }

    #[inline(always)]
    pub(crate) fn advance(&self) {
        let [mut address, mut left] = self.place.get();
        let mut wanted = self.rate;
        loop {
            let count = wanted.min(left);
            for _ in 0..count {
                prefetch_early(std::ptr::without_provenance(address));
                address = address.wrapping_add(LINE);
            }
            (wanted, left) = (wanted - count, left - count);
            let [number, run] = self.next.get();
            let Some(region) = self.regions.get(number).filter(|_| wanted > 0) else { break };
            if run < region.runs {
                (address, left) = (region.address + run * region.pitch, region.lines);
                self.next.set([number, run + 1]);
            } else {
                self.next.set([number + 1, 0]);
            }
        }
        self.place.set([address, left]);
    }
}
