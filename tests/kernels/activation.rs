use fastrand::Rng;
use symsum::{Activation, Context, DType, Error, Pairs, View, ViewMut};

use crate::support::{
    Layout, Number, Tensor, assert_close, awkward, contexts, for_floats, offsets, random_shape,
    refused,
};

const SOFT: Activation = Activation::SoftSymSum { beta: 2.0, threshold: 5.0 };
const ALL: [Activation; 7] = [
    Activation::SymSum,
    SOFT,
    Activation::SoftShrinkHardTanh { scale: -2.0 },
    Activation::MaxMin { pairs: Pairs::Halves, descending: true },
    Activation::MaxMin { pairs: Pairs::Halves, descending: false },
    Activation::MaxMin { pairs: Pairs::Adjacent, descending: true },
    Activation::MaxMin { pairs: Pairs::Adjacent, descending: false },
];

/// For one element: the part that stays and the part that crosses over, then their slopes.
fn parts(activation: Activation, x: f64, partner: f64, first: bool) -> ([f64; 2], [f64; 2]) {
    match activation {
        Activation::SymSum if x > 0.0 => ([x, 0.0], [1.0, 0.0]),
        Activation::SymSum if x < 0.0 => ([0.0, x], [0.0, 1.0]),
        Activation::SymSum if x == 0.0 => ([0.0; 2], [0.5; 2]),
        Activation::SymSum => ([x; 2], [1.0; 2]),
        Activation::SoftSymSum { beta, threshold } => {
            let [up, down] = [x, -x].map(|x| match beta * x {
                z if z > threshold => (x, 1.0),
                z => (z.exp().ln_1p() / beta, 1.0 / (1.0 + (-z).exp())),
            });
            ([up.0, -down.0], [up.1, down.1])
        }
        Activation::SoftShrinkHardTanh { scale } => {
            let slopes = [f64::from(x.abs() < 1.0), scale * f64::from(x.abs() > 1.0)];
            ([x.clamp(-1.0, 1.0), scale * (x - x.clamp(-1.0, 1.0))], slopes)
        }
        Activation::MaxMin { descending, .. } => {
            let key = |x: f64| (x.is_nan(), if x.is_nan() { 0.0 } else { x });
            let swap =
                if first == descending { key(partner) > key(x) } else { key(partner) < key(x) };
            if swap { ([0.0, x], [0.0, 1.0]) } else { ([x, 0.0], [1.0, 0.0]) }
        }
        _ => unreachable!(),
    }
}

/// The output, and the Jacobian's transpose and the Jacobian times `vector`, element by element.
fn reference<T: Number>(
    activation: Activation,
    x: &Tensor<T>,
    vector: &Tensor<T>,
    dim: usize,
) -> [Vec<f64>; 3] {
    let (channels, inner) = (x.sizes[dim], x.sizes[dim + 1..].iter().product::<usize>());
    let (x, vector) = (x.values(), vector.values());
    let computed =
        |value: f64| if T::DTYPE == DType::F64 { value } else { f64::from(value as f32) };
    let times = |slope: f64, by: f64| {
        if slope == 0.0 && activation != SOFT { 0.0 } else { computed(slope * by) }
    };
    let [mut y, mut vjp, mut jvp] = [(); 3].map(|()| vec![0.0; x.len()]);
    for i in 0..x.len() {
        let from = i / inner % channels;
        let to = match activation {
            Activation::MaxMin { pairs: Pairs::Adjacent, .. } => from ^ 1,
            _ => (from + channels / 2) % channels,
        };
        let j = i + to * inner - from * inner;
        let ([stay, cross], [stay_slope, cross_slope]) = parts(activation, x[i], x[j], from < to);
        y[i] += stay;
        y[j] += computed(cross);
        vjp[i] = times(stay_slope, vector[i]) + times(cross_slope, vector[j]);
        jvp[i] += times(stay_slope, vector[i]);
        jvp[j] += times(cross_slope, vector[i]);
    }
    [y, vjp, jvp]
}

