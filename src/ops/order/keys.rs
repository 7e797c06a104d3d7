//! Elements of any dtype as signed integers in the same order.
//!
//! ```text
//! for each element:
//!     key = the element, if it is an integer
//!     key = the bits of its magnitude, negated if its sign is set, if it is a float
//!     if descending:  key = !key
//! ```
//!
//! Keys are made a chunk at a time, so what uses them is compiled for a few widths, not for each
//! dtype.

use symsum_base::driver::{Span, SpanMut};
use symsum_base::simd::{Key, SimdLevel, dispatch};
use symsum_base::tensor::dtype::{DType, with_width};
use symsum_base::tensor::view::View;

/// Keys that are made at a time.
pub(super) const CHUNK: usize = 256;

/// Some contiguous elements, to be read as keys. -0.0 and 0.0 have the same key. All NaNs share a
/// key too, which is the next after infinity's.
#[derive(Clone, Copy)]
pub(super) struct Keys<'a> {
    pub span: Span<'a, u8>,
    pub dtype: DType,
    /// Whether the keys run the other way.
    pub descending: bool,
    pub level: SimdLevel,
}

/// The range that some keys lie in.
#[derive(Clone, Copy)]
pub(super) struct KeyRange {
    /// The least key.
    pub low: i64,
    /// How far above that the greatest is.
    pub distance: u64,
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
        let len = keys.len();
        let to = SpanMut::of_mut(keys);
        let flip = -i64::from(self.descending);
        let nan = self.nan();
        if self.dtype == DType::U8 {
            return to
                .set_each(1, self.span.part(start, len), |byte| K::wrap(i64::from(byte) ^ flip));
        }
        with_width!(self.dtype.size(), |T| if size_of::<T>() <= size_of::<K>() {
            let from = self.span.cast::<T>().part(start, len);
            let flip = T::wrap(flip);
            dispatch!(self.level, |_simd| convert(from, nan.map(T::wrap), flip, to))
        })
    }

    /// Visits all the keys a chunk at a time, with the position of each chunk's first.
    #[inline(always)]
    pub fn chunks<K: Key>(self, mut visit: impl FnMut(usize, &[K])) {
        let mut buffer = [K::default(); CHUNK];
        let len = self.len();
        for start in (0..len).step_by(CHUNK) {
            let keys = &mut buffer[..CHUNK.min(len - start)];
            self.read(start, keys);
            visit(start, keys);
        }
    }

    /// The range of the keys, of which there must be at least one.
    pub fn range(self) -> KeyRange {
        let mut low = i64::MAX;
        let mut high = i64::MIN;
        self.chunks(|_, keys: &[i64]| {
            (low, high) = dispatch!(self.level, |_simd| {
                keys.iter().fold((low, high), |(low, high), &key| (low.min(key), high.max(key)))
            });
        });
        KeyRange { low, distance: high.abs_diff(low) }
    }
}

/// Makes keys from bits. `nan` is the key of NaN if they are floats, and `flip` is all ones if the
/// order descends.
///
/// It takes everything by value: the compiler then knows that no store changes an argument, and
/// vectorises the loops.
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
