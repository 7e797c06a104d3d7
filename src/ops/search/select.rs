//! Choosing between two tensors by a third.

use fearless_simd::i8x64;

use super::scan::Key;
use crate::dtype::with_width;
use crate::flat::{Flat, joint_order};
use crate::layout;
use crate::scratch::Scratch;
use crate::simd::{Select, Simd, SimdBase, SimdMask, dispatch, load, store};
use crate::{Context, DType, Result, View, ViewMut};

/// Elements a tile: staged copies of all four tensors stay in cache.
const TILE: usize = 4096;
/// Where none is staged: enough to hide the cost of setting a tile up.
const DENSE_TILE: usize = 16384;

/// Writes `a` where `condition` is true and `b` where it is not: `torch.where`.
/// The three broadcast to the shape of `out`, whose dtype `a` and `b` have.
pub fn select(
    context: &Context,
    condition: &View,
    a: &View,
    b: &View,
    out: &mut ViewMut,
) -> Result<()> {
    let out = &out.0;
    condition.expect_dtype("condition", DType::Bool)?;
    a.expect_dtype("a", out.dtype())?;
    b.expect_dtype("b", out.dtype())?;
    out.expect_shape("out", &layout::broadcast(&[condition.sizes(), a.sizes(), b.sizes()])?)?;
    if out.is_empty() {
        return Ok(());
    }

    let views = [condition, a, b].map(|input| input.expanded(out));
    let order = joint_order(out, &views);
    let (inputs, output) =
        (views.each_ref().map(|view| Flat::new(view, &order)), Flat::new(out, &order));
    let width = out.dtype().size();
    let dense = output.is_dense() && inputs.iter().all(Flat::is_dense);
    let len = if dense { DENSE_TILE } else { TILE };
    context.run(out.len().div_ceil(len), len * (1 + 2 * width), &|tiles| {
        let mut scratch: [Scratch; 4] = Default::default();
        let mut from = [std::ptr::null::<u8>(); 3];
        for range in tiles.map(|tile| tile * len..out.len().min((tile + 1) * len)) {
            // SAFETY: the range lies in all four tensors, and is this task's part of the output.
            unsafe {
                for (i, from) in from.iter_mut().enumerate() {
                    // A scalar's buffer is the same for every tile.
                    if from.is_null() || views[i].addresses().len() > inputs[i].width() {
                        *from = inputs[i].read(range.clone(), range.len(), &mut scratch[i]);
                    }
                }
                let target = output.target(range.clone(), range.len(), &mut scratch[3]);
                with_width!(width, T => dispatch!(context.simd, simd => {
                    choose::<_, T>(simd, from, target.start.cast(), range.len());
                }));
                target.finish();
            }
        }
    });
    Ok(())
}

/// # Safety
/// Each pointer is to `len` elements, and those of `to` are writable.
#[inline(always)]
unsafe fn choose<S: Simd, K: Key>(
    simd: S,
    [condition, a, b]: [*const u8; 3],
    to: *mut K,
    len: usize,
) {
    let (a, b, lanes) = (a.cast::<K>(), b.cast::<K>(), K::Vector::<S>::LEN);
    // SAFETY: the caller provides `len` elements behind each pointer.
    unsafe {
        for start in (0..len / 64).map(|word| word * 64) {
            let is_false =
                load::<S, i8x64<S>>(simd, condition.add(start).cast()).simd_eq(0).to_bitmask();
            for lane in (0..64 / lanes).map(|vector| vector * lanes) {
                let take_b =
                    <K::Vector<S> as SimdBase<S>>::Mask::from_bitmask(simd, is_false >> lane);
                let (a, b): (K::Vector<S>, _) =
                    (load(simd, a.add(start + lane)), load(simd, b.add(start + lane)));
                store(take_b.select(b, a), to.add(start + lane));
            }
        }
        for i in len / 64 * 64..len {
            to.add(i).write_unaligned(
                if condition.add(i).read() == 0 { b } else { a }.add(i).read_unaligned(),
            );
        }
    }
}
