//! Sums that overflow on the way to a result that fits.
//!
//! Added in pairs, the float32 terms `[0, -3e38, 3e38, 3e38]` give infinity, though their sum is
//! 3e38. So sums are watched as they are finished, and those that are not finite are taken again
//! with more range.

use std::sync::atomic::{AtomicBool, Ordering};

use super::results::Results;
use symsum_base::driver::reduce::{Finish, Number};
use symsum_base::driver::{Span, SpanMut, map};
use symsum_base::runtime::context::Context;
use symsum_base::runtime::scratch::filled_buffer;
use symsum_base::simd::{Key, dispatch};
use symsum_base::tensor::dtype::with_width;
use symsum_base::tensor::error::Result;
use symsum_base::tensor::view::{View, ViewMut};

/// Finishes sums, and notes whether any was infinite or NaN.
pub(super) struct Watched {
    pub results: Results,
    pub saw_non_finite: AtomicBool,
}

impl Watched {
    fn watch<N: Number>(&self, sums: Span<N>) {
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
    fn finish(&self, output: usize, totals: &[N::Wide], results: SpanMut<u8>) {
        self.watch(Span::of(totals));
        Finish::<N>::finish(&self.results, output, totals, results);
    }

    fn finish_partial(&self, output: usize, sums: &[N], results: SpanMut<u8>) -> bool {
        self.watch(Span::of(sums));
        self.results.finish_partial(output, sums, results)
    }

    fn as_states<'a>(&self, results: SpanMut<'a, u8>) -> Option<SpanMut<'a, N>> {
        self.results.as_states(results)
    }

    fn inspect(&self, sums: Span<N>) {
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
    let sizes = out.as_view().sizes().to_vec();
    let dtype = out.as_view().dtype();
    let len = out.as_view().len();
    let purpose = || "add up large terms".to_string();
    let mut wide = filled_buffer(len, 0f64, purpose)?;
    sum_again(&mut ViewMut::new(&mut wide, &sizes)?)?;
    let mut again = filled_buffer(len * dtype.size(), 0u8, purpose)?;
    let rounded = Results::new(dtype, context.simd);
    rounded.write_each(&wide, SpanMut::of_mut(&mut again), |sum| sum * factor);

    let mut merged = filled_buffer(len * dtype.size(), 0u8, purpose)?;
    map::copy(context, out.as_view(), &mut ViewMut::of_bytes(&mut merged, dtype).reshape(&sizes));
    with_width!(dtype.size(), |K| {
        let (first, to) = SpanMut::both(&mut merged);
        let again = Span::of(&again).cast::<K>();
        for at in
            (0..len).filter(|&at| first.cast::<K>().get(at) & K::MAX >= K::wrap(dtype.infinity()))
        {
            to.cast().set(at, again.get(at));
        }
    });
    map::copy(context, &View::of_bytes(&merged, dtype).reshape(&sizes), out);
    Ok(())
}
