//! The forward pass.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::head::{Attention, KEYS, Place, QUERIES};
use crate::softmax::{Softmax, scale_columns};
use symsum_base::runtime::context::Context;
use symsum_base::runtime::workspace::Workspace;
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::error::Result;
use symsum_base::tensor::view::ViewMut;
use symsum_product::{Buffer, Input, Output, copy};

/// Writes `out`, which is like the queries, and for the backward pass the logarithm of each softmax's
/// total, which is `[batch, heads, queries]` in `F32`. Returns whether `out` is all finite.
pub fn attend(
    context: &Context,
    attention: &Attention,
    out: &mut ViewMut,
    log_totals: &mut ViewMut,
) -> Result<bool> {
    attention.check()?;
    out.as_view().expect_like("out", attention.queries)?;
    log_totals.as_view().expect_dtype("log_totals", DType::F32)?;
    log_totals.as_view().expect_shape("log_totals", &attention.queries.sizes()[..3])?;
    // SAFETY: each task writes the rows of its own queries.
    let (out, log_totals) = unsafe { (Output::<4>::of(out), Output::<3>::of(log_totals)) };
    let log_totals = attention.grouped(log_totals.split::<4>(2, log_totals.sizes[2]));
    let out = attention.grouped(out);
    let [batch, key_heads, heads, length, width] =
        attention.grouped(Input::of(attention.queries)).sizes;
    let at_once = Attention::queries_at_once(length);
    let pieces = length.div_ceil(at_once);
    let level = context.simd;
    let is_finite = AtomicBool::new(true);

    context.run(batch * key_heads * heads * pieces, attention.cost(2, at_once), &|tasks| {
        let mut workspace = Workspace::default();
        let memory: &mut [f32] = workspace.reserve((2 * width + KEYS) * QUERIES + KEYS * width);
        let (queries, memory) = memory.split_at_mut(width * QUERIES);
        let (sums, memory) = memory.split_at_mut(width * QUERIES);
        let (scores, spare) = memory.split_at_mut(KEYS * QUERIES);
        if attention.mask.is_some() {
            // The mask fills only the columns of real queries.
            scores.fill(0.0);
        }
        for task in tasks {
            // Under a causal mask later queries take longer, so they alternate with earlier ones.
            let (head, turn) = (task / pieces, task % pieces);
            let first = at_once * if turn % 2 == 0 { turn / 2 } else { pieces - 1 - turn / 2 };
            let place = Place {
                item: head / heads / key_heads,
                key_head: head / heads % key_heads,
                head: head % heads,
                queries: first..length.min(first + at_once),
            };
            let head = attention.head(level, place.clone());
            let queries = head.transposed(head.queries, queries);
            let sums = head.by_queries(sums, width);
            let mut softmax = Softmax::EMPTY;
            for block in head.blocks() {
                let weights = head.scores(&block, queries, scores, spare);
                softmax.add(
                    level,
                    block.queries.start,
                    weights,
                    (block.keys.start > 0).then_some(sums),
                );
                head.weigh(head.values, &block, weights, 1.0, sums, spare);
            }
            if !scale_columns(level, sums, &softmax.factors()) {
                is_finite.store(false, Ordering::Relaxed);
            }
            copy(level, sums.transposed(), place.of(out));
            let to = place.of(log_totals);
            copy(level, Buffer::new(&mut softmax.log_totals(level), to.sizes, [1, 1]), to);
        }
    });
    Ok(is_finite.into_inner())
}