/// Runs every pass of `activation` on random tensors. Only the smooth one may differ at all.
fn check<T: Number>(
    rng: &mut Rng,
    activation: Activation,
    sizes: &[usize],
    dim: usize,
    layouts: [Layout; 3],
) {
    if matches!(activation, Activation::MaxMin { .. }) && sizes[dim] % 2 == 1 {
        return;
    }
    let smooth = activation == SOFT;
    let x = Tensor::<T>::random(rng, sizes, layouts[0], |rng| match awkward(rng) {
        large if smooth && large.abs() == 6e4 => 2.5,
        value => value,
    });
    let vector =
        Tensor::<T>::random(
            rng,
            sizes,
            layouts[1],
            |rng| if smooth { rng.f64() } else { awkward(rng) },
        );
    let blank = Tensor::<T>::blank(rng, sizes, layouts[2]);
    let [y, vjp, jvp] = reference(activation, &x, &vector, dim);
    let slack = if !smooth {
        0.0
    } else if T::DTYPE == DType::F64 {
        2e-15
    } else {
        1e-6
    };
    let dim = dim as isize - if rng.bool() { sizes.len() as isize } else { 0 };

    for context in &contexts() {
        let expect =
            |pass: &str,
             start: &Tensor<T>,
             exact: &[f64],
             run: &mut dyn FnMut(&mut ViewMut) -> symsum::Result<()>| {
                let mut result = start.clone();
                run(&mut result.view_mut()).unwrap();
                assert_close(
                    &result,
                    exact,
                    |_| slack,
                    (pass, activation, dim, &x.strides, &vector.strides),
                );
                result.assert_gaps_match(start);
            };
        let (input, vector, a) = (x.view(), vector.view(), activation);
        expect("forward", &blank, &y, &mut |out| a.forward(context, &input, dim, out, None));
        expect("vjp", &blank, &vjp, &mut |out| a.vjp(context, &vector, &input, dim, out));
        expect("jvp", &blank, &jvp, &mut |out| a.jvp(context, &vector, &input, dim, out));
        let writable = layouts[0] != Layout::Expanded;
        if writable {
            expect("in place", &x, &y, &mut |out| a.forward_in_place(context, out, dim, None));
        }
        if smooth {
            continue;
        }

        let mut mask = vec![0xa5; a.mask_len(&blank.view(), dim).unwrap()];
        let padding = y.len() / if size_of::<T>() == 2 { 4 } else { 90 };
        assert!(mask.len() <= 12 + y.len() / 4 + padding, "{} bytes for {sizes:?}", mask.len());
        expect("record", &blank, &y, &mut |out| {
            a.forward(context, &input, dim, out, Some(&mut mask))
        });
        expect("backward", &blank, &vjp, &mut |out| a.backward(context, &vector, &mask, dim, out));
        let mut example = blank.clone();
        a.unpack(context, &mask, dim, &mut example.view_mut()).unwrap();
        expect("unpack", &blank, &jvp, &mut |out| {
            a.jvp(context, &vector, &example.view(), dim, out)
        });
        if writable {
            let mut mask = vec![0x5a; a.mask_len(&input, dim).unwrap()];
            expect("record in place", &x, &y, &mut |out| {
                a.forward_in_place(context, out, dim, Some(&mut mask))
            });
            expect("backward in place", &x, &vjp, &mut |out| {
                a.backward(context, &vector, &mask, dim, out)
            });
        }
    }
}

#[test]
fn every_length_around_the_vector_width() {
    let rng = &mut Rng::with_seed(1);
    for activation in ALL {
        for len in 0..=70 {
            for sizes in [[3, len, 1], [2, 2, len], [1, 3, len]] {
                for_floats!(check(rng, activation, &sizes, 1, [Layout::RowMajor; 3]));
            }
        }
    }
}

