//! Index arithmetic: ordering axes by stride, merging them, and stepping through them.

use std::cmp::Reverse;

use smallvec::SmallVec;

use crate::runtime::scratch::filled_buffer;
use crate::tensor::error::{Result, ensure};

/// A number for each axis. Up to rank 6 it needs no allocation.
pub type Dims = SmallVec<[usize; 6]>;

/// The strides of a row-major tensor. They saturate where [`measure`] reports overflow.
pub fn row_major(sizes: &[usize]) -> Dims {
    packed(sizes, 0..sizes.len())
}

/// The strides of a tensor with no gaps, whose axes longer than 1 lie in `order`, outermost first.
pub fn packed(sizes: &[usize], order: impl DoubleEndedIterator<Item = usize>) -> Dims {
    let mut strides = Dims::from_elem(1, sizes.len());
    let mut stride = 1;
    for axis in order.rev() {
        strides[axis] = stride;
        stride = stride.saturating_mul(sizes[axis]);
    }
    strides
}

/// The number of elements, and the number from the first to the last in memory.
/// `None` if either overflows, or the product of the non-zero sizes does.
pub fn measure(sizes: &[usize], strides: &[usize]) -> Option<(usize, usize)> {
    let len = sizes.iter().try_fold(1usize, |len, &size| len.checked_mul(size.max(1)))?;
    isize::try_from(len).ok()?;
    if sizes.contains(&0) {
        return Some((0, 0));
    }
    let extent = sizes.iter().zip(strides).try_fold(1usize, |extent, (size, &stride)| {
        extent.checked_add((size - 1).checked_mul(stride)?)
    })?;
    Some((len, extent))
}

/// The axes longer than 1, outermost in memory first. A stride of 0 counts as outermost.
pub fn memory_order(sizes: &[usize], strides: &[usize]) -> Dims {
    let mut order: Dims = (0..sizes.len()).filter(|&axis| sizes[axis] > 1).collect();
    order.sort_by_key(|&axis| Reverse(strides[axis].wrapping_sub(1)));
    order
}

/// The shape that all of `shapes` broadcast to.
pub fn broadcast(shapes: &[&[usize]]) -> Result<Dims> {
    let mut result = Dims::from_elem(1, shapes.iter().map(|shape| shape.len()).max().unwrap_or(0));
    for shape in shapes {
        for (joint, &size) in
            result.iter_mut().rev().zip(shape.iter().rev()).filter(|(_, size)| **size != 1)
        {
            ensure!(*joint == 1 || *joint == size, "shapes {shapes:?} do not broadcast");
            *joint = size;
        }
    }
    Ok(result)
}

/// Whether two elements of a non-empty tensor share an address. Interleaved axes, which take
/// hand-made strides, need one bit of working memory for each place from their first element to their
/// last.
pub fn overlaps(sizes: &[usize], strides: &[usize]) -> Result<bool> {
    let mut order = memory_order(sizes, strides);
    order.reverse();
    // An axis that steps over all those inside it adds no overlap, so the last that does not is
    // the last that matters.
    let mut extent = 1;
    let mut len = 1;
    let mut interleaved = None;
    for (index, &axis) in order.iter().enumerate() {
        let nested = strides[axis] >= extent;
        extent += (sizes[axis] - 1) * strides[axis];
        len *= sizes[axis];
        if len > extent || strides[axis] == 0 {
            return Ok(true);
        }
        if !nested {
            interleaved = Some((&order[..=index], len, extent));
        }
    }
    let Some((axes, len, extent)) = interleaved else { return Ok(false) };

    // Mark every offset that an element has. If there are fewer than elements, two share one.
    let words = extent.div_ceil(64);
    let mut reached = filled_buffer(words, 0u64, || "check the strides for overlap".into())?;
    reached[0] = 1;
    let mut last = 0;
    for &axis in axes {
        // Each turn doubles the steps taken along the axis.
        let mut taken = 1;
        while taken < sizes[axis] {
            let more = taken.min(sizes[axis] - taken);
            taken += more;
            last += more * strides[axis];
            add_shifted(&mut reached[..=last / 64], more * strides[axis]);
        }
    }
    Ok(reached.iter().map(|word| word.count_ones() as usize).sum::<usize>() < len)
}

/// Sets the bit `by` places after each one that is set.
fn add_shifted(bits: &mut [u64], by: usize) {
    for from in (0..bits.len() - by / 64).rev() {
        let below = from.checked_sub(1).map_or(0, |below| bits[below]);
        let pair = u128::from(bits[from]) << 64 | u128::from(below);
        bits[from + by / 64] |= (pair >> (64 - by % 64)) as u64;
    }
}

/// An axis that `N` tensors step along together.
#[derive(Clone, Copy, Debug)]
pub struct Axis<const N: usize> {
    pub size: usize,
    pub strides: [usize; N],
}

impl<const N: usize> Axis<N> {
    pub const UNIT: Self = Self::new(1, [0; N]);

    pub const fn new(size: usize, strides: [usize; N]) -> Self {
        Self { size, strides }
    }
}

/// A nest of loops, outermost first.
#[derive(Clone, Debug, Default)]
pub struct Axes<const N: usize>(pub SmallVec<[Axis<N>; 4]>);

impl<const N: usize> Axes<N> {
    /// Drops axes of length 1, and joins neighbours that every tensor steps through evenly.
    pub fn merged(axes: impl IntoIterator<Item = Axis<N>>) -> Self {
        let mut merged = Self::default();
        for axis in axes.into_iter().filter(|axis| axis.size != 1) {
            match merged.0.last_mut() {
                Some(outer) if outer.strides == axis.strides.map(|s| s.wrapping_mul(axis.size)) => {
                    *outer = Axis::new(outer.size * axis.size, axis.strides);
                }
                _ => merged.0.push(axis),
            }
        }
        merged
    }

    /// The number of positions.
    pub fn len(&self) -> usize {
        self.0.iter().map(|axis| axis.size).product()
    }

    /// Takes off the innermost axis.
    pub fn pop(&mut self) -> Axis<N> {
        self.0.pop().unwrap_or(Axis::UNIT)
    }

    /// Each tensor's offset at position `start` and those after it, wrapping round for ever.
    /// No axis may be empty.
    pub fn offsets(&self, mut start: usize) -> Offsets<'_, N> {
        let mut index = Dims::from_elem(0, self.0.len());
        let mut offsets = [0; N];
        for (index, axis) in index.iter_mut().zip(&self.0).rev() {
            if start == 0 {
                break;
            }
            (start, *index) = (start / axis.size, start % axis.size);
            offsets = std::array::from_fn(|n| offsets[n] + *index * axis.strides[n]);
        }
        Offsets { axes: &self.0, index, offsets }
    }
}

/// An odometer over [`Axes`].
pub struct Offsets<'a, const N: usize> {
    axes: &'a [Axis<N>],
    index: Dims,
    offsets: [usize; N],
}

impl<const N: usize> Offsets<'_, N> {
    /// Returns the current offsets and moves on.
    #[inline(always)]
    pub fn step(&mut self) -> [usize; N] {
        let current = self.offsets;
        for (index, axis) in self.index.iter_mut().zip(self.axes).rev() {
            if *index + 1 < axis.size {
                *index += 1;
                self.offsets = std::array::from_fn(|n| self.offsets[n] + axis.strides[n]);
                break;
            }
            self.offsets = std::array::from_fn(|n| self.offsets[n] - *index * axis.strides[n]);
            *index = 0;
        }
        current
    }
}
