//! The backward pass, which works each block's weights out again.
//!
//! ```text
//! grad_weights = values @ grad_outᵀ
//! grad_scores = weights * (grad_weights - dot(out, grad_out) of each query)
//! grad_values += weights @ grad_out
//! grad_keys += scale * grad_scores @ queries
//! grad_queriesᵀ += scale * keysᵀ @ grad_scores
//! ```
//!
//! A task takes one head of the keys, and all the queries that read it, so no two add to the same sums.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::head::{Attention, Head, KEYS, Place, QUERIES};
use crate::softmax::{Finished, LANES, Softmax, dot_columns, scale_columns};
use symsum_base::driver::Span;
use symsum_base::runtime::context::Context;
use symsum_base::runtime::workspace::Workspace;
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::error::Result;
use symsum_base::tensor::view::{View, ViewMut};
use symsum_product::{Block, Buffer, Factor, Input, Output, are_finite, chunks, copy};

/// A logarithm of a total that is larger than this has too few digits left to give the weights. That
/// happens where a mask of a huge negative number hides every key.
const LARGEST_USEFUL: f32 = 256.0;

/// What the forward pass wrote.
#[derive(Clone, Copy)]
pub struct Saved<'a> {
    /// Its result.
    pub out: &'a View<'a>,
    /// The logarithm of each softmax's total.
    pub log_totals: &'a View<'a>,
}

/// Given `grad`, the gradient of the result, writes those of the queries, the keys and the values.
/// Returns whether they are all finite.
pub fn attend_backward(
    context: &Context,
    attention: &Attention,
    saved: Saved,
    grad: &View,
    grads: [&mut ViewMut; 3],
) -> Result<bool> {
    attention.check()?;
    for x in [saved.out, grad, grads[0].as_view()] {
        x.expect_like("a tensor like the queries", attention.queries)?;
    }
    grads[1..].iter().try_for_each(|x| x.as_view().expect_like("a gradient", attention.keys))?;
    saved.log_totals.expect_dtype("log_totals", DType::F32)?;
    saved.log_totals.expect_shape("log_totals", &grad.sizes()[..3])?;
    // SAFETY: each task writes its own head of the keys, and the heads of the queries that read it.
    let [of_queries, of_keys, of_values] = grads.map(|grad| unsafe { Output::<4>::of(grad) });
    let log_totals = Input::<3>::of(saved.log_totals).split(2, grad.sizes()[2]);
    let [out, grad, log_totals] =
        [Input::of(saved.out), Input::of(grad), log_totals].map(|x| attention.grouped(x));
    let [batch, key_heads, heads, length, width] = grad.sizes;
    let pitch = width.next_multiple_of(LANES);
    let level = context.simd;
    let is_finite = AtomicBool::new(true);

    context.run(batch * key_heads, attention.cost(5, heads * length), &|tasks| {
        let mut workspace = Workspace::default();
        let of_all_keys = of_keys.sizes[2] * pitch;
        let memory: &mut [f32] = workspace.reserve(2 * of_all_keys + Buffers::len(pitch));
        let (sums, memory) = memory.split_at_mut(2 * of_all_keys);
        memory.fill(0.0);
        let mut buffers = Buffers::new(memory, pitch);
        for task in tasks {
            sums.fill(0.0);
            let both = Buffer::new(sums, [2, of_keys.sizes[2], width], [of_all_keys, pitch, 1]);
            let totals = [0, 1].map(|at| both.at(0, at).axes([1, 2]));
            let mut place = Place {
                item: task / key_heads,
                key_head: task % key_heads,
                head: 0,
                queries: 0..0,
            };
            let mut all_finite = true;
            for head in 0..heads {
                for queries in chunks(0..length, Attention::queries_at_once(length)) {
                    (place.head, place.queries) = (head, queries);
                    let head = attention.head(level, place.clone());
                    let found = buffers.differentiate(
                        &head,
                        [out, grad, log_totals].map(|x| place.of(x)),
                        totals,
                    );
                    all_finite &= scale_columns(level, found, &[1.0; QUERIES]);
                    copy(level, found.transposed(), place.of(attention.grouped(of_queries)));
                }
            }
            copy(level, totals[0], place.keys_of(of_keys));
            copy(level, totals[1], place.keys_of(of_values));
            if !all_finite || !are_finite(level, Span::of(sums)) {
                is_finite.store(false, Ordering::Relaxed);
            }
        }
    });
    Ok(is_finite.into_inner())
}

