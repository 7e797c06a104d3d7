//! Numbers as the states of a sum.

use fearless_simd::{f32x16, f64x8, i16x32, i32x16, i64x8};

use super::{Partial, SHORT_ROW, State};
use crate::driver::{Span, SpanMut};
use crate::simd::{
    Select, Simd, SimdBase, SimdElement, SimdLevel, VECTOR_BYTES, dispatch, mask_of,
};
use crate::tensor::dtype::Element;

/// A type that sums are kept in.
pub trait Number: State + SimdElement + Element {
    type Sums<S: Simd>: SimdBase<S, Element = Self>;
    /// The 64-bit type of its kind.
    type Wide: Number + From<Self>;

    fn to_f64(self) -> f64;
    fn to_i64(self) -> i64;
}

macro_rules! numbers {
    ($($type:ty: $vector:ident, $wide:ty, $plus:path;)+) => {$(
        impl State for $type {
            /// As in torch, a sum is therefore never -0.
            const START: Self = 0 as Self;

            #[inline(always)]
            fn combine(self, other: Self) -> Self {
                $plus(self, other)
            }
        }

        impl Number for $type {
            type Sums<S: Simd> = $vector<S>;
            type Wide = $wide;

            #[inline(always)]
            fn to_f64(self) -> f64 {
                self as f64
            }

            #[inline(always)]
            fn to_i64(self) -> i64 {
                self as i64
            }
        }
    )+};
}

numbers! {
    f32: f32x16, f64, std::ops::Add::add;
    f64: f64x8, f64, std::ops::Add::add;
    i16: i16x32, i64, i16::wrapping_add;
    i32: i32x16, i64, i32::wrapping_add;
    i64: i64x8, i64, i64::wrapping_add;
}

impl<N: Number> Partial for N {
    type Total = N::Wide;
    type Lanes<S: Simd> = N::Sums<S>;
    const LANES: usize = VECTOR_BYTES / size_of::<N>();
    /// A 16-bit sum only ever counts. Seven steps of 4,096 terms are the most that fit in it.
    const STEPS: usize = if size_of::<N>() == 2 { 7 } else { 32 };

    #[inline(always)]
    fn load<S: Simd>(simd: S, from: Span<N>, at: usize) -> N::Sums<S> {
        from.load(simd, at)
    }

    #[inline(always)]
    fn store<S: Simd>(lanes: N::Sums<S>, to: SpanMut<N>, at: usize) {
        to.store(at, lanes);
    }

    #[inline(always)]
    fn merge<S: Simd>(a: N::Sums<S>, b: N::Sums<S>) -> N::Sums<S> {
        a + b
    }

    #[inline(always)]
    fn choose<S: Simd>(bits: u64, a: N::Sums<S>, b: N::Sums<S>) -> N::Sums<S> {
        mask_of(a, bits).select(a, b)
    }

    #[inline(always)]
    fn fold<S: Simd>(lanes: N::Sums<S>, _: usize) -> N {
        lanes.reduce_sum()
    }

    #[inline(never)]
    fn fold_rows(level: SimdLevel, rows: Span<N>, [len, _]: [usize; 2], sums: SpanMut<N>) {
        dispatch!(level, |simd| match len {
            1 => sum_rows::<_, N, 1>(simd, rows, sums),
            2 => sum_rows::<_, N, 2>(simd, rows, sums),
            3 => sum_rows::<_, N, 3>(simd, rows, sums),
            4 => sum_rows::<_, N, 4>(simd, rows, sums),
            5 => sum_rows::<_, N, 5>(simd, rows, sums),
            6 => sum_rows::<_, N, 6>(simd, rows, sums),
            7 => sum_rows::<_, N, 7>(simd, rows, sums),
            _ => sum_rows::<_, N, SHORT_ROW>(simd, rows, sums),
        });
    }
}

/// Sums rows of `LEN` terms that lie end to end.
///
/// ```text
/// for row:
///     sums[row] = 0 + terms[row * LEN] + ... + terms[row * LEN + LEN - 1]
/// ```
#[inline(always)]
fn sum_rows<S: Simd, N: Number, const LEN: usize>(simd: S, terms: Span<N>, sums: SpanMut<N>) {
    let rows = sums.len();
    let lanes = N::LANES;
    let zero = N::start(simd);
    let whole = if LEN.is_power_of_two() { rows / lanes } else { 0 };
    // Adding neighbours halves the number of vectors, until one holds a sum in each lane.
    for index in 0..whole {
        let mut vectors = [zero; LEN];
        let terms = terms.chunk(index, lanes * LEN);
        for (i, vector) in vectors.iter_mut().enumerate() {
            *vector = terms.load(simd, i * lanes);
        }
        for round in 1..=LEN.ilog2() {
            for i in 0..LEN >> round {
                let (even, odd) = vectors[2 * i].deinterleave(vectors[2 * i + 1]);
                vectors[i] = even + odd;
            }
        }
        sums.chunk(index, lanes).store(0, vectors[0] + zero);
    }
    // With the length a constant, the compiler vectorises this across rows.
    let rest = terms.arrays::<LEN>().part(whole * lanes, rows - whole * lanes);
    let sums = sums.skip(whole * lanes);
    sums.set_each(1, rest, |row| row.iter().copied().fold(N::START, N::combine));
}
