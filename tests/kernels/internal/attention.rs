//! Attention and its gradients, against a softmax of whole rows in float64.

use std::ops::Range;

use fastrand::Rng;
use symsum::{DType, ViewMut, bf16, f16};
use symsum_attention::{Attention, Saved, attend, attend_backward};

use super::verdicts::{Expected, ROUNDING, Ranges, check_verdict, fractions, holding, pick, spoil};
use crate::support::{Layout, Number, Tensor};

/// The most multiply-adds in one of the products, where each score counts for a few more.
const MOST_TERMS: usize = 200_000;
/// This covers the weights that are so small that the kernels take them for 0.
const LEAST_SLACK: f64 = 1e-20;

/// The items; the heads of the keys; the heads that share each; the queries; the keys; and the width.
const SHAPES: [Ranges<6>; 7] = [
    [1..=2, 1..=3, 1..=3, 1..=40, 1..=40, 1..=40],
    // Heads that have one query each are taken together.
    [1..=2, 1..=2, 1..=8, 1..=1, 1..=400, 1..=80],
    [1..=1, 1..=2, 60..=80, 1..=1, 1..=120, 1..=20],
    // There are several blocks of queries, of keys, or of both.
    [1..=2, 1..=2, 1..=2, 65..=200, 1..=70, 1..=20],
    [1..=1, 1..=2, 1..=2, 2..=64, 97..=400, 1..=20],
    [1..=1, 1..=2, 1..=2, 65..=200, 97..=220, 1..=6],
    // The rows are too far apart to be read in place.
    [1..=1, 1..=2, 1..=2, 1..=20, 1..=110, 100..=200],
];

pub fn unmasked_attention(rng: &mut Rng) {
    let all = [passes::<f32, f32>, passes::<f32, f32>, passes::<f16, f32>, passes::<bf16, f32>];
    pick(rng, &all)(rng, false);
}

pub fn masked_attention(rng: &mut Rng) {
    let all = [
        passes::<f32, f32>,
        passes::<f32, f32>,
        passes::<f16, f16>,
        passes::<f16, f32>,
        passes::<bf16, bf16>,
        passes::<bf16, f32>,
    ];
    pick(rng, &all)(rng, true);
}

