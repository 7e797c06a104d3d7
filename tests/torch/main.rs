//! The registered operators, called through the `cxx` bridge, against torch's own.

use symsum::torch as ours;
use symsum::{Comparison, Pairs, Predicate, Value};
use tch::{Device, Kind, Tensor};

const FLOATS: [Kind; 4] = [Kind::Float, Kind::Double, Kind::Half, Kind::BFloat16];

/// Seeded quarters from -3 to 3: many ties and zeros, and exact in every float type.
fn sample(seed: u64, shape: &[i64], kind: Kind) -> Tensor {
    let mut rng = fastrand::Rng::with_seed(seed);
    let values: Vec<f64> =
        (0..shape.iter().product()).map(|_| f64::from(rng.i8(-12..=12)) / 4.0).collect();
    Tensor::from_slice(&values).view(shape).to_kind(kind)
}

/// Row-major, with the channels last in memory, and sliced.
fn layouts(x: &Tensor) -> [Tensor; 3] {
    let last = x.transpose(1, -1).contiguous().transpose(1, -1);
    [x.shallow_clone(), last, Tensor::stack(&[x, x], -1).select(-1, 1)]
}

/// Compares values and gradients with `theirs` in float64, to within `ulps` of the largest.
#[track_caller]
fn compare(
    inputs: &[&Tensor],
    ulps: f64,
    ours: impl Fn(&[Tensor]) -> ours::Result,
    theirs: impl Fn(&[Tensor]) -> Tensor,
) {
    let kind = inputs[0].kind();
    let run = |kind: Kind, function: &dyn Fn(&[Tensor]) -> Tensor| {
        let leaves: Vec<_> =
            inputs.iter().map(|x| x.to_kind(kind).detach().set_requires_grad(true)).collect();
        let y = function(&leaves);
        let loss = (&y * sample(99, &y.size(), kind)).sum(kind);
        [y].into_iter()
            .chain(Tensor::run_backward(&[loss], &leaves, false, false))
            .collect::<Vec<_>>()
    };
    let epsilon =
        [1.2e-7, 2.3e-16, 1e-3, 8e-3][FLOATS.iter().position(|&float| float == kind).unwrap()];
    for (found, exact) in run(kind, &|x| ours(x).unwrap()).iter().zip(run(Kind::Double, &theirs)) {
        assert_eq!((found.kind(), found.size()), (kind, exact.size()));
        let error = (found.to_kind(Kind::Double) - &exact).abs().max().double_value(&[]);
        assert!(
            error <= ulps * epsilon * exact.abs().max().double_value(&[]),
            "{kind:?} {:?}: {error}",
            exact.size()
        );
    }
}

fn for_inputs(shapes: &[&[i64]], check: impl Fn(&Tensor)) {
    for (shape, kind) in shapes.iter().flat_map(|shape| FLOATS.map(|kind| (shape, kind))) {
        layouts(&sample(1, shape, kind)).iter().for_each(&check);
    }
}

fn roll(x: Tensor) -> Tensor {
    x.roll([x.size()[1] / 2], [1])
}

#[test]
fn symsum_equals_its_definition() {
    let theirs =
        |x: &[Tensor]| x[0].maximum(&x[0].zeros_like()) + roll(x[0].minimum(&x[0].zeros_like()));
    for_inputs(&[&[4, 64], &[3, 7, 5], &[2, 1, 3], &[9, 34, 15, 15]], |x| {
        compare(&[x], 0.0, |x| ours::symsum(&x[0], 1), theirs);
        compare(&[x], 0.0, |x| ours::symsum_(&mut (&x[0] * 1.0), 1), theirs);
    });
}

#[test]
fn soft_symsum_and_softshrink_hardtanh_match_their_definitions() {
    // `tch` fixes the width of softshrink at 0.5, so halving the input gives a width of 1 and a
    // scale of 0.5.
    let shrink = |x: &[Tensor]| x[0].hardtanh() + roll((&x[0] * 0.5).softshrink());
    for_inputs(&[&[4, 64], &[3, 7, 5]], |x| {
        let soft = |x: &[Tensor]| x[0].softplus() - roll((-&x[0]).softplus());
        compare(&[x], 4.0, |x| ours::soft_symsum(&x[0], 1, 1.0, 20.0), soft);
        compare(&[x], 0.0, |x| ours::softshrink_hardtanh(&x[0], 1, 0.5), shrink);
        compare(&[x], 0.0, |x| ours::softshrink_hardtanh_(&mut (&x[0] * 1.0), 1, 0.5), shrink);
    });
}

