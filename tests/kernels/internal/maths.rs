//! Functions of float32, their slopes, and softmax, against float64.

use fastrand::Rng;
use symsum_layers::softmax::softmax;
use symsum_selection::elementwise::{Slope, differentiate};

use crate::support::{Layout, Tensor, awkward, check_output, shape_within};

pub fn softmaxes(rng: &mut Rng) {
    let (sizes @ [_, len], layout, logarithm) =
        ([rng.usize(1..900), rng.usize(1..=64)], Layout::any(rng), rng.bool());
    let x = Tensor::<f32>::random(rng, &sizes, layout, |rng| {
        if rng.u8(..50) == 0 { awkward(rng) } else { 9.0 * rng.f64() }
    });
    let mut exact = x.values();
    for line in exact.chunks_mut(len) {
        let largest = line.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let total = line.iter().map(|own| (own - largest).exp()).sum::<f64>().ln();
        line.iter_mut().for_each(|own| {
            *own = if logarithm { *own - largest - total } else { (*own - largest - total).exp() }
        });
    }
    let slack = |at: usize| 2e-6 * (exact[at].abs() + f64::from(logarithm));
    check_output::<f32>(rng, &sizes, &exact, &slack, &|context, out| {
        softmax(context, &x.view(), 1, logarithm, out)
    });
}

pub fn slopes(rng: &mut Rng) {
    let sizes = [rng.usize(1..40), rng.usize(1..80)];
    let slope = if rng.bool() { Slope::Gelu } else { Slope::Silu };
    let (within, layouts) = (shape_within(rng, &sizes), [Layout::any(rng), Layout::any(rng)]);
    let grad = Tensor::<f32>::random(rng, &within, layouts[0], |rng| 6.0 * rng.f64() - 3.0);
    let x = Tensor::<f32>::random(rng, &sizes, layouts[1], |rng| {
        if rng.bool() { awkward(rng) } else { 100.0 * (2.0 * rng.f64() - 1.0).powi(3) }
    });
    let (grads, values) = (grad.broadcast(&sizes), x.values());
    let slope_at = |x: f64| match slope {
        Slope::Gelu => normal_distribution(x) + x * normal_density(x),
        Slope::Silu => (1.0 + x / (1.0 + x.exp())) / (1.0 + (-x).exp()),
    };
    let exact: Vec<f64> = grads.iter().zip(&values).map(|(grad, &x)| grad * slope_at(x)).collect();
    // As in torch, SiLU's slope multiplies the rounding error of `1 - sigmoid(x)` by x.
    let growth = |x: f64| if slope == Slope::Silu { x.clamp(0.0, 20.0) } else { 0.0 };
    let slack = |at: usize| 2e-7 * (5.0 + growth(values[at])) * grads[at].abs();
    check_output::<f32>(rng, &sizes, &exact, &slack, &|context, out| {
        differentiate(context, slope, &grad.view(), &x.view(), out)
    });
}

fn normal_density(x: f64) -> f64 {
    (-x * x / 2.0).exp() / std::f64::consts::TAU.sqrt()
}

/// By the series `1/2 + density(x) (x + x³/3 + x⁵/15 + ...)`.
fn normal_distribution(x: f64) -> f64 {
    if x.abs() > 8.0 {
        return f64::from(x > 0.0);
    }
    let terms = (0..150)
        .scan(x, |term, k| Some(std::mem::replace(term, *term * x * x / f64::from(2 * k + 3))));
    0.5 + normal_density(x) * terms.sum::<f64>()
}

#[cfg(test)]
mod bounds {
    use symsum::{Context, SimdLevel, View, ViewMut};
    use symsum_selection::elementwise::{Function, apply};

    use super::normal_distribution;

    /// Each function, its float64 form, and its bound in units in the last place.
    type Bound = (Function, fn(f64) -> f64, f64);
    const BOUNDS: [Bound; 7] = [
        (Function::Sqrt, f64::sqrt, 0.5),
        (Function::Exp, f64::exp, 1.0),
        (Function::Log, f64::ln, 1.0),
        (Function::Tanh, f64::tanh, 0.6),
        (Function::TanhGelu, gelu, 3.0),
        (Function::Gelu, |x| x * normal_distribution(x), 3.0),
        (Function::Silu, |x| x / (1.0 + (-x).exp()), 4.0),
    ];

    fn gelu(x: f64) -> f64 {
        x / 2.0 * (1.0 + ((2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh())
    }

    /// Tries every `step`th float32, and the special ones.
    fn check(step: usize) {
        let special =
            [0.0, -0.0, 1.0, f32::INFINITY, f32::NEG_INFINITY, f32::MIN_POSITIVE, f32::MAX];
        for (function, reference, bound) in BOUNDS {
            let mut all =
                (0..=u32::MAX).step_by(step).map(f32::from_bits).chain(special).peekable();
            while all.peek().is_some() {
                let x: Vec<f32> = all.by_ref().take(1 << 16).collect();
                let (exact, mut found): (Vec<f64>, _) =
                    (x.iter().map(|&x| reference(x.into())).collect(), x.clone());
                for level in SimdLevel::available() {
                    let (from, mut to) = (
                        View::new(&x, &[x.len()]).unwrap(),
                        ViewMut::new(&mut found, &[x.len()]).unwrap(),
                    );
                    apply(&Context::new().unwrap().with_simd(level), function, &from, &mut to)
                        .unwrap();
                    // With no fused multiply-add, the switch leaves these to torch.
                    let bound = bound * if level.name() == "baseline" { 1.5 } else { 1.0 };
                    for ((&x, &found), &exact) in x.iter().zip(&found).zip(&exact) {
                        if found.to_bits() == (exact as f32).to_bits()
                            || (found.is_nan() && exact.is_nan())
                        {
                            continue;
                        }
                        // In torch's GELU of a negative number, all the digits below those of x cancel.
                        // Far below zero, SiLU becomes 0 a little before it underflows.
                        let is_gelu = matches!(function, Function::Gelu | Function::TanhGelu);
                        let size =
                            if (is_gelu && x < 0.0) || (function == Function::Silu && x < -87.0) {
                                x / 2.0
                            } else {
                                exact as f32
                            };
                        let unit =
                            f32::from_bits(size.to_bits() & 0x7f80_0000).max(f32::MIN_POSITIVE);
                        let error = (f64::from(found) - exact).abs()
                            / f64::from(unit)
                            / f64::from(f32::EPSILON);
                        assert!(
                            error <= bound && error > 0.0,
                            "{function:?}({x:e}) = {found:e} is {error} off with {}",
                            level.name()
                        );
                    }
                }
            }
        }
    }

    #[test]
    fn the_functions_keep_their_bounds() {
        check(10_007);
    }

    #[test]
    #[ignore = "tries every float32, which takes minutes"]
    fn the_functions_keep_their_bounds_on_every_float32() {
        check(1);
    }
}