/// The tensors are `T`, and any mask is `M`.
fn passes<T: Number, M: Number>(rng: &mut Rng, has_mask: bool) {
    let ranges = pick(rng, &SHAPES);
    let sizes @ [items, key_heads, sharing, length, key_length, width] = loop {
        let sizes = ranges.clone().map(|range| rng.usize(range));
        if sizes[..5].iter().product::<usize>() * (sizes[5] + 4) <= MOST_TERMS {
            break sizes;
        }
    };
    let heads = key_heads * sharing;
    let like_queries = [items, heads, length, width];
    let like_keys = [items, key_heads, key_length, width];
    // They are the queries, the keys, the values, and the gradient of the result.
    let mut tensors =
        [like_queries, like_keys, like_keys, like_queries].map(|sizes| fractions::<T>(rng, &sizes));
    let mut mask = has_mask.then(|| any_mask::<M>(rng, [items, heads, length, key_length]));
    let spoiled = (rng.u8(..5) == 0).then(|| rng.usize(..4 + usize::from(has_mask)));
    match (spoiled, &mut mask) {
        (Some(4), Some(mask)) => spoil(rng, mask),
        (Some(at), _) => spoil(rng, &mut tensors[at]),
        (None, _) => {}
    }
    let is_causal = rng.u8(..5) < 2;
    let scale = pick(rng, &[1.0, 1.0, 4.0, 60.0]) / (width as f32).sqrt();

    let [queries, keys, values, grad] = tensors.each_ref().map(Tensor::values);
    let terms = mask.as_ref().map(Tensor::values);
    let reference = Reference { sizes, queries, keys, values, mask: terms, is_causal, scale };
    let mut out = Expected::zeros(rng, &like_queries, LEAST_SLACK);
    let mut log_totals = Expected::zeros(rng, &like_queries[..3], 0.0);
    let rows = reference.forward(&mut out, &mut log_totals);

    let strides = tensors.each_ref().map(|tensor| &tensor.strides);
    let mask_layout = mask.as_ref().map(|mask| (M::DTYPE, &mask.strides));
    let case = |pass: &'static str| (pass, sizes, is_causal, scale, strides, mask_layout);
    let [queries, keys, values, grad_view] = &tensors.each_ref().map(Tensor::view);
    let mask = mask.as_ref().map(Tensor::view);
    let attention = Attention { queries, keys, values, mask: mask.as_ref(), is_causal, scale };
    let is_clean = spoiled.is_none_or(|at| at == 3);
    // The two results may differ in dtype, so each is checked in calls of its own.
    check_verdict::<T, 1>(rng, [&out], is_clean, case("forward"), |context, [out]| {
        let mut other = vec![0f32; rows.len()];
        attend(context, &attention, out, &mut ViewMut::new(&mut other, &like_queries[..3])?)
    });
    check_verdict::<f32, 1>(rng, [&log_totals], is_clean, case("totals"), |context, [totals]| {
        let mut other = vec![T::of(0.0); rows.len() * width];
        attend(context, &attention, &mut ViewMut::new(&mut other, &like_queries)?, totals)
    });

    let out = holding::<T>(rng, &out.sizes, out.layout, &out.values);
    let log_totals = holding::<f32>(rng, &log_totals.sizes, log_totals.layout, &log_totals.values);
    let mut grads =
        [like_queries, like_keys, like_keys].map(|sizes| Expected::zeros(rng, &sizes, LEAST_SLACK));
    reference.backward(&rows, &out.values(), &grad, &mut grads);
    let saved = Saved { out: &out.view(), log_totals: &log_totals.view() };
    let is_clean = spoiled.is_none();
    check_verdict::<T, 3>(rng, grads.each_ref(), is_clean, case("backward"), |context, grads| {
        attend_backward(context, &attention, saved, grad_view, grads)
    });
}

/// A mask that may be broadcast along any axis. Each of its rows is of one of a few kinds.
fn any_mask<M: Number>(rng: &mut Rng, sizes: [usize; 4]) -> Tensor<M> {
    let least = match M::DTYPE {
        DType::F16 => f16::MIN.to_f64(),
        DType::Bf16 => bf16::MIN.to_f64(),
        _ => f32::MIN.into(),
    };
    let mut own = sizes;
    own[..3].iter_mut().filter(|_| rng.u8(..3) == 0).for_each(|size| *size = 1);
    // The last three kinds make the backward pass work the totals out again, so some masks lack them.
    let kinds = pick(rng, &[4, 7]);
    let mut values = Vec::new();
    for _ in 0..own[..3].iter().product() {
        let (kind, hidden) = (rng.u8(..kinds), rng.usize(..own[3]));
        values.extend((0..own[3]).map(|key| match kind {
            1 => f64::NEG_INFINITY,
            2 if key < hidden => f64::NEG_INFINITY,
            3 if rng.bool() => f64::NEG_INFINITY,
            4 => least,
            5 if key < hidden => least,
            6 => 4.0 * rng.f64() - 1000.0,
            _ => 4.0 * rng.f64() - 2.0,
        }));
    }
    let layout = Layout::any(rng);
    let Tensor { data, strides, .. } = holding::<M>(rng, &own, layout, &values);
    let strides = (0..4).map(|axis| if own[axis] == 1 { 0 } else { strides[axis] }).collect();
    Tensor { data, sizes: sizes.to_vec(), strides }
}

/// The arguments of attention, row-major. Queries and keys are numbered over all items and heads.
struct Reference {
    sizes: [usize; 6],
    queries: Vec<f64>,
    keys: Vec<f64>,
    values: Vec<f64>,
    mask: Option<Vec<f64>>,
    is_causal: bool,
    scale: f32,
}

/// One query's softmax.
struct Row {
    /// The keys that no causal mask hides.
    keys: Range<usize>,
    weights: Vec<f64>,
    log_total: f64,
    /// A bound on the relative error of a term that has one of the weights for a factor.
    error: f64,
}

