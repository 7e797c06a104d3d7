use fastrand::Rng;
use symsum::{Context, DType, Paired, View, ViewMut};

use crate::support::{
    Layout, Number, Tensor, assert_close, contexts, for_floats, refused, seeded_contexts, sources,
};

/// Checks the value and all gradients on inputs whose pairs broadcast to `sizes`.
fn check<T: Number>(
    rng: &mut Rng,
    shapes: [&[usize]; 2],
    sizes: &[usize],
    width: usize,
    dense: bool,
) {
    let layout = |rng: &mut Rng| if dense { Layout::RowMajor } else { Layout::any(rng) };
    let x = shapes.map(|shape| {
        let layout = layout(rng);
        Tensor::<T>::random(rng, &[shape, &[width]].concat(), layout, |rng| rng.f64() * 2.0 - 1.0)
    });
    let grad_layout = layout(rng);
    let grad = Tensor::<T>::random(rng, sizes, grad_layout, |rng| rng.f64());
    let (values, weights) = (x.each_ref().map(Tensor::values), grad.values());
    let epsilon = if T::DTYPE == DType::F64 { 1e-14 } else { 4e-7 };

    for paired in [Paired::Linear, Paired::Rbf { gamma: 1.0 / (width as f64 + 1.0) }] {
        let (mut exact, mut for_gamma) = (Vec::new(), 0.0);
        let mut exact_grads = values.each_ref().map(|values| vec![0.0; values.len()]);
        for ((i, j), weight) in
            sources(shapes[0], sizes).into_iter().zip(sources(shapes[1], sizes)).zip(&weights)
        {
            let columns = (0..width).map(|k| (i * width + k, j * width + k));
            let distance: f64 =
                columns.clone().map(|(i, j)| (values[0][i] - values[1][j]).powi(2)).sum();
            let value = match paired {
                Paired::Rbf { gamma } => (-gamma * distance).exp(),
                _ => columns.clone().map(|(i, j)| values[0][i] * values[1][j]).sum(),
            };
            exact.push(value);
            for (i, j) in columns {
                let (a, b) = (values[0][i], values[1][j]);
                let slopes = match paired {
                    Paired::Rbf { gamma } => {
                        [a - b, b - a].map(|difference| -2.0 * gamma * value * difference)
                    }
                    _ => [b, a],
                };
                exact_grads[0][i] += weight * slopes[0];
                exact_grads[1][j] += weight * slopes[1];
            }
            if paired != Paired::Linear {
                for_gamma -= weight * value * distance;
            }
        }

        for (context, rng) in &mut seeded_contexts(rng) {
            let case = (paired, x.each_ref().map(|x| (&x.sizes, &x.strides)));
            let out_layout = Layout::writable(rng);
            let mut out = Tensor::<T>::blank(rng, sizes, out_layout);
            paired.forward(context, &x[0].view(), &x[1].view(), &mut out.view_mut()).unwrap();
            // Rounding errors mostly cancel, but not those of equal terms, as in an expanded row.
            let slack =
                |i: usize| epsilon * (1.0 + (width as f64).sqrt()).max(2.5 * exact[i].abs());
            assert_close(&out, &exact, slack, case);

            let wanted = [rng.u8(..4) > 0, rng.u8(..4) > 0];
            let mut grads =
                x.each_ref().map(|x| Tensor::<T>::blank(rng, &x.sizes, Layout::RowMajor));
            let [mut a, mut b] = grads.each_mut().map(Tensor::view_mut);
            let places = [wanted[0].then_some(&mut a), wanted[1].then_some(&mut b)];
            let found = paired
                .backward(context, [&x[0].view(), &x[1].view()], &grad.view(), places, true)
                .unwrap();
            assert!(
                (found - for_gamma).abs() <= 4.0 * epsilon * for_gamma.abs(),
                "{found} {for_gamma} {case:?}"
            );
            for side in (0..2).filter(|&side| wanted[side]) {
                let sharing = exact.len() / shapes[side].iter().product::<usize>().max(1);
                assert_close(&grads[side], &exact_grads[side], |_| epsilon * sharing as f64, case);
            }
        }
    }
}

#[test]
fn every_width_around_the_vector_width() {
    let rng = &mut Rng::with_seed(9);
    for width in (0..=50).chain([1024, 2100]) {
        for_floats!(check(rng, [&[37], &[37]], &[37], width, true));
        for_floats!(check(rng, [&[5, 1], &[7]], &[5, 7], width, true));
    }
}

#[test]
fn many_batches() {
    let rng = &mut Rng::with_seed(10);
    for width in [2, 7, 8, 37] {
        check::<f32>(rng, [&[9001], &[9001]], &[9001], width, true);
        check::<f64>(rng, [&[3, 1100], &[1100]], &[3, 1100], width, true);
        check::<f32>(rng, [&[], &[3000]], &[3000], width, false);
    }
}

