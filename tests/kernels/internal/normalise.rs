//! Layer and group normalisation, against two passes in float64.

use fastrand::Rng;
use symsum_layers::normalise::{LANES, Normalising, normalise};

use super::verdicts::{Expected, ROUNDING, check_verdict, holding, pick, spoil};
use crate::support::{Layout, Tensor};

/// The relative error of a statistic. Each lane of a chunk's sums takes about 70 additions.
const ERROR: f64 = 170.0 * ROUNDING;

pub fn layer_norms(rng: &mut Rng) {
    // A chunk has 2048 elements, and a last one may be shorter than a vector.
    let lens = pick(rng, &[LANES..100, 100..2040, 2040..2070, 2070..9000]);
    let len = rng.usize(lens);
    let rows = rng.usize(1..=30_000 / len);
    check_norm(rng, &[rows, len], [rows, len], len, |at| at % len);
}

pub fn group_norms(rng: &mut Rng) {
    let lens = pick(rng, &[LANES..50, 50..600, 600..2500]);
    let (groups, channels, len) = (rng.usize(1..=4), rng.usize(1..=5), rng.usize(lens));
    let items = rng.usize(1..=(30_000 / (groups * channels * len)).max(1));
    let (rows, parameters) = ([items * groups, channels * len], groups * channels);
    check_norm(rng, &[items, groups, channels, len], rows, parameters, |at| at / len % parameters);
}

/// The input is so many `rows` of `len`, and `parameter_of` gives each element's weight and bias.
fn check_norm(
    rng: &mut Rng,
    sizes: &[usize],
    [rows, len]: [usize; 2],
    parameters: usize,
    parameter_of: impl Fn(usize) -> usize,
) {
    let mut values = Vec::new();
    for _ in 0..rows {
        // A row may have a large mean, be constant, or drift from one chunk to the next.
        let mean = pick(rng, &[0.0, 1.0, 3e4]) * (2.0 * rng.f64() - 1.0);
        let (noise, drift) = pick(rng, &[(2.0, 0.0), (2.0, 0.0), (0.0, 0.0), (2.0, 0.01)]);
        values.extend((0..len).map(|at| mean + noise * (rng.f64() - 0.5) + drift * at as f64));
    }
    let mut x = holding::<f32>(rng, sizes, Layout::RowMajor, &values);
    let is_clean = rng.u8(..8) > 0;
    if !is_clean {
        spoil(rng, &mut x);
    }
    let [weight, bias] = [(); 2].map(|()| {
        let value = |rng: &mut Rng| 4.0 * rng.f64() - 2.0;
        rng.bool().then(|| Tensor::<f32>::random(rng, &[parameters], Layout::RowMajor, value))
    });
    let epsilon = pick(rng, &[1e-5, 1e-10, 0.5]);

    let [mut out, mut means, mut scales] = [sizes, &[rows], &[rows]]
        .map(|sizes| Expected { layout: Layout::RowMajor, ..Expected::zeros(rng, sizes, 0.0) });
    for (number, row) in x.values().chunks(len).enumerate() {
        let mean = row.iter().sum::<f64>() / len as f64;
        let variance = row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / len as f64;
        let scale = 1.0 / (variance + epsilon).sqrt();
        (means.values[number], means.slack[number]) = (mean, ERROR * variance.sqrt());
        (scales.values[number], scales.slack[number]) = (scale, ERROR * scale);
        for (at, x) in (number * len..).zip(row) {
            let parameter = |all: &Tensor<f32>| f64::from(all.data[parameter_of(at)]);
            let weight = weight.as_ref().map_or(1.0, parameter);
            let normal = (x - mean) * scale;
            out.values[at] = normal * weight + bias.as_ref().map_or(0.0, parameter);
            // The mean is rounded to float32 before it is subtracted. That of a constant row is exact.
            if variance > 0.0 {
                let of_mean = 2.0 * ROUNDING * mean.abs() * scale;
                out.slack[at] = weight.abs() * (of_mean + 2.0 * ERROR * (1.0 + normal.abs()));
            }
        }
    }

    let [weight, bias] = [&weight, &bias].map(|all| all.as_ref().map(Tensor::view));
    let how = Normalising { weight: weight.as_ref(), bias: bias.as_ref(), epsilon };
    let expected = [&out, &means, &scales];
    check_verdict::<f32, 3>(rng, expected, is_clean, (sizes, epsilon), |context, outs| {
        normalise(context, &x.view(), how, outs)
    });
}
