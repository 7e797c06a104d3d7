//! `copy_`, where casts and changes of layout arrive.

use std::ops::Range;

use super::support::{Call, Declined, InnerLoop, NEVER, Override, Plan, Tensor, Written, require};
use symsum_base::tensor::dtype::DType;
use symsum_selection::elementwise::copy;

pub(super) const OVERRIDES: &[Override] = &[Override::exact(c"copy", &["copy_"], plan).by_shape()];

/// On fewer elements, our fixed cost for a call outweighs the gain. Set on a Zen 4.
const FEWEST_ELEMENTS: usize = 8192;
/// Torch transposes a matrix on one thread, and we win on one of this many elements. Set on a Zen 4.
const FEWEST_ELEMENTS_OF_A_MATRIX: usize = 32768;
/// With so few rows we cannot transpose whole squares of it in registers, and do no better. Set on
/// an Ice Lake.
const AWKWARD_ROWS: Range<usize> = 5..16;
/// Torch shares any other change of layout among its threads, so we need this many elements. Set on
/// a Zen 4.
const FEWEST_ELEMENTS_TO_PERMUTE: usize = 131_072;
/// We then win in two cases. In one, both tensors have an innermost run this long, and elements of
/// up to this many bytes, so that we can transpose squares in registers. Set on a Zen 4.
const SHORTEST_SIDE_OF_SQUARES: usize = 16;
const WIDEST_ELEMENT_OF_SQUARES: usize = 4;
/// In the other, torch's inner loop takes at most this many elements at a time. Set on a Zen 4.
const LONGEST_SLOW_LOOP: usize = 3;

fn plan<'a>(call: &'a Call) -> Plan<'a> {
    let (target, from): (Written, Tensor) = call.arguments()?;
    let to = target.tensor();
    call.at_least(to.len(), FEWEST_ELEMENTS)?;
    let dtypes = [to.dtype(), from.dtype()];
    require(dtypes[0] == dtypes[1] || dtypes.contains(&DType::Bool), Declined::DType)?;
    require(from.sizes() == to.sizes(), Declined::Arguments)?;
    call.wins_from(|| threshold(to, &from))?;
    call.then(&[], move |writer| copy(&writer.context, &from, &mut writer.in_place(target)?))
}

fn threshold(to: &Tensor, from: &Tensor) -> usize {
    if !to.is_dense || !from.is_dense {
        return NEVER;
    }
    // Of the casts, torch lacks vectors only for these.
    if to.dtype() != from.dtype() {
        return if to.dtype().is_float() || from.dtype() == DType::F16 { 0 } else { NEVER };
    }
    let written = InnerLoop::new(to, from);
    if !written.is_stepped() {
        return NEVER;
    }
    if to.sizes().len() == 2 && to.is_contiguous() {
        return if AWKWARD_ROWS.contains(&to.sizes()[0]) {
            NEVER
        } else {
            FEWEST_ELEMENTS_OF_A_MATRIX
        };
    }
    let has_squares = written.len >= SHORTEST_SIDE_OF_SQUARES
        && InnerLoop::new(from, to).len >= SHORTEST_SIDE_OF_SQUARES;
    if (has_squares && to.dtype().size() <= WIDEST_ELEMENT_OF_SQUARES)
        || written.len <= LONGEST_SLOW_LOOP
    {
        FEWEST_ELEMENTS_TO_PERMUTE
    } else {
        NEVER
    }
}
