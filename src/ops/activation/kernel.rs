//! The SIMD loops that every pass of every activation runs in.
//!
//! A row is the channel axis and the axes inside it. If it has `2 * half` elements, the loops
//! stand for:
//!
//! ```text
//! for i in 0..half:
//!     a, b = x[i], x[half + i]
//!     y[i], y[half + i] = rule(a, b), rule(b, a)
//! ```
//!
//! With 64 channels of float32, that is two turns of two vectors each. Where a half would split a
//! vector, as with 10 channels, the blending loop walks straight through instead, and picks each
//! lane's partner from a load ahead or a load behind. The other tricks are these:
//!
//! - Both ends of a row are loaded before either is stored, so the output may be the input.
//! - An end that is not whole vectors finishes with a vector that overlaps the one before.
//! - With AVX-512, several vectors are loaded before any is stored: see [`BURST`].
//! - The mask's bits lie in the order of the loop, so they are read and written straight through.

use super::pass::{MaskUse, Pass, Step};
use super::rules::{First, Pair};
use symsum_base::driver::{Span, SpanMut};
use symsum_base::simd::{
    Float, Select, Simd, SimdBase, SimdElement, SimdLevel, VECTOR_BYTES, dispatch, mask_of,
};
use symsum_base::tensor::dtype::{DType, with_float};
use symsum_base::tensor::error::Result;
use symsum_base::tensor::view::View;

/// For each input, a span for each run, which starts at that run of the first row.
pub(super) type Inputs<'a, T = u8> = [[Span<'a, T>; 4]; 2];
/// A vector of each input.
type Loaded<T, S> = [<T as Float>::Raw<S>; 2];

/// Some of a mask: two bits an element, in the order of the loop.
#[derive(Clone, Copy)]
pub(super) struct Bits<'a> {
    /// Empty unless the pass reads a mask.
    pub read: Span<'a, u8>,
    /// Empty unless the pass writes one.
    pub write: SpanMut<'a, u8>,
}

impl Bits<'_> {
    const NONE: Self = Self { read: Span::EMPTY, write: Span::EMPTY };
}

/// How many of a job's spans a loop uses.
#[derive(Clone, Copy)]
struct Uses {
    /// Tensors that it reads.
    inputs: usize,
    /// Runs that it reads of each.
    runs: usize,
    /// Runs that it writes.
    outputs: usize,
}

/// Work on contiguous memory: the runs that `shape` describes, in each of `rows` rows.
#[derive(Clone, Copy)]
pub(super) struct Job<'a, T = u8> {
    pub shape: Shape<'a>,
    /// Elements in a run.
    pub len: usize,
    pub rows: usize,
    /// Elements from one row to the next.
    pub pitch: usize,
    pub inputs: Inputs<'a, T>,
    pub outputs: [SpanMut<'a, T>; 2],
    pub mask: Bits<'a>,
    /// Bytes from one row's bits to the next's.
    pub mask_pitch: usize,
    pub prefetch: bool,
}

/// Which runs a job has, and where each finds its partners.
#[derive(Clone, Copy)]
pub(super) enum Shape<'a> {
    /// Runs 0 and 1 are each other's partners. They hold at least a vector; a ragged end is
    /// covered by a vector that overlaps the one before.
    Pairs,
    /// The same, but runs 0 and 1 take their partners from runs 2 and 3. Forward, run 2 is run 1,
    /// and run 3 lies ahead of run 0, so that in place nothing is read after it is overwritten.
    Ends,
    /// Run 0 takes its partners from run 1. Both have room for whole vectors.
    Straight,
    /// Run 0 takes its partners from run 2 where its bit in `first` is set, else from run 1.
    /// All have room for whole vectors.
    Blend { first: &'a [u8] },
}