#[test]
fn shapes_that_span_several_tiles() {
    let rng = &mut Rng::with_seed(2);
    let shapes = [
        [300, 64, 1],
        [150, 100, 1],
        [5000, 3, 1],
        [20000, 1, 1],
        [17, 1023, 1],
        [9, 1025, 1],
        [9, 1026, 1],
        [2, 9001, 1],
        [3, 100, 49],
        [2, 101, 49],
        [1, 2, 9001],
        [2, 3, 9001],
        [1, 8, 2048],
        [1, 2, 8191],
        [1, 3, 30001],
        [1, 1, 9000],
        [5, 66, 225],
        [2, 16385, 1],
        [2, 5, 4103],
        [3, 3, 5000],
        [70, 33, 49],
        [1200, 67, 1],
        [1, 33, 515],
        [2, 65, 300],
        [700, 35, 1],
        [400, 7, 17],
    ];
    for (i, sizes) in shapes.iter().enumerate() {
        for activation in [Activation::SymSum, ALL[1 + i % 6]] {
            check::<f32>(rng, activation, sizes, 1, [Layout::RowMajor; 3]);
            let layouts = [Layout::writable(rng), Layout::any(rng), Layout::writable(rng)];
            [check::<f64>, check::<symsum::bf16>, check::<symsum::f16>][i % 3](
                rng, activation, sizes, 1, layouts,
            );
        }
    }
}

#[test]
fn random_shapes_and_layouts() {
    let rng = &mut Rng::with_seed(3);
    for _ in 0..300 {
        let rank = rng.usize(1..=5);
        let sizes: Vec<usize> =
            (0..rank).map(|_| rng.usize(1..=[1500, 70, 18, 8, 6][rank - 1])).collect();
        let (activation, dim) = (ALL[rng.usize(..10).saturating_sub(3)], rng.usize(..rank));
        let layouts = [Layout::any(rng), Layout::any(rng), Layout::writable(rng)];
        for_floats!(check(rng, activation, &sizes, dim, layouts));
    }
}

#[test]
fn soft_symsum_is_accurate_and_finite_at_every_magnitude() {
    let soft = Activation::SoftSymSum { beta: 1.0, threshold: f64::INFINITY };
    for context in &contexts() {
        for x in [1e-30f32, 1.0, 20.0, 80.0, 1e4, f32::MAX] {
            let mut pair = [-x, x];
            soft.forward_in_place(context, &mut ViewMut::new(&mut pair, &[2]).unwrap(), 0, None)
                .unwrap();
            assert_eq!(pair, [0.0, 0.0], "{x}");
            // With an infinite partner, the output is softplus alone.
            let mut pair = [-x, f32::INFINITY];
            soft.forward_in_place(context, &mut ViewMut::new(&mut pair, &[2]).unwrap(), 0, None)
                .unwrap();
            let exact = f64::from(-x).exp().ln_1p();
            assert!((f64::from(pair[0]) - exact).abs() <= 4e-7 * exact, "{x}: {pair:?}");
        }
    }
}

#[test]
fn bad_arguments_are_refused_and_nothing_is_written() {
    let context = &Context::new().unwrap();
    let (x, mut y) = ([1.0f32; 12], [7.0f32; 12]);
    let x = View::new(&x, &[3, 4]).unwrap();
    let mut out = ViewMut::new(&mut y, &[3, 4]).unwrap();

    let a = Activation::SymSum;
    assert_eq!(a.forward(context, &x, 2, &mut out, None), Err(Error::Dim { dim: 2, rank: 2 }));
    refused(
        a.forward(context, &View::new(&[0f32; 12], &[4, 3]).unwrap(), 1, &mut out, None),
        "shape [4, 3]",
    );
    refused(
        a.forward(context, &View::new(&[0f64; 12], &[3, 4]).unwrap(), 1, &mut out, None),
        "dtype F64",
    );
    refused(
        a.forward_in_place(context, &mut ViewMut::new(&mut [0i32], &[1]).unwrap(), 0, None),
        "I32",
    );
    refused(a.forward(context, &x, 1, &mut out, Some(&mut [0; 3])), "mask has 3 bytes");
    refused(ALL[3].forward(context, &x, 0, &mut out, None), "odd number of channels, 3");
    refused(SOFT.forward(context, &x, 1, &mut out, Some(&mut [0; 12])), "no mask");
    refused(
        Activation::SoftSymSum { beta: 0.0, threshold: 1.0 }
            .forward(context, &x, 1, &mut out, None),
        "beta",
    );

    let mut mask = vec![0; a.mask_len(&x, 1).unwrap()];
    a.forward(
        context,
        &x,
        0,
        &mut ViewMut::new(&mut [0f32; 12], &[3, 4]).unwrap(),
        Some(&mut mask),
    )
    .unwrap();
    refused(a.backward(context, &x, &mask, 1, &mut out), "recorded for another");
    refused(a.backward(context, &x, &mask[1..], 0, &mut out), "mask has 11 bytes");
    assert_eq!(y, [7.0; 12]);
}