impl Reference {
    /// The elements of the query or key with this `number`.
    fn of<'a>(&self, x: &'a [f64], number: usize) -> &'a [f64] {
        &x[number * self.sizes[5]..][..self.sizes[5]]
    }

    fn softmax(&self, query: usize) -> Row {
        let [_, _, sharing, length, key_length, width] = self.sizes;
        let first = query / length / sharing * key_length;
        let seen = if self.is_causal { key_length.min(query % length + 1) } else { key_length };
        let scale = f64::from(self.scale);
        let (mut scores, mut largest_size) = (Vec::new(), 0f64);
        for key in 0..seen {
            let (sum, size) = dot(self.of(&self.queries, query), self.of(&self.keys, first + key));
            let term = self.mask.as_ref().map_or(0.0, |mask| mask[query * key_length + key]);
            scores.push(scale * sum + term);
            if size.is_finite() {
                largest_size = largest_size.max(scale * size);
            }
        }
        let greatest = scores.iter().copied().fold(f64::MIN, f64::max);
        let mut weights: Vec<f64> = scores.iter().map(|score| (score - greatest).exp()).collect();
        let total: f64 = weights.iter().sum();
        if total != 0.0 {
            weights.iter_mut().for_each(|weight| *weight /= total);
        }
        // The least float32 swallows a dot product whole, here as in the kernels.
        let magnitude = if greatest < -1e30 { 0.0 } else { greatest.abs() };
        let of_scores = (width + 4) as f64 * largest_size + 3.0 * magnitude;
        // The exponentials, and the sums over blocks of up to 96 keys, take some 400 roundings.
        let error = ROUNDING * (2.0 * of_scores + (400 + width) as f64);
        let log_total = if total == 0.0 { 0.0 } else { greatest + total.ln() };
        Row { keys: first..first + seen, weights, log_total, error }
    }

    fn forward(&self, out: &mut Expected, log_totals: &mut Expected) -> Vec<Row> {
        let rows: Vec<Row> = (0..log_totals.values.len()).map(|at| self.softmax(at)).collect();
        for (query, row) in rows.iter().enumerate() {
            (log_totals.values[query], log_totals.slack[query]) = (row.log_total, row.error);
            for (key, &weight) in row.keys.clone().zip(&row.weights) {
                add(out, query, weight, weight * row.error, self.of(&self.values, key));
            }
        }
        rows
    }

    /// `out` is the result as it was saved, and so rounded.
    fn backward(&self, rows: &[Row], out: &[f64], grad: &[f64], grads: &mut [Expected; 3]) {
        let [of_queries, of_keys, of_values] = grads;
        let scale = f64::from(self.scale);
        for (query, row) in rows.iter().enumerate() {
            let grad = self.of(grad, query);
            let (mean, size_of_mean) = dot(self.of(out, query), grad);
            for (key, &weight) in row.keys.clone().zip(&row.weights) {
                let (of_weight, size) = dot(self.of(&self.values, key), grad);
                let slope = scale * weight * (of_weight - mean);
                let slack = scale * weight * (size + size_of_mean) * row.error;
                add(of_queries, query, slope, slack, self.of(&self.keys, key));
                add(of_keys, key, slope, slack, self.of(&self.queries, query));
                add(of_values, key, weight, weight * row.error, grad);
            }
        }
    }
}

/// A dot product, and the sum of the sizes of its terms.
fn dot(a: &[f64], b: &[f64]) -> (f64, f64) {
    a.iter().zip(b).fold((0.0, 0.0), |(sum, size), (a, b)| (sum + a * b, size + (a * b).abs()))
}

/// Adds `factor` times some `terms` to one `row` of the `sums`. The factor has this `slack`.
fn add(sums: &mut Expected, row: usize, factor: f64, slack: f64, terms: &[f64]) {
    for (at, term) in (row * terms.len()..).zip(terms) {
        sums.values[at] += factor * term;
        sums.slack[at] += slack * term.abs();
    }
}