#[test]
fn maxmin_is_a_stable_sort() {
    for_inputs(&[&[4, 64], &[3, 6, 5]], |x| {
        for (pairs, sizes, axis) in [(Pairs::Halves, [2, -1], 1), (Pairs::Adjacent, [-1, 2], 2)] {
            for descending in [false, true] {
                let theirs = |x: &[Tensor]| {
                    x[0].unflatten(1, sizes).sort_stable(true, axis, descending).0.flatten(1, 2)
                };
                compare(&[x], 0.0, |x| ours::maxmin(&x[0], 1, pairs, descending), theirs);
                compare(
                    &[x],
                    0.0,
                    |x| ours::maxmin_(&mut (&x[0] * 1.0), 1, pairs, descending),
                    theirs,
                );
            }
        }
    });
}

#[test]
fn sum_and_mean_match_torch() {
    for_inputs(&[&[5, 6, 7, 18]], |x| {
        for dims in [&[3][..], &[0], &[1, 2], &[0, -2], &[0, 1, 2, 3]] {
            compare(
                &[x],
                0.5,
                |x| ours::sum(&x[0], dims, false, None),
                |x| x[0].sum_dim_intlist(dims, false, None),
            );
            compare(
                &[x],
                1.0,
                |x| ours::mean(&x[0], dims, true, None),
                |x| x[0].mean_dim(dims, true, None),
            );
        }
    });
    let x = sample(2, &[9, 4], Kind::Int8);
    for kind in FLOATS.into_iter().chain([Kind::Int16, Kind::Int, Kind::Int64, Kind::Bool]) {
        let found = ours::sum(&x, &[], false, Some(kind)).unwrap();
        assert!(found.kind() == kind && found.equal(&x.sum(kind)));
    }
}

#[test]
fn paired_kernels_match_their_definitions() {
    let rbf = |x: &[Tensor], gamma: &Tensor| {
        ((&x[0] - &x[1]).square().sum_dim_intlist(-1, false, None) * -gamma).exp()
    };
    let linear = |x: &[Tensor]| (&x[0] * &x[1]).sum_dim_intlist(-1, false, None);
    for_inputs(&[&[6, 1, 19], &[6, 5, 2]], |a| {
        let b = &sample(3, &[5, a.size()[2]], a.kind());
        let gamma = &Tensor::from(0.03125).to_kind(a.kind());
        compare(&[a, b], 8.0, |x| ours::paired_rbf(&x[0], &x[1], 0.03125), |x| rbf(x, gamma));
        compare(
            &[a, b, gamma],
            16.0,
            |x| ours::paired_kernel(&x[0], &x[1], &x[2]),
            |x| rbf(x, &x[2]),
        );
        compare(&[a, b], 0.5, |x| ours::paired_linear(&x[0], &x[1]), linear);
        compare(&[a, b], 0.5, |x| ours::paired_kernel(&x[0], &x[1], 0.0), linear);
    });
}

#[test]
fn searches_match_torch() {
    for_inputs(&[&[5, 6, 70]], |x| {
        let (above, mask) = (Predicate(Comparison::Gt, Value::F64(0.5)), x.gt(0.5));
        assert!(ours::nonzero(x).unwrap().equal(&x.nonzero()));
        assert!(ours::count_nonzero(x, &[1]).unwrap().equal(&x.count_nonzero(1)));
        assert!(ours::find(x, above, false).unwrap().equal(&mask.nonzero()));
        assert!(ours::find(x, above, true).unwrap().equal(&mask.flatten(0, -1).nonzero().view(-1)));
        assert!(ours::count(x, above).unwrap().equal(&mask.count_nonzero(None)));
        let other = &sample(4, &[70], x.kind());
        compare(
            &[x, other],
            0.5,
            |x| ours::select(&mask, &x[0], &x[1]),
            |x| x[0].where_self(&mask, &x[1]),
        );
    });
}

#[test]
fn torchs_errors_come_back_as_values() {
    let x = Tensor::ones([2, 3], (Kind::Float, Device::Cpu));
    let message = |result: ours::Result| result.unwrap_err().to_string();
    assert!(message(ours::symsum(&x, 2)).contains("symsum: dim out of range"));
    assert!(message(ours::symsum(&x.to_kind(Kind::Bool), 1)).contains("unsupported dtype Bool"));
    assert!(
        message(ours::symsum_(&mut x.get(0).expand([2, 3], false), 1))
            .contains("single memory location")
    );
    assert!(message(ours::maxmin(&x, 1, Pairs::Halves, true)).contains("odd number of channels"));
}

#[test]
fn each_kind_reaches_torch_as_itself() {
    use Kind::*;
    let x = Tensor::ones([3], (Float, Device::Cpu));
    for kind in [Uint8, Int8, Int16, Int, Int64, Half, Float, Double, ComplexFloat, Bool, BFloat16]
    {
        assert_eq!(ours::sum(&x, &[], false, Some(kind)).unwrap().kind(), kind);
    }
}