impl<'a> Job<'a> {
    /// A job with one row and no mask.
    pub fn new(
        shape: Shape<'a>,
        len: usize,
        inputs: Inputs<'a>,
        outputs: [SpanMut<'a, u8>; 2],
    ) -> Self {
        let mask = Bits::NONE;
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

    /// The same job as elements of `T`, with only the spans that a loop `uses`. All of them end
    /// `len` elements into the last row. Their lengths are then equal, so that one bounds check
    /// serves them all.
    #[inline(always)]
    fn cut<T: SimdElement>(&self, uses: Uses, len: usize) -> Job<'a, T> {
        let all = (self.rows - 1) * self.pitch + len;
        let mut from = [[Span::EMPTY; 4]; 2];
        let mut to = [Span::EMPTY; 2];
        for (from, spans) in from.iter_mut().zip(&self.inputs).take(uses.inputs) {
            for (from, span) in from.iter_mut().zip(spans).take(uses.runs) {
                *from = span.cast().part(0, all);
            }
        }
        for (to, span) in to.iter_mut().zip(&self.outputs).take(uses.outputs) {
            *to = span.cast().part(0, all);
        }
        let Self { shape, len, rows, pitch, mask, mask_pitch, prefetch, .. } = *self;
        Job { shape, len, rows, pitch, inputs: from, outputs: to, mask, mask_pitch, prefetch }
    }
}

/// A pass with its types erased, so that the traversal is compiled once.
pub(super) trait Kernel: Sync {
    /// Refuses a tensor of a dtype that it does not take.
    fn check(&self, tensor: &View) -> Result<()>;
    /// As [`Pass::REVERSE`].
    fn reverse(&self) -> bool;
    fn run(&self, level: SimdLevel, dtype: DType, job: &Job);
}

impl<P: Pass> Kernel for P {
    fn check(&self, tensor: &View) -> Result<()> {
        tensor.expect_float("the tensor")
    }

    fn reverse(&self) -> bool {
        P::REVERSE
    }