/// A thread's working memory.
struct Buffers<'a> {
    /// The queries, and their results' gradients, with a row for each query.
    rows: [&'a mut [f32]; 2],
    /// The same with a column for each query.
    columns: [&'a mut [f32]; 2],
    grad_queries: &'a mut [f32],
    scores: &'a mut [f32],
    grad_scores: &'a mut [f32],
    spare: &'a mut [f32],
}

impl<'a> Buffers<'a> {
    /// The memory that they need for heads whose width has been rounded up to this `pitch`.
    fn len(pitch: usize) -> usize {
        (5 * pitch + 2 * KEYS) * QUERIES + KEYS * pitch
    }

    fn new(mut memory: &'a mut [f32], pitch: usize) -> Self {
        let mut take = |len: usize| memory.split_off_mut(..len).expect("there is room for all");
        Self {
            rows: [0; 2].map(|_| take(pitch * QUERIES)),
            columns: [0; 2].map(|_| take(pitch * QUERIES)),
            grad_queries: take(pitch * QUERIES),
            scores: take(KEYS * QUERIES),
            grad_scores: take(KEYS * QUERIES),
            spare: take(KEYS * pitch),
        }
    }

    /// Adds some queries' share to the gradients of the keys and of the values. Returns the gradients
    /// of the queries, transposed.
    fn differentiate(
        &mut self,
        head: &Head,
        [out, grad, log_totals]: [Input<2>; 3],
        [of_keys, of_values]: [Buffer<2>; 2],
    ) -> Buffer<'_, 2> {
        let level = head.level;
        let [query_rows, grad_rows] =
            self.rows.each_mut().map(|memory| Buffer::new(memory, out.sizes, of_keys.strides));
        copy(level, head.queries, query_rows);
        copy(level, grad, grad_rows);
        let [queries, grads] = &mut self.columns;
        let (queries, grads) =
            (head.transposed(head.queries, queries), head.transposed(grad, grads));
        let means = dot_columns(level, head.transposed(out, self.grad_queries), grads);
        let mut softmax = Finished { shifts: [0.0; QUERIES], factors: [1.0; QUERIES], means };
        copy(level, log_totals, Buffer::new(&mut softmax.shifts, log_totals.sizes, [1, 1]));
        if softmax.shifts.iter().any(|shift| shift.abs() > LARGEST_USEFUL) {
            let mut again = Softmax::EMPTY;
            for block in head.blocks() {
                again.add(
                    level,
                    block.queries.start,
                    head.scores(&block, queries, self.scores, self.spare),
                    None,
                );
            }
            (softmax.shifts, softmax.factors) = (again.greatest, again.factors());
        }
        // Columns past the last query get weights of 0.
        softmax.factors[out.sizes[0]..].fill(0.0);

        let grad_queries = head.by_queries(self.grad_queries, out.sizes[1]);
        for block in head.blocks() {
            let (keys, some) = (block.keys.clone(), block.queries.clone());
            let weights = head.scores(&block, queries, self.scores, self.spare);
            let slopes = head.by_queries(self.grad_scores, keys.len()).narrow(1, some.clone());
            let values = head.values.narrow(0, keys.clone());
            let left = Factor::left(level, &values, self.spare);
            Block::with_left(left, grads.narrow(1, some.clone()), slopes).multiply(level);
            softmax.differentiate(level, some.start, weights, slopes);
            for (left, right, sums, scale) in
                [(weights, grad_rows, of_values, 1.0), (slopes, query_rows, of_keys, head.scale)]
            {
                let product =
                    Block::of(left, right.narrow(0, some.clone()), sums.narrow(0, keys.clone()));
                Block { scale, adds: true, ..product }.multiply(level);
            }
            head.weigh(head.keys, &block, slopes, head.scale, grad_queries, self.spare);
        }
        grad_queries
    }
}
