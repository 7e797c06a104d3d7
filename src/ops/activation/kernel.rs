//! The SIMD loops that every pass of every activation runs in.

use super::pass::{MaskUse, Pass, Step};
use super::rules::{First, Pair, mask_of};
use crate::DType;
use crate::SimdLevel;
use crate::dtype::with_float;
use crate::simd::{Float, Select, Simd, SimdBase, dispatch, prefetch};

/// Work on contiguous memory: the runs that `shape` describes, in each of `rows` rows.
#[derive(Clone, Copy)]
pub(super) struct Job {
    pub shape: Shape,
    /// Elements in a run.
    pub len: usize,
    pub rows: usize,
    /// Elements from one row to the next.
    pub pitch: usize,
    /// The first row's runs, in each input.
    pub inputs: [[*const u8; 4]; 2],
    pub outputs: [*mut u8; 2],
    /// Two bits an element, in the order of the loop.
    pub mask: *mut u8,
    /// Bytes from one row's bits to the next's.
    pub mask_pitch: usize,
    pub prefetch: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Shape {
    /// Runs 0 and 1 are each other's partners. They hold at least a vector; a ragged end is
    /// covered by a vector that overlaps the one before.
    Pairs,
    /// The same, but runs 0 and 1 take their partners from runs 2 and 3.
    Ends,
    /// Run 0 takes its partners from run 1. Both have room for whole vectors.
    Straight,
    /// Run 0 takes its partners from run 2 where its bit in `first` is set, else from run 1.
    /// All have room for whole vectors.
    Blend { first: *const u8 },
}

impl Job {
    /// A job with one row and no mask.
    pub fn new(
        shape: Shape,
        len: usize,
        inputs: [[*const u8; 4]; 2],
        outputs: [*mut u8; 2],
    ) -> Self {
        let mask = std::ptr::null_mut();
        Self {
            shape,
            len,
            rows: 1,
            pitch: 0,
            inputs,
            outputs,
            mask,
            mask_pitch: 0,
            prefetch: false,
        }
    }
}

/// A pass with its types erased, so that the traversal is compiled once.
pub(super) trait Kernel: Sync {
    fn reverse(&self) -> bool;

    /// # Safety
    /// The pointers that the pass uses are valid as [`Shape`] describes, for elements of `dtype`.
    unsafe fn run(&self, level: SimdLevel, dtype: DType, job: &Job);
}

impl<P: Pass> Kernel for P {
    fn reverse(&self) -> bool {
        P::REVERSE
    }