    fn run(&self, level: SimdLevel, dtype: DType, job: &Job) {
        with_float!(dtype, |T| dispatch!(level, |simd| match job.shape {
            Shape::Pairs => pairs::<_, T, P, true>(simd, *self, job),
            Shape::Ends => pairs::<_, T, P, false>(simd, *self, job),
            Shape::Straight | Shape::Blend { .. } => blend::<_, T, P>(simd, *self, job),
        }))
    }
}

/// Bytes ahead of its loads and stores at which a loop prefetches: about the latency of main
/// memory.
const AHEAD: usize = 3072;

/// [`Shape::Pairs`] if `MUTUAL`, and else [`Shape::Ends`].
#[inline(always)]
fn pairs<S: Simd, T: Float, P: Pass, const MUTUAL: bool>(simd: S, pass: P, job: &Job) {
    let uses = Uses { inputs: P::INPUTS, runs: if MUTUAL { 2 } else { 4 }, outputs: 2 };
    let job = job.cut(uses, job.len);
    for row in 0..job.rows {
        let start = row * job.pitch;
        let mut slots = row * job.mask_pitch;
        let mut next = start;
        let last = start + job.len - T::LANES;
        // The last vector may overlap the one before, which in place would overwrite some of it.
        // So a pass that can run in place loads the last vector first.
        let early = P::INPUTS == 1 && !P::REVERSE;
        let end = fetch_ends::<S, T, P, MUTUAL>(simd, &job, last);
        if const { MUTUAL && P::INPUTS == 1 && !T::IS_HALF && S::u8s::LEN == VECTOR_BYTES } {
            while !job.prefetch && next + (BURST - 1) * T::LANES <= last {
                burst::<S, T, P>(simd, pass, &job, next, &mut slots);
                next += BURST * T::LANES;
            }
            if next == last + T::LANES {
                continue;
            }
        }
        loop {
            let at = next.min(last);
            if job.prefetch {
                look_ahead::<T, P>(&job, 2 * next - start, 2 * T::LANES);
            }
            // All loads precede the stores, so an output may be an input.
            let Pair { here, partner } = match early && next >= last {
                true => end,
                false => fetch_ends::<S, T, P, MUTUAL>(simd, &job, at),
            };
            let mask = take_slots::<T, P>(job.mask, &mut slots, 2);
            let near = step::<S, T, P>(
                pass,
                Pair { here: here[0], partner: partner[0] },
                First::MAX,
                mask,
                0,
            );
            let far =
                step::<S, T, P>(pass, Pair { here: here[1], partner: partner[1] }, 0, mask, 1);
            job.outputs[0].store(at, near);
            job.outputs[1].store(at, far);
            if next >= last {
                break;
            }
            next += T::LANES;
        }
    }
}

/// A vector of the near end and one of the far end, with their partners.
#[inline(always)]
fn fetch_ends<S: Simd, T: Float, P: Pass, const MUTUAL: bool>(
    simd: S,
    job: &Job<T::Stored>,
    at: usize,
) -> Pair<[Loaded<T, S>; 2]> {
    let here = [fetch::<S, T, P>(simd, job, 0, at), fetch::<S, T, P>(simd, job, 1, at)];
    if MUTUAL {
        return Pair { here, partner: [here[1], here[0]] };
    }
    // Forward, the near end's partners are the far end.
    let ahead = if P::REVERSE { fetch::<S, T, P>(simd, job, 2, at) } else { here[1] };
    Pair { here, partner: [ahead, fetch::<S, T, P>(simd, job, 3, at)] }
}

/// Vectors of each end that are loaded before any is stored, where there are registers for them.
/// An allocator often puts the output a whole number of pages, plus one vector, from the input.
/// Each store then has the same offset in its page as the next load. The processor mistakes the two
/// for one address, and makes the load wait.
const BURST: usize = 4;

/// Runs [`BURST`] vectors of each end, from `at`.
#[inline(always)]
fn burst<S: Simd, T: Float, P: Pass>(
    simd: S,
    pass: P,
    job: &Job<T::Stored>,
    at: usize,
    slots: &mut usize,
) {
    let mut ends = [[T::Raw::<S>::splat(simd, Default::default()); BURST]; 2];
    for (vectors, run) in ends.iter_mut().zip(job.inputs[0]) {
        for (i, vector) in vectors.iter_mut().enumerate() {
            *vector = run.part(at, BURST * T::LANES).vector(simd, i);
        }
    }
    let masks = take_slots::<T, P>(job.mask, slots, 2 * BURST);
    let [near, far] = &mut ends;
    for (i, (near, far)) in near.iter_mut().zip(far).enumerate() {
        let (old_near, old_far) = ([*near; 2], [*far; 2]);
        *near = step::<S, T, P>(
            pass,
            Pair { here: old_near, partner: old_far },
            First::MAX,
            masks,
            2 * i,
        );
        *far =
            step::<S, T, P>(pass, Pair { here: old_far, partner: old_near }, 0, masks, 2 * i + 1);
    }
    for (vectors, run) in ends.into_iter().zip(job.outputs) {
        for (i, vector) in vectors.into_iter().enumerate() {
            run.part(at, BURST * T::LANES).store(i * T::LANES, vector);
        }
    }
}

/// [`Shape::Straight`] or [`Shape::Blend`].
#[inline(always)]
fn blend<S: Simd, T: Float, P: Pass>(simd: S, pass: P, job: &Job) {
    // A straight job has no `first` bits, so each of its vectors reads the same zeros.
    let (first, advance) = match job.shape {
        Shape::Blend { first } => (Span::of(first), T::LANES / 8),
        _ => (Span::of(&[0; 8]), 0),
    };
    let uses = Uses { inputs: P::INPUTS, runs: 3, outputs: 1 };
    let job = job.cut(uses, job.len.next_multiple_of(T::LANES));
    for row in 0..job.rows {
        let mut slots = row * job.mask_pitch;
        for vector in 0..job.len.div_ceil(T::LANES) {
            let at = row * job.pitch + vector * T::LANES;
            if job.prefetch {
                look_ahead::<T, P>(&job, at, T::LANES);
            }
            let first = read_bits::<T>(first, vector * advance);
            let here = fetch::<S, T, P>(simd, &job, 0, at);
            // In most vectors, all the partners lie behind, or all ahead.
            let partner = if first == 0 {
                fetch::<S, T, P>(simd, &job, 1, at)
            } else if first == (1 << T::LANES) - 1 {
                fetch::<S, T, P>(simd, &job, 2, at)
            } else {
                let ahead = fetch::<S, T, P>(simd, &job, 2, at);
                let behind = fetch::<S, T, P>(simd, &job, 1, at);
                [
                    mask_of(ahead[0], first).select(ahead[0], behind[0]),
                    mask_of(ahead[0], first).select(ahead[1], behind[1]),
                ]
            };
            let mask = take_slots::<T, P>(job.mask, &mut slots, 1);
            job.outputs[0].store(at, step::<S, T, P>(pass, Pair { here, partner }, first, mask, 0));
        }
    }
}

/// Prefetches `len` elements of every tensor, some way past `at`.
#[inline(always)]
fn look_ahead<T: Float, P: Pass>(job: &Job<T::Stored>, at: usize, len: usize) {
    for input in &job.inputs[..P::INPUTS] {
        input[0].prefetch(at + AHEAD / size_of::<T>(), len);
    }
    job.outputs[0].prefetch(at + AHEAD / size_of::<T>(), len);
}

/// Loads a vector from one run of each input that the pass has.
#[inline(always)]
fn fetch<S: Simd, T: Float, P: Pass>(
    simd: S,
    job: &Job<T::Stored>,
    run: usize,
    at: usize,
) -> Loaded<T, S> {
    let mut vectors = [T::Raw::<S>::splat(simd, Default::default()); 2];
    for (vector, runs) in vectors.iter_mut().zip(&job.inputs).take(P::INPUTS) {
        *vector = runs[run].load(simd, at);
    }
    vectors
}

/// The next `count` slots of the mask from byte `at`, which it moves past them. A slot holds the
/// bits of one vector: two planes, each with a bit for every lane.
#[inline(always)]
fn take_slots<'a, T: Float, P: Pass>(mask: Bits<'a>, at: &mut usize, count: usize) -> Bits<'a> {
    let bytes = count * T::LANES / 4;
    let at = std::mem::replace(at, *at + bytes);
    match P::MASK {
        MaskUse::None => Bits::NONE,
        MaskUse::Read => Bits { read: mask.read.part(at, bytes), write: Span::EMPTY },
        MaskUse::Write => Bits { read: Span::EMPTY, write: mask.write.part(at, bytes) },
    }
}