#[test]
fn rows_shared_by_few_pairs_and_by_many() {
    let rng = &mut Rng::with_seed(20);
    for (width, dense) in [(1, true), (2, true), (3, false), (10, true), (33, false), (600, true)] {
        let long = 80_000 / width.max(4);
        check::<f32>(rng, [&[long / 8, 1], &[3]], &[long / 8, 3], width, dense);
        check::<symsum::f16>(rng, [&[700, 3], &[3]], &[700, 3], width, dense);
        check::<f64>(rng, [&[2, 1], &[8 * long]], &[2, 8 * long], width, dense);
    }
}

#[test]
fn inputs_stored_column_by_column() {
    let rng = &mut Rng::with_seed(23);
    // Half of the layouts that are not row-major have the two axes the other way round.
    for (pairs, width) in [[(33, 2), (2100, 3), (600, 5), (70, 131)]; 10].concat() {
        check::<f32>(rng, [&[pairs], &[pairs]], &[pairs], width, false);
        [check::<f64>, check::<symsum::f16>][rng.usize(..2)](
            rng,
            [&[], &[pairs]],
            &[pairs],
            width,
            false,
        );
    }
}

#[test]
fn long_rows_are_cut_into_segments_and_parts() {
    let rng = &mut Rng::with_seed(21);
    for dense in [true, false, false] {
        check::<f32>(rng, [&[], &[]], &[], 100_003, dense);
        check::<f64>(rng, [&[3, 1], &[2]], &[3, 2], 66_001, dense);
        check::<symsum::bf16>(rng, [&[35], &[35]], &[35], if dense { 65_539 } else { 1539 }, dense);
    }
}

#[test]
fn random_broadcasts_and_layouts() {
    let rng = &mut Rng::with_seed(11);
    for _ in 0..400 {
        let sizes: Vec<usize> = (0..rng.usize(..4)).map(|_| rng.usize(..7)).collect();
        let (mut a, mut b) = (sizes.clone(), sizes.clone());
        for axis in 0..sizes.len() {
            match rng.u8(..3) {
                0 => a[axis] = 1,
                1 => b[axis] = 1,
                _ => {}
            }
        }
        let (skip, width) = (a.iter().take_while(|&&size| size == 1).count(), rng.usize(..40));
        for_floats!(check(rng, [&a[skip..], &b], &sizes, width, false));
    }
}

#[test]
fn very_wide_rows_shared_by_many_pairs() {
    let (pairs, width) = (33, (1 << 19) + 5);
    let wide: Vec<f32> = (0..width + pairs).map(|i| (i % 13) as f32 / 1024.0).collect();
    let (zeros, weights) = (vec![0f32; width], Vec::from_iter((0..pairs).map(|i| i as f32)));
    // Each row of the second input starts one element after the last.
    let inputs = [
        &View::new(&zeros, &[width]).unwrap(),
        &View::strided(&wide, &[pairs, width], &[1, 1]).unwrap(),
    ];
    let mut exact = vec![0.0; width];
    for (pair, row) in wide.windows(width).take(pairs).enumerate() {
        let distance: f64 = row.iter().map(|&x| f64::from(x).powi(2)).sum();
        let weight = pair as f64 * 0.1 * (-0.05 * distance).exp();
        exact.iter_mut().zip(row).for_each(|(total, &x)| *total += weight * f64::from(x));
    }
    let grad = &View::new(&weights, &[pairs]).unwrap();
    for context in &contexts() {
        let mut found = Tensor::<f32>::blank(&mut Rng::with_seed(24), &[width], Layout::RowMajor);
        let (rbf, to) = (Paired::Rbf { gamma: 0.05 }, &mut found.view_mut());
        rbf.backward(context, inputs, grad, [Some(to), None], false).unwrap();
        assert_close(&found, &exact, |i| 2e-6 * exact[i], pairs);
    }
}

#[test]
fn dot_products_of_equal_terms_stay_accurate() {
    let (rng, mut found) = (&mut Rng::with_seed(25), [0f32; 70]);
    let values: Vec<f32> = (0..70).map(|_| rng.f32() + 0.1).collect();
    for width in [8, 64, 131, 1024, 5000] {
        // The same rows, expanded and then packed, are read down their columns and then along.
        let packed: Vec<f32> = values.iter().flat_map(|&value| vec![value; width]).collect();
        for x in [View::strided(&values, &[70, width], &[1, 0]), View::new(&packed, &[70, width])] {
            let x = &x.unwrap();
            for context in &contexts() {
                let out = &mut ViewMut::new(&mut found, &[70]).unwrap();
                Paired::Linear.forward(context, x, x, out).unwrap();
                for (&found, &value) in found.iter().zip(&values) {
                    let exact = width as f64 * f64::from(value).powi(2);
                    assert!((f64::from(found) / exact - 1.0).abs() < 1e-6, "{width} of {value}");
                }
            }
        }
    }
}

