//! Elements of any dtype as signed integers in the same order.

use symsum_base::driver::{Span, SpanMut};
use symsum_base::simd::{Key, SimdLevel, dispatch};
use symsum_base::tensor::dtype::{DType, with_width};
use symsum_base::tensor::view::View;

/// Keys that are made at a time.
pub(super) const CHUNK: usize = 256;

/// Some contiguous elements. Both zeros have one key. So have all NaNs, and it follows infinity's.
#[derive(Clone, Copy)]
pub(super) struct Keys<'a> {
    pub span: Span<'a, u8>,
    pub dtype: DType,
    /// Whether the keys run the other way.
    pub descending: bool,
    pub level: SimdLevel,
}

impl<'a> Keys<'a> {
    /// The ascending keys of a contiguous tensor.
    pub fn of(x: &'a View, level: SimdLevel) -> Self {
        Self { span: x.span(), dtype: x.dtype(), descending: false, level }
    }

    pub fn len(self) -> usize {
        self.span.len() / self.dtype.size()
    }

    /// The ascending key of NaN, if the dtype has that.
    pub fn nan(self) -> Option<i64> {
        self.dtype.is_float().then(|| self.dtype.infinity() + 1)
    }

    /// Makes the keys from `start` on. `K` is wider than a byte, and no narrower than the dtype.
    pub fn read<K: Key>(self, start: usize, keys: &mut [K]) {
        let (len, to) = (keys.len(), SpanMut::of_mut(keys));
        let (flip, nan) = (-i64::from(self.descending), self.nan());
        if self.dtype == DType::U8 {
            return to
                .set_each(1, self.span.part(start, len), |byte| K::wrap(i64::from(byte) ^ flip));
        }
        with_width!(self.dtype.size(), |T| if size_of::<T>() <= size_of::<K>() {
            let (from, flip) = (self.span.cast::<T>().part(start, len), T::wrap(flip));
            dispatch!(self.level, |_simd| convert(from, nan.map(T::wrap), flip, to))
        })
    }

    /// Visits all the keys a chunk at a time, with the position of each chunk's first.
    #[inline(always)]
    pub fn chunks<K: Key>(self, mut visit: impl FnMut(usize, &[K])) {
        let (mut buffer, len) = ([K::default(); CHUNK], self.len());
        for start in (0..len).step_by(CHUNK) {
            let keys = &mut buffer[..CHUNK.min(len - start)];
            self.read(start, keys);
            visit(start, keys);
        }
    }

    /// The least key, and how far above it the greatest is. There must be some.
    pub fn range(self) -> (i64, u64) {
        let (mut low, mut high) = (i64::MAX, i64::MIN);
        self.chunks(|_, keys: &[i64]| {
            (low, high) = dispatch!(self.level, |_simd| {
                keys.iter().fold((low, high), |(low, high), &key| (low.min(key), high.max(key)))
            });
        });
        (low, high.abs_diff(low))
    }
}

/// Its arguments are its own copies, which no store can reach, so that the loops vectorise.
#[inline(always)]
fn convert<T: Key, K: Key>(from: Span<T>, nan: Option<T>, flip: T, to: SpanMut<K>) {
    let widen = move |key: T| K::wrap((key ^ flip).into());
    let Some(nan) = nan else { return to.set_each(1, from, widen) };
    to.set_each(1, from, move |bits| {
        let size = bits & T::MAX;
        let signed = if bits < T::default() { T::default() - size } else { size };
        widen(if size >= nan { nan } else { signed })
    })
}
