//! Finding and counting elements.
//!
//! A [`predicate`] becomes a range of keys, a [`scan`] tests each element against it, and
//! [`decode`] turns the bits into indices, or [`transfer`] moves the elements that they select.

mod decode;
mod mark;
mod moves;
mod predicate;
mod scan;
mod take;
mod transfer;

pub use mark::{classify, mark};
pub use predicate::{Class, Comparison, Predicate, Value};
use scan::{BLOCK, WORDS, scan};
pub use take::take;
pub use transfer::masked_fill;

use crate::driver::Shared;
use crate::runtime::scratch::large_buffer;
use crate::simd::dispatch;
use crate::tensor::layout::{self, Axis, Dims};
use crate::{Context, DType, Result, View, ViewMut};

/// The number of elements of `x` that meet `predicate`.
pub fn count(context: &Context, x: &View, predicate: Predicate) -> usize {
    if x.is_empty() {
        return 0;
    }
    let once = x.distinct();
    let order = layout::memory_order(once.sizes(), once.strides());
    x.len() / once.len() * scan(context, &once, &order, predicate.keys(x.dtype()), None)
}

/// The elements of a tensor that met a predicate, as a bit each.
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
    sizes: Dims,
    bits: Vec<u64>,
    /// The number of matches before each block, and then in all.
    starts: Vec<usize>,
}

impl Matches {
    /// Tests every element of `x`. Fails only if there is no memory for a bit an element.
    pub fn find(context: &Context, x: &View, predicate: Predicate) -> Result<Self> {
        let (words, blocks) = (x.len().div_ceil(64), x.len().div_ceil(BLOCK));
        let purpose = || format!("search {} elements", x.len());
        let mut bits = large_buffer(words, purpose)?;
        let mut starts = large_buffer(blocks + 1, purpose)?;
        starts.push(0);
        if !x.is_empty() {
            let order: Dims = (0..x.sizes().len()).collect();
            // SAFETY: each block sets its own words and its own count, and so all are set.
            unsafe {
                let record = (
                    Shared::new(bits.spare_capacity_mut()),
                    Shared::new(starts.spare_capacity_mut()),
                );
                scan(context, x, &order, predicate.keys(x.dtype()), Some(record));
                bits.set_len(words);
                starts.set_len(blocks + 1);
            }
        }
        for block in 1..starts.len() {
            starts[block] += starts[block - 1];
        }
        Ok(Self { sizes: Dims::from_slice(x.sizes()), bits, starts })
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
        out.0.expect_shape("out", &[self.len()])?;
        self.write(context, &[Axis::UNIT], out)
    }

    /// Writes each match's coordinates, in row-major order, to `out`, an `I64` tensor of shape
    /// `[len, rank]`. It is fastest with strides `[1, len]`, as `torch.nonzero` has.
    pub fn write_coordinates(&self, context: &Context, out: &mut ViewMut) -> Result<()> {
        out.0.expect_shape("out", &[self.len(), self.sizes.len()])?;
        let column = |(axis, &size)| Axis::new(size, [out.0.strides()[1].wrapping_mul(axis)]);
        self.write(context, &self.sizes.iter().enumerate().map(column).collect::<Vec<_>>(), out)
    }

    /// A block's bits, and how many are set.
    fn block(&self, block: usize) -> (&[u64], usize) {
        let words = &self.bits[block * WORDS..self.bits.len().min((block + 1) * WORDS)];
        (words, self.starts[block + 1] - self.starts[block])
    }

    fn write(&self, context: &Context, axes: &[Axis<1>], out: &ViewMut) -> Result<()> {
        // SAFETY: the caller has borrowed `out` exclusively, and each block writes its own rows.
        let (to, out) = (unsafe { Shared::of(out) }, &out.0);
        out.expect_dtype("out", DType::I64)?;
        if out.is_empty() {
            return Ok(());
        }
        let (step, blocks) = (out.strides()[0], self.starts.len() - 1);
        context.run(blocks, BLOCK / 8 + 8 * out.len() / blocks, &|blocks| {
            let (mut offsets, mut rests) = (decode::NO_OFFSETS, decode::NO_OFFSETS);
            let to = to.tile().cast();
            for block in blocks {
                let mut done = self.starts[block];
                dispatch!(context.simd, simd => {
                    decode::each_lot(simd, self.block(block), &mut offsets, #[inline(always)] |start, found| {
                        let mut table = decode::Table(to.skip(done * step), step);
                        decode::coordinates(found, &mut rests, block * BLOCK + start, axes, &mut table);
                        done += found.len();
                    })
                });
            }
        });
        Ok(())
    }
}