#[test]
fn views_stay_inside_their_slices_and_outputs_do_not_overlap() {
    let data = &mut [0.0f32; 8];
    assert!(View::new(data, &[3, 3]).is_err() && View::new(data, &[7]).is_err());
    assert!(View::strided(data, &[3], &[4]).is_err() && View::strided(data, &[3], &[]).is_err());
    assert_eq!(View::strided(data, &[usize::MAX, 2], &[0, 0]).unwrap_err(), Error::Overflow);
    assert_eq!(View::strided(data, &[3], &[usize::MAX]).unwrap_err(), Error::Overflow);
    for (sizes, strides) in [([2, 2], [0, 1]), ([3, 3], [2, 1]), ([2, 2], [3, 3])] {
        assert_eq!(ViewMut::strided(data, &sizes, &strides).unwrap_err(), Error::Overlap);
    }
    assert!(ViewMut::strided(data, &[3, 2], &[2, 3]).is_ok(), "interleaved, but apart");
}

#[test]
fn overlap_is_found_exactly_for_any_strides() {
    let mut rng = Rng::with_seed(21);
    let mut verdicts = [0; 2];
    for _ in 0..20_000 {
        let sizes: Vec<usize> = (0..rng.usize(1..5)).map(|_| rng.usize(1..7)).collect();
        let strides: Vec<usize> = sizes.iter().map(|_| rng.usize(..150)).collect();
        let mut all = offsets(&sizes, &strides);
        all.sort_unstable();
        let overlaps = all.windows(2).any(|pair| pair[0] == pair[1]);
        let mut data = vec![0u8; all[all.len() - 1] + 1];
        let found = ViewMut::strided(&mut data, &sizes, &strides).err();
        assert_eq!(found, overlaps.then_some(symsum::Error::Overlap), "{sizes:?} {strides:?}");
        verdicts[usize::from(overlaps)] += 1;
    }
    assert!(verdicts.iter().all(|&count| count > 1000), "{verdicts:?}");
}

fn integers_match_floats<T: Number>(rng: &mut Rng) {
    let context = Context::new().unwrap();
    let rules = [
        Activation::SymSum,
        Activation::MaxMin { pairs: Pairs::Halves, descending: true },
        Activation::MaxMin { pairs: Pairs::Adjacent, descending: false },
    ];
    for rule in rules.into_iter().cycle().take(150) {
        let (sizes, layout) = (random_shape(rng), Layout::writable(rng));
        let dim = rng.usize(..sizes.len().max(1)) as isize;
        let mut x = Tensor::<T>::random(rng, &sizes, layout, |rng| rng.i8(..).into());
        let mut exact = vec![0.0; x.values().len()];
        let expected = rule.forward(
            &context,
            &View::new(&x.values(), &sizes).unwrap(),
            dim,
            &mut ViewMut::new(&mut exact, &sizes).unwrap(),
            None,
        );
        let (layout, before) = (Layout::writable(rng), x.clone());
        let mut y = Tensor::<T>::blank(rng, &sizes, layout);
        assert_eq!(rule.integers(&context, Some(&x.view()), dim, &mut y.view_mut()), expected);
        assert_eq!(rule.integers(&context, None, dim, &mut x.view_mut()), expected);
        if expected.is_ok() {
            assert_eq!([x.values(), y.values()], [exact.clone(), exact], "{rule:?} {sizes:?}");
        }
        x.assert_gaps_match(&before);
    }
}

#[test]
fn signed_integers_give_what_floats_do() {
    let rng = &mut Rng::with_seed(22);
    integers_match_floats::<i8>(rng);
    integers_match_floats::<i16>(rng);
    integers_match_floats::<i32>(rng);
    integers_match_floats::<i64>(rng);
}
