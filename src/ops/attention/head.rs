//! The operands of attention, and the scores of one head.

use std::ops::Range;

use crate::softmax::{LANES, hide_later_keys};
use symsum_base::runtime::cost::Cost;
use symsum_base::simd::SimdLevel;
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::error::{Result, ensure};
use symsum_base::tensor::view::View;
use symsum_product::{
    Ahead, Block, Buffer, Factor, Input, Region, Strided, chunks, copy, even_share,
};

/// The most elements in a query. It bounds the working memory.
pub const WIDEST_HEAD: usize = 1024;
/// The most queries in a task, and the pitch of all that has a column for each.
pub(crate) const QUERIES: usize = 64;
/// The most keys in a block. Its scores take 96 × 64 × 4 bytes, or 24 KiB of the first cache.
pub(crate) const KEYS: usize = 96;
/// Under a causal mask, the keys that only some of a task's queries see are taken this many at a time.
const KEYS_ON_DIAGONAL: usize = 32;

/// The arguments of attention. The tensors are `[batch, heads, length, width]`, and are all `F32`, `F16`
/// or `Bf16`.
#[derive(Clone, Copy)]
pub struct Attention<'a> {
    /// Each head of the keys serves the same number of neighbouring heads of these.
    pub queries: &'a View<'a>,
    /// They have the queries' width.
    pub keys: &'a View<'a>,
    /// They have the keys' shape.
    pub values: &'a View<'a>,
    /// It is added to the scores, and is `[batch, heads, queries, keys]`. It may be `F32` in any case.
    pub mask: Option<&'a View<'a>>,
    /// Whether query `i` sees only the keys up to `i`.
    pub is_causal: bool,
    /// What the dot products are multiplied by.
    pub scale: f32,
}

impl<'a> Attention<'a> {
    /// Checks that the arguments fit each other.
    pub fn check(&self) -> Result<()> {
        let Self { queries, keys, values, mask, .. } = *self;
        let dtype = queries.dtype();
        queries.expect_kind(
            "queries",
            dtype == DType::F32 || dtype.is_half(),
            "float32 or a half",
        )?;
        let are_heads = [queries, keys].iter().all(|x| x.sizes().len() == 4 && !x.is_empty());
        ensure!(are_heads, "the queries and keys are not batches of heads");
        let [batch, heads, length, width] = Input::<4>::of(queries).sizes;
        let [_, key_heads, key_length, _] = Input::<4>::of(keys).sizes;
        ensure!(heads % key_heads == 0 && width <= WIDEST_HEAD, "the heads do not fit");
        keys.expect_dtype("keys", dtype)?;
        keys.expect_shape("keys", &[batch, key_heads, key_length, width])?;
        values.expect_like("values", keys)?;
        mask.map_or(Ok(()), |mask| {
            mask.expect_kind("mask", [dtype, DType::F32].contains(&mask.dtype()), "a float")?;
            mask.expect_shape("mask", &[batch, heads, length, key_length])
        })
    }

    /// A tensor with a row for each query, as `[batch, key heads, heads of each, queries, width]`. Heads
    /// that share their keys, and have one query each, are taken for one head with several queries.
    #[inline(always)]
    pub(crate) fn grouped<M: Copy>(&self, x: Strided<M, 4>) -> Strided<M, 5> {
        let grouped = x.split::<5>(1, self.keys.sizes()[1]);
        if x.sizes[2] == 1 && !self.is_causal { grouped.axes([0, 1, 3, 2, 4]) } else { grouped }
    }

    /// Cuts the queries of a head into tasks of about equal size.
    pub(crate) fn queries_at_once(length: usize) -> usize {
        even_share(length, QUERIES, LANES)
    }

    /// The cost of so many `products` for some `queries` of a head.
    pub(crate) fn cost(&self, products: usize, queries: usize) -> Cost {
        let terms = products * self.keys.sizes()[3] + LANES;
        Cost::of_multiply_adds(terms * queries.next_multiple_of(LANES), size_of::<f32>())
            * self.keys.sizes()[2]
    }

    /// Some queries, and all that they read.
    pub(crate) fn head(&self, level: SimdLevel, place: Place) -> Head<'a> {
        Head {
            level,
            queries: place.of(self.grouped(Input::of(self.queries))),
            keys: place.keys_of(Input::of(self.keys)),
            values: place.keys_of(Input::of(self.values)),
            mask: self.mask.map(|mask| place.of(self.grouped(Input::of(mask)))),
            diagonal: self.is_causal.then_some(place.queries.start),
            scale: self.scale,
        }
    }
}

/// Where a task's queries are.
#[derive(Clone)]
pub(crate) struct Place {
    pub item: usize,
    pub key_head: usize,
    /// Among the heads that share those keys.
    pub head: usize,
    pub queries: Range<usize>,
}

