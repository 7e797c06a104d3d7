//! Softmax over short lines.
//!
//! ```text
//! for each line:
//!     largest = max(line);  sum = the sum of exp(x - largest) over the line
//!     out = exp(x - largest) / sum,  or for the logarithm,  x - largest - log(sum)
//! ```
//!
//! A short line would leave most of a vector empty, and need sums across lanes. So many lines are
//! transposed into a buffer, where a *row* holds one position of every line. Each lane then has a
//! line to itself, and runs the loop above as it stands. The results are transposed back.

use fearless_simd::f32x16;

use symsum_base::driver::{Span, SpanMut, each_line, transpose};
use symsum_base::runtime::context::Context;
use symsum_base::runtime::workspace::Workspace;
use symsum_base::simd::{Simd, SimdBase, dispatch, exp, log};
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::error::{Result, ensure};
use symsum_base::tensor::view::{View, ViewMut};

/// The longest line. So few terms can be summed plainly in float32, with no loss to guard against.
pub const SHORT: usize = 64;
const LANES: usize = 16;

/// The softmax of the `F32` tensor `x` along `axis`, or its `logarithm`.
pub fn softmax(
    context: &Context,
    x: &View,
    axis: usize,
    logarithm: bool,
    out: &mut ViewMut,
) -> Result<()> {
    x.expect_dtype("x", DType::F32)?;
    out.as_view().expect_like("out", x)?;
    let len = x.sizes().get(axis).copied().unwrap_or(0);
    ensure!(len <= SHORT, "lines of {len} are not short");
    each_line(context, x, axis, &[out], &|workspace: &mut Workspace, from, to| {
        let lines = from.len() / (4 * len);
        // The pitch is an odd number of cache lines, so that the rows do not evict each other.
        let pitch = (lines.div_ceil(LANES) | 1) * LANES;
        let (read, write) = workspace.spans(len * pitch);
        transpose(context.simd, from.cast().with_pitch(len), write.with_pitch(pitch), [lines, len]);
        dispatch!(context.simd, |simd| for first in (0..lines).step_by(LANES) {
            normalise(simd, read.skip(first), write.skip(first), len, pitch, logarithm);
        });
        transpose(context.simd, read.with_pitch(pitch), to[0].cast().with_pitch(len), [len, lines]);
        Ok(())
    })
}

/// Takes the softmax of one line in each lane, down `len` rows. `read` and `write` are the same
/// memory.
#[inline(always)]
fn normalise<S: Simd>(
    simd: S,
    read: Span<f32>,
    write: SpanMut<f32>,
    len: usize,
    pitch: usize,
    logarithm: bool,
) {
    let read = read.rows(0, LANES, [(len, pitch)]);
    let write = write.rows(0, LANES, [(len, pitch)]);
    // It does not matter whether `max` keeps a NaN: the sum will be NaN either way.
    let mut largest = f32x16::splat(simd, f32::NEG_INFINITY);
    for at in 0..len {
        largest = largest.max(read.get([at]).load::<S, f32x16<S>>(simd, 0));
    }
    let mut sum = f32x16::splat(simd, 0.0);
    for at in 0..len {
        let below = read.get([at]).load::<S, f32x16<S>>(simd, 0) - largest;
        let power = exp(below);
        write.get([at]).store(0, if logarithm { below } else { power });
        sum += power;
    }
    let total = if logarithm { log(sum) } else { sum };
    for at in 0..len {
        let term: f32x16<S> = read.get([at]).load(simd, 0);
        write.get([at]).store(0, if logarithm { term - total } else { term / total });
    }
}