/// Applies the pass to one vector of each input and its partner, with one `slot` of `mask`.
#[inline(always)]
fn step<S: Simd, T: Float, P: Pass>(
    pass: P,
    Pair { here, partner }: Pair<Loaded<T, S>>,
    first: First,
    mask: Bits,
    slot: usize,
) -> T::Raw<S> {
    let at = slot * T::LANES / 4;
    // Bytes in one plane of the slot.
    let plane = T::LANES / 8;
    let inputs =
        [Pair { here: here[0], partner: partner[0] }, Pair { here: here[1], partner: partner[1] }];
    let mut step = Step::<S, T> { inputs, first, piece: [0; 2] };
    if P::MASK == MaskUse::Read {
        step.piece = [read_bits::<T>(mask.read, at), read_bits::<T>(mask.read, at + plane)];
    }
    let result = pass.step(&mut step);
    if P::MASK == MaskUse::Write {
        let bits = step.piece[0] | step.piece[1] << T::LANES;
        mask.write.skip(at).copy_from(Span::of(&bits.to_le_bytes()[..2 * plane]));
    }
    result
}

/// A bit for each lane.
#[inline(always)]
fn read_bits<T: Float>(from: Span<u8>, at: usize) -> u64 {
    let mut bytes = [0; 8];
    SpanMut::of_mut(&mut bytes).copy_from(from.part(at, T::LANES / 8));
    u64::from_le_bytes(bytes)
}