    unsafe fn run(&self, level: SimdLevel, dtype: DType, job: &Job) {
        // SAFETY: passed on from the caller.
        with_float!(dtype, T => dispatch!(level, simd => unsafe {
            match job.shape {
                Shape::Pairs => pairs::<_, T, P, true>(simd, *self, *job),
                Shape::Ends => pairs::<_, T, P, false>(simd, *self, *job),
                Shape::Straight | Shape::Blend { .. } => blend::<_, T, P>(simd, *self, *job),
            }
        }))
    }
}

/// Bytes ahead of its loads and stores at which a loop prefetches: about the latency of main
/// memory.
const AHEAD: usize = 3072;

/// # Safety
/// As for [`Kernel::run`], with [`Shape::Pairs`] if `MUTUAL` and else [`Shape::Ends`].
#[inline(always)]
unsafe fn pairs<S: Simd, T: Float, P: Pass, const MUTUAL: bool>(simd: S, pass: P, job: Job) {
    for row in 0..job.rows {
        let (start, mut mask) = (row * job.pitch, job.mask.wrapping_add(row * job.mask_pitch));
        let (mut next, last) = (start, start + job.len - T::LANES);
        loop {
            let at = next.min(last);
            if job.prefetch {
                look_ahead::<T, P>(&job, 2 * next - start, 2 * T::LANES);
            }
            // SAFETY: a whole vector at `at` lies inside each run, and the mask has two slots a
            // turn. All loads precede the stores, so an output may be an input.
            unsafe {
                let own =
                    [fetch::<S, T, P>(simd, &job, 0, at), fetch::<S, T, P>(simd, &job, 1, at)];
                let partner = if MUTUAL {
                    [own[1], own[0]]
                } else {
                    [fetch::<S, T, P>(simd, &job, 2, at), fetch::<S, T, P>(simd, &job, 3, at)]
                };
                let left = step::<S, T, P>(pass, own[0], partner[0], First::MAX, &mut mask);
                let right = step::<S, T, P>(pass, own[1], partner[1], 0, &mut mask);
                T::store_raw(left, job.outputs[0].cast::<T>().add(at));
                T::store_raw(right, job.outputs[1].cast::<T>().add(at));
            }
            if next >= last {
                break;
            }
            next += T::LANES;
        }
    }
}

/// # Safety
/// As for [`Kernel::run`], with [`Shape::Straight`] or [`Shape::Blend`].
#[inline(always)]
unsafe fn blend<S: Simd, T: Float, P: Pass>(simd: S, pass: P, job: Job) {
    // With no bits of its own, every vector reads the same zeros.
    let (first, advance) = match job.shape {
        Shape::Blend { first } => (first, T::LANES / 8),
        _ => ([0u8; 8].as_ptr(), 0),
    };
    for row in 0..job.rows {
        let mut mask = job.mask.wrapping_add(row * job.mask_pitch);
        for vector in 0..job.len.div_ceil(T::LANES) {
            let at = row * job.pitch + vector * T::LANES;
            if job.prefetch {
                look_ahead::<T, P>(&job, at, T::LANES);
            }
            // SAFETY: the runs, the mask and `first` all have room for whole vectors.
            unsafe {
                let first = read_bits::<T>(first.add(vector * advance));
                let own = fetch::<S, T, P>(simd, &job, 0, at);
                // Most vectors lie on one side of the seam.
                let partner = if first == 0 {
                    fetch::<S, T, P>(simd, &job, 1, at)
                } else if first == (1 << T::LANES) - 1 {
                    fetch::<S, T, P>(simd, &job, 2, at)
                } else {
                    let ([a, x], [b, y]) =
                        (fetch::<S, T, P>(simd, &job, 2, at), fetch::<S, T, P>(simd, &job, 1, at));
                    [mask_of(a, first).select(a, b), mask_of(a, first).select(x, y)]
                };
                let result = step::<S, T, P>(pass, own, partner, first, &mut mask);
                T::store_raw(result, job.outputs[0].cast::<T>().add(at));
            }
        }
    }
}

/// Prefetches `len` elements of every tensor, some way past `at`.
#[inline(always)]
fn look_ahead<T: Float, P: Pass>(job: &Job, at: usize, len: usize) {
    let (offset, bytes) = (at * size_of::<T>() + AHEAD, len * size_of::<T>());
    for input in &job.inputs[..P::INPUTS] {
        prefetch(input[0].wrapping_add(offset), bytes);
    }
    prefetch(job.outputs[0].wrapping_add(offset), bytes);
}

/// Loads a vector from one run of each input that the pass has.
///
/// # Safety
/// Each of those runs holds a whole vector at `at`.
#[inline(always)]
unsafe fn fetch<S: Simd, T: Float, P: Pass>(
    simd: S,
    job: &Job,
    run: usize,
    at: usize,
) -> [T::Raw<S>; 2] {
    let mut vectors = [T::Raw::<S>::splat(simd, Default::default()); 2];
    for (vector, runs) in vectors.iter_mut().zip(&job.inputs).take(P::INPUTS) {
        // SAFETY: the caller keeps `at` inside the run.
        *vector = unsafe { T::load_raw(simd, runs[run].cast::<T>().add(at)) };
    }
    vectors
}

/// Applies the pass to one vector of each input, and moves `mask` past its slot: a bit a lane,
/// twice.
///
/// # Safety
/// If the pass uses the mask, the slot at `mask` is valid for that use.
#[inline(always)]
unsafe fn step<S: Simd, T: Float, P: Pass>(
    pass: P,
    own: [T::Raw<S>; 2],
    partner: [T::Raw<S>; 2],
    first: First,
    mask: &mut *mut u8,
) -> T::Raw<S> {
    let plane = T::LANES / 8;
    let inputs =
        [Pair { own: own[0], partner: partner[0] }, Pair { own: own[1], partner: partner[1] }];
    let mut step = Step::<S, T> { inputs, first, piece: [0; 2] };
    // SAFETY: if the pass uses the mask, the caller provides a slot of two planes.
    unsafe {
        if P::MASK == MaskUse::Read {
            step.piece = [read_bits::<T>(*mask), read_bits::<T>(mask.add(plane))];
        }
        let result = pass.step(&mut step);
        if P::MASK == MaskUse::Write {
            let bits = step.piece[0] | step.piece[1] << T::LANES;
            mask.copy_from_nonoverlapping(bits.to_le_bytes().as_ptr(), 2 * plane);
        }
        *mask = mask.wrapping_add(2 * plane);
        result
    }
}

/// # Safety
/// `from` holds a bit for each lane.
#[inline(always)]
unsafe fn read_bits<T: Float>(from: *const u8) -> u64 {
    let mut bytes = [0; 8];
    // SAFETY: the caller provides a bit a lane.
    unsafe { from.copy_to_nonoverlapping(bytes.as_mut_ptr(), T::LANES / 8) };
    u64::from_le_bytes(bytes)
}
