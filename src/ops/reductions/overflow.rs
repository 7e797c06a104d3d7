//! Sums that overflow on the way to a result that fits.
//!
//! Added in pairs, the float32 terms `[0, -3e38, 3e38, 3e38]` give infinity, though their sum is
//! 3e38. So sums are watched as they are finished, and those that are not finite are taken again
//! with more range.

use std::sync::atomic::{AtomicBool, Ordering};

use super::results::Results;
use crate::driver::reduce::{Finish, Number};
use crate::driver::{Tile, TileMut};
use crate::ops::elementwise::classify;
use crate::ops::search::{Class, Comparison, Matches, Predicate, Value};
use crate::runtime::context::Context;
use crate::runtime::scratch::filled_buffer;
use crate::simd::dispatch;
use crate::tensor::error::Result;
use crate::tensor::view::{View, ViewMut};

/// Finishes sums, and notes whether any was infinite or NaN.
pub(super) struct Watched {
    pub results: Results,
    pub saw_non_finite: AtomicBool,
}

impl Watched {
    fn watch<N: Number>(&self, sums: Tile<N>) {
        if !N::DTYPE.is_float() {
            return;
        }
        let both = |finite, at| finite & sums.get(at).to_f64().is_finite();
        if !dispatch!(self.results.level, |_simd| (0..sums.len()).fold(true, both)) {
            self.saw_non_finite.store(true, Ordering::Relaxed);
        }
    }
}

impl<N: Number> Finish<N> for Watched {
    fn finish(&self, output: usize, totals: &[N::Wide], results: TileMut<u8>) {
        self.watch(Tile::of(totals));
        Finish::<N>::finish(&self.results, output, totals, results);
    }

    fn finish_partial(&self, output: usize, sums: &[N], results: TileMut<u8>) -> bool {
        self.watch(Tile::of(sums));
        self.results.finish_partial(output, sums, results)
    }

    fn as_states<'a>(&self, results: TileMut<'a, u8>) -> Option<TileMut<'a, N>> {
        self.results.as_states(results)
    }

    fn inspect(&self, sums: Tile<N>) {
        self.watch(sums);
    }
}

/// Replaces each element of `out` that is not finite with `factor` times what `sum_again` writes to
/// a float64 tensor of that shape. The others keep their bits, whatever their neighbours hold.
pub(super) fn redo_non_finite(
    context: &Context,
    out: &mut ViewMut,
    factor: f64,
    sum_again: impl FnOnce(&mut ViewMut) -> Result<()>,
) -> Result<()> {
    let (sizes, dtype) = (out.as_view().sizes().to_vec(), out.as_view().dtype());
    let (len, purpose) = (out.as_view().len(), || "add up large terms".to_string());
    let mut wide = filled_buffer(len, 0f64, purpose)?;
    let mut wide = ViewMut::new(&mut wide, &sizes)?;
    sum_again(&mut wide)?;

    let mut finite = filled_buffer(len, false, purpose)?;
    let mut finite = ViewMut::new(&mut finite, &sizes)?;
    classify(context, out.as_view(), Class::Finite, &mut finite)?;
    let others = Predicate(Comparison::Eq, Value::Int(0));
    let others = Matches::find(context, finite.as_view(), others)?;

    let count = others.len();
    let mut sums = filled_buffer(count, 0f64, purpose)?;
    others.gather(context, wide.as_view(), 0, &mut ViewMut::new(&mut sums, &[count])?)?;
    let mut bytes = filled_buffer(count * dtype.size(), 0u8, purpose)?;
    let rounded = Results::new(dtype, context.simd);
    rounded.write_each(&sums, TileMut::of_mut(&mut bytes), |sum| sum * factor);
    others.scatter(context, &View::of_bytes(&bytes, dtype), out, 0)
}
