//! `copy_`, where casts and changes of layout arrive.

use super::support::{Call, Declined, InnerLoop, NEVER, Override, Plan, Tensor, Written, require};
use symsum_base::tensor::dtype::DType;
use symsum_selection::elementwise::copy;

pub(super) const OVERRIDES: &[Override] = &[Override::exact(c"copy", &["copy_"], plan)];

fn plan<'a>(call: &'a Call) -> Plan<'a> {
    let (target, from): (Written, Tensor) = call.arguments()?;
    let to = target.tensor();
    call.at_least(to.len(), 8192)?;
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
    // It transposes a matrix on one thread. With too few rows for our squares, we do no better.
    if to.sizes().len() == 2 && to.is_contiguous() {
        return if (5..16).contains(&to.sizes()[0]) { NEVER } else { 32768 };
    }
    let has_squares = written.len >= 16 && InnerLoop::new(from, to).len >= 16;
    if (has_squares && to.dtype().size() <= 4) || written.len <= 3 { 131_072 } else { NEVER }
}