#[test]
fn gradients_summed_over_equal_pairs_stay_accurate() {
    let (context, ones) = (&Context::new().unwrap(), [1f32; 4096]);
    let (zero, grad) = (View::new(&[0f32], &[1]).unwrap(), View::new(&ones, &[4096]).unwrap());
    for value in [0.1f32, 0.122_347_24, 1.007_066_6] {
        let (rows, mut found) = ([value; 4096], [0f32]);
        let inputs = [&zero, &View::new(&rows, &[4096, 1]).unwrap()];
        let to = &mut ViewMut::new(&mut found, &[1]).unwrap();
        Paired::Linear.backward(context, inputs, &grad, [Some(to), None], false).unwrap();
        assert!((found[0] / (4096.0 * value) - 1.0).abs() < 1e-6, "{value}: {found:?}");

        let found = Paired::Rbf { gamma: 0.5 }.backward(context, inputs, &grad, [None, None], true);
        let distance = f64::from(value).powi(2);
        let exact = -4096.0 * distance * (-0.5 * distance).exp();
        assert!((found.unwrap() / exact - 1.0).abs() < 1e-6, "{value}");
    }
}

#[test]
fn rbf_uses_the_differences_and_underflows_to_zero() {
    let (a, b) = ([1e6f32, 0.0, 0.0, 0.0], [1e6 + 1.0, 10.0, 11.0, f32::INFINITY]);
    for context in &contexts() {
        let (a, b, mut out) =
            (View::new(&a, &[4, 1]).unwrap(), View::new(&b, &[4, 1]).unwrap(), [7f32; 4]);
        Paired::choose(1.0)
            .forward(context, &a, &b, &mut ViewMut::new(&mut out, &[4]).unwrap())
            .unwrap();
        assert!((out[0] - (-1f32).exp()).abs() < 1e-7);
        assert_eq!(out[1..], [(-100f64).exp() as f32, 0.0, 0.0]);
    }
    assert_eq!([Paired::choose(1e-6), Paired::choose(f64::NAN)], [Paired::Linear; 2]);
}

#[test]
fn bad_arguments_are_refused() {
    let (context, zeros, mut data) = (&Context::new().unwrap(), [0f32; 6], [7f32; 6]);
    let view = |sizes: &[usize]| View::new(&zeros[..sizes.iter().product()], sizes).unwrap();
    let out = &mut ViewMut::new(&mut data[..2], &[2]).unwrap();
    let x = view(&[2, 2]);
    refused(Paired::Linear.forward(context, &x, &view(&[2, 3]), out), "one width");
    refused(Paired::Linear.forward(context, &view(&[]), &view(&[]), out), "one width");
    refused(Paired::Linear.forward(context, &x, &view(&[3, 2]), out), "do not broadcast");
    refused(Paired::Linear.forward(context, &x, &View::new(&[0f64; 2], &[2]).unwrap(), out), "F64");
    let transposed = &mut ViewMut::strided(&mut data, &[2, 2], &[1, 2]).unwrap();
    refused(
        Paired::Linear.backward(context, [&x, &x], &view(&[2]), [Some(transposed), None], false),
        "row-major",
    );
    assert_eq!(data, [7.0; 6]);
}

#[test]
fn gram_matrices() {
    let rng = &mut Rng::with_seed(26);
    let ragged = [(16, 16, 1), (17, 50, 33), (61, 19, 16), (25, 97, 5), (18, 23, 400)];
    // In these the gradient is laid out as an input is.
    for (n, m, width) in ragged.into_iter().chain([(16, 16, 16), (40, 32, 32)]) {
        for dense in [true, false] {
            for_floats!(check(rng, [&[n, 1], &[m]], &[n, m], width, dense));
        }
        check::<f32>(rng, [&[2, 1, m], &[2, n, 1]], &[2, n, m], width, false);
        check::<f64>(rng, [&[n, 2, 1], &[2, m]], &[n, 2, m], width, false);
    }
    // Whole patches, gradients of several panels, and sides of two axes.
    check::<f32>(rng, [&[600, 1], &[410]], &[600, 410], 3, true);
    check::<symsum::bf16>(rng, [&[300, 1], &[200]], &[300, 200], 7, false);
    check::<f32>(rng, [&[4, 5, 1, 1], &[3, 7]], &[4, 5, 3, 7], 20, true);
}
