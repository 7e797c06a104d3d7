//! What the overrides that select by a mask share.

use super::{Call, Declined, NEVER, Planned, Tensor, require};
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::layout::Dims;
use symsum_base::tensor::view::View;
use symsum_selection::search::{Matches, Predicate, count};

/// Our threads share out what a mask selects. A shorter one than this gives them too few pieces.
/// Set on an Ice Lake.
pub(crate) const SHORTEST_MASK: usize = 16;
/// We move a strided row an element at a time, as torch does, and gain nothing on a wider one than
/// this. Set on a Zen 4.
const WIDEST_STRIDED_ROW: usize = 4;

/// The elements of a tensor that are not zero.
pub(crate) fn find_set(call: &Call, x: &View) -> Planned<Matches> {
    // Torch counts first, and is quick to find that nothing is set. A count needs no transposing.
    let context = &call.context();
    if !x.is_contiguous() && count(context, x, Predicate::NONZERO) == 0 {
        return Ok(Matches::none(x.sizes())?);
    }
    Ok(Matches::find(context, x, Predicate::NONZERO)?)
}

/// The one index of `x[:, mask]`: a mask that stands for some axes of `x`, from `dim` on.
pub(crate) struct MaskIndex<'a> {
    pub mask: Tensor<'a>,
    pub dim: usize,
}

impl<'a> MaskIndex<'a> {
    pub fn new(x: &View, indices: Vec<Option<Tensor<'a>>>) -> Planned<Self> {
        let slices = indices.len().saturating_sub(1);
        let mut given = indices.into_iter().enumerate().filter_map(|(dim, x)| Some((dim, x?)));
        let (Some((dim, mask)), None) = (given.next(), given.next()) else {
            return Err(Declined::Arguments);
        };
        let rank = mask.sizes().len();
        let fits = slices + rank <= x.sizes().len() && x.sizes()[dim..].starts_with(mask.sizes());
        require(mask.dtype() == DType::Bool && rank > 0 && fits, Declined::Arguments)?;
        Ok(Self { mask, dim })
    }

    /// The sizes or strides of `x`, with one `number` in place of the mask's.
    pub fn replace(&self, numbers: &[usize], number: usize) -> Dims {
        let after = &numbers[self.dim + self.mask.sizes().len()..];
        numbers[..self.dim].iter().chain([&number]).chain(after).copied().collect()
    }

    /// We never win on bools, which we would all have to make 0 or 1, however few are selected.
    pub fn threshold(&self, x: &View) -> usize {
        let sizes = x.sizes();
        let last = x.sizes().len() - 1;
        let has_rows = self.dim + self.mask.sizes().len() <= last;
        let strided_rows = has_rows && sizes[last] > WIDEST_STRIDED_ROW && x.strides()[last] > 1;
        let is_short = self.mask.len() < SHORTEST_MASK;
        if x.dtype() == DType::Bool || strided_rows || is_short { NEVER } else { 0 }
    }
}
