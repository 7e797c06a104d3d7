//! Results whose sums are so long, and so few, that threads must share the terms.

use crate::pack::copy;
use crate::strided::{Buffer, Output};
use symsum_base::runtime::context::Context;
use symsum_base::runtime::cost::Cost;
use symsum_base::runtime::workspace::Workspace;
use symsum_base::simd::dispatch;
use symsum_base::tensor::error::Result;
use symsum_base::tensor::layout::{Dims, row_major};
use symsum_base::tensor::view::ViewMut;

/// A place for each part's share of a result. They lie one after another along axis 0.
#[derive(Clone, Copy)]
pub struct Parts<'a, const N: usize> {
    all: Output<'a, N>,
    /// The length of the result's axis 0.
    len: usize,
}

impl<'a, const N: usize> Parts<'a, N> {
    /// The place for one part, which has the shape of the result.
    pub fn get(self, part: usize) -> Output<'a, N> {
        self.all.narrow(0, part * self.len..(part + 1) * self.len)
    }
}

/// Has `fill` write `count` parts in full, and writes their sum to `out`. A single part is `out`
/// itself. The parts are added in order, so no thread decides the bits.
///
/// # Safety
/// `fill` keeps to the terms of [`Output::of`].
pub unsafe fn sum_of_parts<const N: usize>(
    context: &Context,
    count: usize,
    out: &mut ViewMut,
    fill: impl FnOnce(Parts<N>),
) -> Result<()> {
    // SAFETY: promised by the caller; and below, each task writes its own places along axis 0.
    let out = unsafe { Output::<N>::of(out) };
    let len = out.sizes[0];
    if count == 1 {
        fill(Parts { all: out, len });
        return Ok(());
    }
    let mut sizes = Dims::from_slice(&out.sizes);
    sizes[0] *= count;
    let mut workspace = Workspace::default();
    let values: &mut [f32] = workspace.reserve(sizes.iter().product());
    let all = ViewMut::new(values, &sizes)?;
    // SAFETY: promised by the caller.
    fill(Parts { all: unsafe { Output::of(&all) }, len });
    drop(all);

    let packed = row_major(&sizes);
    let strides = std::array::from_fn(|axis| packed[axis]);
    let (whole, slice) = (values.len() / count, strides[0]);
    context.run(len, Cost::of_bytes(count * slice * size_of::<f32>()), &|places| {
        let mut workspace = Workspace::default();
        let totals: &mut [f32] = workspace.reserve(places.len() * slice);
        totals.fill(0.0);
        dispatch!(context.simd, |_simd| for part in values.chunks_exact(whole) {
            let terms = &part[places.start * slice..];
            totals.iter_mut().zip(terms).for_each(|(total, term)| *total += term);
        });
        let out = out.narrow(0, places);
        copy(context.simd, Buffer::new(totals, out.sizes, strides), out);
    });
    Ok(())
}
