//! Whether any element is true, or all are.
//!
//! ```text
//! for each term:
//!     found |= term != 0          (for all: term == 0)
//! result = found                  (for all: not found)
//! ```
//!
//! Both are thus a search, which tests 64 bytes at a time. It stops reading once all the results of a
//! patch have found something.

use fearless_simd::i8x64;
use fearless_simd::prelude::*;

use crate::fields::{Fields, move_fields};
use symsum_base::driver::reduce::{Finish, Partial, Reducer, Reduction, SHORT_ROW, State};
use symsum_base::driver::{Span, SpanMut};
use symsum_base::runtime::context::Context;
use symsum_base::simd::{SimdLevel, dispatch};
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::error::Result;
use symsum_base::tensor::view::{View, ViewMut};

/// Writes whether any element of `x` is not zero, over `dims` as [`sum`](crate::sum) does. Both
/// tensors are `Bool` or `U8`. It stops reading when it knows.
pub fn any(context: &Context, x: &View, dims: &[isize], out: &mut ViewMut) -> Result<()> {
    run(context, Seek { zeros: false }, x, dims, out)
}

/// As [`any`], for whether none is zero.
pub fn all(context: &Context, x: &View, dims: &[isize], out: &mut ViewMut) -> Result<()> {
    run(context, Seek { zeros: true }, x, dims, out)
}

fn run(context: &Context, seek: Seek, x: &View, dims: &[isize], out: &mut ViewMut) -> Result<()> {
    for (name, view) in [("x", x), ("out", out.as_view())] {
        view.expect_kind(name, matches!(view.dtype(), DType::Bool | DType::U8), "Bool or U8")?;
    }
    Reduction::new(x, dims)?.run(context, seek, &seek, &mut [out])
}

/// Looks for zeros, or for anything else.
#[derive(Clone, Copy)]
struct Seek {
    zeros: bool,
}

/// -1 once one has been found, and 0 before.
type Found = Fields<i8, 1, Seek>;

impl State for Found {
    const START: Self = Self::new([0]);

    #[inline(always)]
    fn combine(self, other: Self) -> Self {
        Self::new([self.0[0] | other.0[0]])
    }
}

impl Partial for Found {
    type Total = Self;
    type Lanes<S: Simd> = [i8x64<S>; 1];
    const LANES: usize = 64;
    const SETTLES: bool = true;
    move_fields!();

    #[inline(always)]
    fn merge<S: Simd>([a]: [i8x64<S>; 1], [b]: [i8x64<S>; 1]) -> [i8x64<S>; 1] {
        [a | b]
    }

    #[inline(always)]
    fn is_settled(self) -> bool {
        self.0[0] != 0
    }

    #[inline(always)]
    fn fold<S: Simd>([lanes]: [i8x64<S>; 1], _: usize) -> Self {
        Self::new([-i8::from(lanes.simd_lt(0).any_true())])
    }

    #[inline(never)]
    fn fold_rows(level: SimdLevel, rows: Span<Self>, [len, _]: [usize; 2], found: SpanMut<Self>) {
        dispatch!(level, |_simd| match len {
            1 => fold_rows::<1>(rows, found),
            2 => fold_rows::<2>(rows, found),
            3 => fold_rows::<3>(rows, found),
            4 => fold_rows::<4>(rows, found),
            5 => fold_rows::<5>(rows, found),
            6 => fold_rows::<6>(rows, found),
            7 => fold_rows::<7>(rows, found),
            _ => fold_rows::<SHORT_ROW>(rows, found),
        });
    }
}

/// With the length a constant, the compiler vectorises this across rows.
#[inline(always)]
fn fold_rows<const LEN: usize>(rows: Span<Found>, found: SpanMut<Found>) {
    let rows = rows.arrays::<LEN>().part(0, found.len());
    found.set_each(1, rows, |row| row.into_iter().fold(Found::START, Found::combine));
}

impl Reducer for Seek {
    type Element = i8;
    type Raw<S: Simd> = i8x64<S>;
    type Partial = Found;

    #[inline(always)]
    fn add<S: Simd>(self, [found]: [i8x64<S>; 1], x: i8x64<S>, _: usize) -> [i8x64<S>; 1] {
        [found | (x.simd_eq(0).to_vector() ^ -i8::from(!self.zeros))]
    }
}

impl Finish<Found> for Seek {
    fn finish(&self, _: usize, totals: &[Found], results: SpanMut<u8>) {
        let zeros = self.zeros;
        results.set_each(1, Span::of(totals), |found| u8::from(found.is_settled() != zeros));
    }

    fn finish_partial(&self, output: usize, states: &[Found], results: SpanMut<u8>) -> bool {
        self.finish(output, states, results);
        true
    }
}
