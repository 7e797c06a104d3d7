//! From sums to results: scaling, and rounding to the output's dtype.

use symsum_base::driver::reduce::{Finish, Number};
use symsum_base::driver::{Span, SpanMut};
use symsum_base::simd::{Float, Real, SimdLevel, dispatch};
use symsum_base::tensor::dtype::{DType, Element, with_float, with_width};

/// Results that are converted at a time, in a buffer on the stack.
const CHUNK: usize = 256;

/// What turns a sum into a result.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scale {
    /// How often each term is repeated.
    Times(usize),
    /// The number of terms, for a mean.
    Over(usize),
}

pub(super) struct Results {
    pub dtype: DType,
    pub scale: Scale,
    pub level: SimdLevel,
}

impl Results {
    /// For numbers that need only be converted to `dtype`.
    pub fn new(dtype: DType, level: SimdLevel) -> Self {
        Self { dtype, scale: Scale::Times(1), level }
    }

    /// Writes the number that `value` makes of each state.
    pub fn write_each<T: Copy, N: Number>(
        &self,
        states: &[T],
        results: SpanMut<u8>,
        value: impl Fn(T) -> N,
    ) {
        let mut buffer = [N::START; CHUNK];
        let bytes = self.dtype.size();
        for (chunk, states) in states.chunks(CHUNK).enumerate() {
            let to = SpanMut::of_mut(&mut buffer);
            dispatch!(self.level, |_simd| to.set_each(1, Span::of(states), &value));
            self.write(
                &buffer[..states.len()],
                results.part(chunk * CHUNK * bytes, states.len() * bytes),
            );
        }
    }

    /// Whether sums of type `N` are already what the output holds.
    fn takes<N: Element>(&self) -> bool {
        N::DTYPE == self.dtype && matches!(self.scale, Scale::Times(1) | Scale::Over(1))
    }

    fn write<N: Number>(&self, sums: &[N], results: SpanMut<u8>) {
        let sums = Span::of(sums);
        match self.scale {
            _ if self.takes::<N>() => results.cast().copy_from(sums),
            Scale::Times(n) if !self.dtype.is_float() => with_width!(self.dtype.size(), |I| {
                results.cast().set_each(1, sums, |sum| sum.to_i64().wrapping_mul(n as i64) as I);
            }),
            _ => with_float!(self.dtype, |F| self.round::<N, F>(sums, results)),
        }
    }

    fn round<N: Number, F: Float>(&self, sums: Span<N>, results: SpanMut<u8>) {
        dispatch!(self.level, |simd| if F::IS_HALF {
            let mut buffer = [F::Real::default(); CHUNK];
            let (wide, to) = SpanMut::both(&mut buffer);
            for start in (0..sums.len()).step_by(CHUNK) {
                let sums = sums.part(start, CHUNK.min(sums.len() - start));
                self.scale(sums, to);
                for at in (0..sums.len()).step_by(F::LANES) {
                    results.cast().store_some(start + at, F::narrow(wide.load(simd, at)));
                }
            }
        } else {
            self.scale::<N, F::Real>(sums, results.cast());
        });
    }

    #[inline(always)]
    fn scale<N: Number, R: Real>(&self, sums: Span<N>, to: SpanMut<R>) {
        let single = N::DTYPE == DType::F32 && R::DTYPE == DType::F32;
        match self.scale {
            Scale::Times(n) => to.set_each(1, sums, |sum| R::from_f64(sum.to_f64() * n as f64)),
            // Dividing in float32 is twice as fast, and rounds the same while `n` is exact.
            Scale::Over(n) if single && n <= 1 << f32::MANTISSA_DIGITS => {
                to.set_each(1, sums, |sum| R::from_f64((sum.to_f64() as f32 / n as f32).into()));
            }
            Scale::Over(n) => to.set_each(1, sums, |sum| R::from_f64(sum.to_f64() / n as f64)),
        }
    }
}

impl<N: Number> Finish<N> for Results {
    fn finish(&self, _: usize, totals: &[N::Wide], results: SpanMut<u8>) {
        self.write(totals, results);
    }

    fn finish_partial(&self, _: usize, sums: &[N], results: SpanMut<u8>) -> bool {
        self.write(sums, results);
        true
    }

    fn as_states<'a>(&self, results: SpanMut<'a, u8>) -> Option<SpanMut<'a, N>> {
        self.takes::<N>().then(|| results.cast())
    }
}