impl Place {
    /// Its rows of a [grouped](Attention::grouped) tensor.
    #[inline(always)]
    pub fn of<M: Copy>(&self, x: Strided<M, 5>) -> Strided<M, 2> {
        let head = x.at(0, self.item).at(1, self.key_head).at(2, self.head);
        head.axes([3, 4]).narrow(0, self.queries.clone())
    }

    /// Its head of a tensor like the keys.
    #[inline(always)]
    pub fn keys_of<M: Copy>(&self, x: Strided<M, 4>) -> Strided<M, 2> {
        x.at(0, self.item).at(1, self.key_head).axes([2, 3])
    }
}

/// Some queries of one head, and all of its keys. Each matrix has a row for each query or key.
pub(crate) struct Head<'a> {
    pub level: SimdLevel,
    pub queries: Input<'a, 2>,
    pub keys: Input<'a, 2>,
    pub values: Input<'a, 2>,
    mask: Option<Input<'a, 2>>,
    /// Under a causal mask, the last key that the first query sees.
    diagonal: Option<usize>,
    pub scale: f32,
}

/// Some keys, and those of a task's queries that may see them.
#[derive(Clone)]
pub(crate) struct KeyBlock {
    pub keys: Range<usize>,
    /// It starts at a whole vector.
    pub queries: Range<usize>,
}

impl Head<'_> {
    /// The first block has all the queries.
    pub fn blocks(&self) -> impl Iterator<Item = KeyBlock> {
        let (count, length) = (self.queries.sizes[0], self.keys.sizes[0]);
        let first = self.diagonal.map_or(length, |diagonal| diagonal.min(length));
        let seen_by_all = chunks(0..first, even_share(first, KEYS, 2))
            .map(move |keys| KeyBlock { keys, queries: 0..count });
        let seen_by_some = chunks(first..length.min(first + count), KEYS_ON_DIAGONAL)
            .map(move |keys| KeyBlock { queries: keys.start - first..count, keys });
        seen_by_all.chain(seen_by_some)
    }

    /// `memory` as a matrix with so many `rows`, and a column for each query.
    pub fn by_queries<'b>(&self, memory: &'b mut [f32], rows: usize) -> Buffer<'b, 2> {
        Buffer::new(memory, [rows, self.queries.sizes[0]], [QUERIES, 1])
    }

    /// Packs a matrix with a row for each query, transposed.
    pub fn transposed<'b>(&self, x: Input<2>, memory: &'b mut [f32]) -> Buffer<'b, 2> {
        if !x.sizes[0].is_multiple_of(LANES) {
            memory.fill(0.0);
        }
        let packed = self.by_queries(memory, x.sizes[1]);
        copy(self.level, x.transposed(), packed);
        packed
    }

    /// Writes a block's scores to `memory`, with a row for each key. `queries` have been
    /// [transposed](Self::transposed), and `spare` has room for the keys.
    pub fn scores<'b>(
        &self,
        block: &KeyBlock,
        queries: Buffer<2>,
        memory: &'b mut [f32],
        spare: &mut [f32],
    ) -> Buffer<'b, 2> {
        let scores = self.by_queries(memory, block.keys.len()).narrow(1, block.queries.clone());
        if let Some(mask) = self.mask {
            let mask = mask.transposed().narrow(0, block.keys.clone());
            copy(self.level, mask.narrow(1, block.queries.clone()), scores);
        }
        let keys = self.keys.narrow(0, block.keys.clone());
        let later = block.keys.end..self.keys.sizes[0].min(block.keys.end + block.keys.len());
        let regions =
            [self.values.narrow(0, block.keys.clone()), self.keys.narrow(0, later)].map(Region::of);
        let sizes = [keys.sizes[0], keys.sizes[1], block.queries.len()];
        let ahead = Ahead::during(self.level, sizes, [Some(regions[0]), Some(regions[1]), None]);
        let ahead = Some(&ahead);
        let right = queries.narrow(1, block.queries.clone());
        let product = Block::with_left(Factor::left(self.level, &keys, spare), right, scores);
        Block { scale: self.scale, adds: self.mask.is_some(), ahead, ..product }
            .multiply(self.level);
        if self.diagonal.is_some_and(|diagonal| block.keys.start >= diagonal) {
            hide_later_keys(self.level, scores);
        }
        scores
    }

    /// `sums (+)= scale * x[keys]ᵀ @ weights`, where `x` is the keys or the values.
    pub fn weigh(
        &self,
        x: Input<2>,
        block: &KeyBlock,
        weights: Buffer<2>,
        scale: f32,
        sums: Buffer<2>,
        spare: &mut [f32],
    ) {
        let x = x.narrow(0, block.keys.clone()).transposed();
        let sums = sums.narrow(1, block.queries.clone());
        let product = Block::with_left(Factor::left(self.level, &x, spare), weights, sums);
        Block { scale, adds: block.keys.start > 0, ..product }.multiply(self.level);
    }
}
