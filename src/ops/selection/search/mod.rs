//! Finding and counting elements.
//!
//! A [`predicate`] becomes a range of keys, a [`scan`] tests each element against it, and
//! [`decode`] turns the bits into indices.

pub(super) mod decode;
pub(super) mod predicate;
mod scan;

use decode::Segment;
pub use predicate::{Class, Comparison, Predicate, Value};
pub(super) use scan::SEGMENT;
use scan::{Record, WORDS, scan};
use symsum_base::driver::Shared;
use symsum_base::runtime::context::Context;
use symsum_base::runtime::cost::Cost;
use symsum_base::runtime::scratch::{filled_buffer, large_buffer};
use symsum_base::simd::dispatch;
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::error::Result;
use symsum_base::tensor::layout::{self, Axis, Dims};
use symsum_base::tensor::view::{View, ViewMut};

/// The number of elements of `x` that meet `predicate`.
pub fn count(context: &Context, x: &View, predicate: Predicate) -> usize {
    if x.is_empty() {
        return 0;
    }
    let once = x.distinct();
    let order = layout::memory_order(once.sizes(), once.strides());
    x.len() / once.len() * scan(context, &once, &order, predicate.keys(x.dtype()), None)
}

/// The elements of a tensor that met a predicate, as one bit for each.
///
/// Their number is known before their indices are written, so the caller can allocate for them.
/// The tensor is read only once: whatever happens to it afterwards, the two agree.
///
/// ```
/// use symsum::{Comparison, Context, Matches, Predicate, Value, View, ViewMut};
///
/// let (context, x) = (Context::new()?, View::new(&[5, 0, 7, 0, 0, 9], &[2, 3])?);
/// let matches = Matches::find(&context, &x, Predicate(Comparison::Gt, Value::Int(5)))?;
/// let mut coordinates = vec![0i64; matches.len() * 2];
/// matches.write_coordinates(&context, &mut ViewMut::new(&mut coordinates, &[matches.len(), 2])?)?;
/// assert_eq!(coordinates, [0, 2, 1, 2]);
/// # Ok::<(), symsum::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Matches {
    pub(super) sizes: Dims,
    pub(super) bits: Vec<u64>,
    /// The number of matches before each segment, and then in all.
    pub(super) starts: Vec<usize>,
}

impl Matches {
    /// Tests every element of `x`. Fails only if there is no memory for a bit for each element.
    pub fn find(context: &Context, x: &View, predicate: Predicate) -> Result<Self> {
        let words = x.len().div_ceil(64);
        let segments = x.len().div_ceil(SEGMENT);
        let purpose = || format!("search {} elements", x.len());
        let mut bits = large_buffer(words, purpose)?;
        let mut starts = large_buffer(segments + 1, purpose)?;
        starts.push(0);
        if !x.is_empty() {
            let order: Dims = (0..x.sizes().len()).collect();
            // SAFETY: each segment sets its own words and its own count, and so all are set.
            unsafe {
                let record = Record {
                    bits: Shared::new(bits.spare_capacity_mut()),
                    counts: Shared::new(starts.spare_capacity_mut()),
                };
                scan(context, x, &order, predicate.keys(x.dtype()), Some(record));
                bits.set_len(words);
                starts.set_len(segments + 1);
            }
        }
        for segment in 1..starts.len() {
            starts[segment] += starts[segment - 1];
        }
        Ok(Self { sizes: Dims::from_slice(x.sizes()), bits, starts })
    }

    /// No element of a tensor of shape `sizes`.
    #[doc(hidden)]
    pub fn none(sizes: &[usize]) -> Result<Self> {
        let len: usize = sizes.iter().product();
        let purpose = || format!("search {len} elements");
        let bits = filled_buffer(len.div_ceil(64), 0, purpose)?;
        let starts = filled_buffer(len.div_ceil(SEGMENT) + 1, 0, purpose)?;
        Ok(Self { sizes: Dims::from_slice(sizes), bits, starts })
    }

    /// How many elements matched.
    pub fn len(&self) -> usize {
        self.starts[self.starts.len() - 1]
    }

    /// Whether none did.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Writes each match's row-major position to `out`, an `I64` tensor of shape `[len]`.
    pub fn write_flat(&self, context: &Context, out: &mut ViewMut) -> Result<()> {
        out.as_view().expect_shape("out", &[self.len()])?;
        self.write(context, &[Axis::UNIT], out)
    }

    /// Writes each match's coordinates, in row-major order, to `out`, an `I64` tensor of shape
    /// `[len, rank]`. It is fastest with strides `[1, len]`, as `torch.nonzero` has.
    pub fn write_coordinates(&self, context: &Context, out: &mut ViewMut) -> Result<()> {
        out.as_view().expect_shape("out", &[self.len(), self.sizes.len()])?;
        let column =
            |(axis, &size)| Axis::new(size, [out.as_view().strides()[1].wrapping_mul(axis)]);
        self.write(context, &self.sizes.iter().enumerate().map(column).collect::<Vec<_>>(), out)
    }

    /// A segment's bits, and how many are set.
    pub(super) fn segment(&self, segment: usize) -> Segment<'_> {
        let words = &self.bits[segment * WORDS..self.bits.len().min((segment + 1) * WORDS)];
        Segment { words, count: self.starts[segment + 1] - self.starts[segment] }
    }

    /// Writes a row of `out` for each match: its coordinates along `axes`.
    fn write(&self, context: &Context, axes: &[Axis<1>], out: &ViewMut) -> Result<()> {
        // SAFETY: the caller has borrowed `out` exclusively, and each segment writes its own rows.
        let to = unsafe { Shared::of(out) };
        let out = out.as_view();
        out.expect_dtype("out", DType::I64)?;
        if out.is_empty() {
            return Ok(());
        }
        let pitch = out.strides()[0];
        let segments = self.starts.len() - 1;
        context.run(
            segments,
            Cost::of_bytes(SEGMENT / 8 + 8 * out.len() / segments),
            &|segments| {
                let mut offsets = decode::NO_OFFSETS;
                let mut remainders = decode::NO_OFFSETS;
                let to = to.span().cast();
                for segment in segments {
                    let mut done = self.starts[segment];
                    dispatch!(context.simd, |simd| {
                        decode::each_chunk(
                            simd,
                            self.segment(segment),
                            &mut offsets,
                            #[inline(always)]
                            |start, found| {
                                let mut table =
                                    decode::Table { span: to.skip(done * pitch), pitch };
                                decode::coordinates(
                                    found,
                                    &mut remainders,
                                    segment * SEGMENT + start,
                                    axes,
                                    &mut table,
                                );
                                done += found.len();
                            },
                        )
                    });
                }
            },
        );
        Ok(())
    }
}
