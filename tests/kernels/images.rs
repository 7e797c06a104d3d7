use fastrand::Rng;
use symsum::{Channel, Window, batch_norm, batch_norm_backward, max_pool, max_pool_backward};

use crate::support::{Layout, Number, Tensor, assert_close, awkward, check_output, contexts};
use crate::support::{for_floats, refused};

/// Row-major or channels-last.
fn dense<T: Number>(rng: &mut Rng, sizes: [usize; 4]) -> Tensor<T> {
    let (mut x, [_, c, h, w]) = (Tensor::blank(rng, &sizes, Layout::RowMajor), sizes);
    if rng.bool() {
        x.strides = vec![h * w * c, 1, w * c, c];
    }
    x
}

/// The position in a plane of each window's last NaN, or else of its first largest element.
fn winners(plane: &[f64], sides: [usize; 2], window: Window, counts: [usize; 2]) -> Vec<usize> {
    let span = |axis: usize, at: usize| {
        let (start, padding) = (at * window.stride[axis], window.padding[axis]);
        start.saturating_sub(padding)..(start + window.size[axis] - padding).min(sides[axis])
    };
    let winner = |at: usize| {
        let row = |y: usize| span(1, at % counts[1]).map(move |x| y * sides[1] + x);
        let wins = |best: usize, i: usize| {
            if plane[i] > plane[best] || plane[i].is_nan() { i } else { best }
        };
        span(0, at / counts[1]).flat_map(row).reduce(wins).unwrap()
    };
    (0..counts[0] * counts[1]).map(winner).collect()
}

fn check_pool<T: Number>(rng: &mut Rng, sizes @ [n, c, h, w]: [usize; 4]) {
    let size = [0; 2].map(|_| rng.usize(1..=5));
    let window = Window {
        size,
        stride: [0; 2].map(|_| rng.usize(1..=3)),
        padding: size.map(|side| rng.usize(..side)),
    };
    let counts = [0, 1].map(|a| {
        ((sizes[2 + a] + window.padding[a] - 1) / window.stride[a] + rng.usize(..2)).max(1)
    });
    let (small, layout, flat) = ([n, c, counts[0], counts[1]], Layout::any(rng), rng.u8(..4) == 0);
    let x = Tensor::<T>::random(rng, &sizes, layout, |rng| {
        if flat { f64::NEG_INFINITY } else { awkward(rng) }
    });
    let (values, windows) = (x.values(), counts[0] * counts[1]);
    let places: Vec<usize> =
        values.chunks(h * w).flat_map(|plane| winners(plane, [h, w], window, counts)).collect();
    let offsets = || places.iter().enumerate().map(|(i, place)| i / windows * h * w + place);

    let grad = Tensor::<T>::random(rng, &small, layout, |rng| rng.i8(-4..=4).into());
    let mut sums = vec![0.0; values.len()];
    offsets().zip(grad.values()).for_each(|(at, term)| sums[at] += term);
    let blanks = (dense::<T>(rng, small), dense::<i64>(rng, small), dense::<T>(rng, sizes));
    for context in &contexts() {
        let (mut out, mut indices, mut grad_x) = blanks.clone();
        max_pool(context, &x.view(), window, &mut out.view_mut(), &mut indices.view_mut()).unwrap();
        assert_close(&out, &offsets().map(|at| values[at]).collect::<Vec<_>>(), |_| 0.0, window);
        assert_close(
            &indices,
            &places.iter().map(|&at| at as f64).collect::<Vec<_>>(),
            |_| 0.0,
            window,
        );
        max_pool_backward(context, &grad.view(), &indices.view(), &mut grad_x.view_mut()).unwrap();
        assert_close(&grad_x, &sums, |_| 0.0, window);
    }
}

#[test]
fn pooling_and_its_backward_pass() {
    let rng = &mut Rng::with_seed(80);
    for i in 0..100 {
        let sizes = if i % 20 == 0 {
            [1, 3, 150, 131]
        } else {
            [3, 19, 12, 40].map(|most| rng.usize(1..most))
        };
        for_floats!(check_pool(rng, sizes));
    }
}

fn check_batch_norm<T: Number>(rng: &mut Rng, sizes: &[usize]) {
    let centre = if size_of::<T>() > 2 { 1e4 } else { 10.0 };
    let [x, grad] = [centre, 0.0].map(|centre| {
        let layout = Layout::any(rng);
        Tensor::<T>::random(rng, sizes, layout, |rng| centre + rng.f64() - 0.5)
    });
    let channel = |_| Channel {
        mean: centre + rng.f64(),
        inverse: rng.f64(),
        weight: rng.f64() - 0.5,
        bias: rng.f64(),
    };
    let channels: Vec<Channel> = (0..sizes[1]).map(channel).collect();
    let (values, grads, training) = (x.values(), grad.values(), rng.bool());
    let (run, terms) = (sizes[2..].iter().product::<usize>(), (values.len() / sizes[1]) as f64);
    let each = || {
        (0..values.len()).map(|i| {
            let own = i / run % sizes[1];
            (own, channels[own], (values[i] - channels[own].mean) * channels[own].inverse, grads[i])
        })
    };
    let error = if size_of::<T>() == 8 { 1e-13 } else { 1e-6 };

    let exact: Vec<f64> = each().map(|(_, c, normal, _)| normal * c.weight + c.bias).collect();
    check_output::<T>(rng, sizes, &exact, &|_| error, &|context, out| {
        batch_norm(context, &x.view(), &channels, out)
    });

    let mut sums = vec![[0.0; 2]; sizes[1]];
    each().for_each(|(own, _, normal, grad)| {
        sums[own] = [sums[own][0] + normal * grad, sums[own][1] + grad]
    });
    let slope = |(own, c, normal, grad): (usize, Channel, f64, f64)| {
        let through_statistics = (normal * sums[own][0] + sums[own][1]) / terms;
        (grad - f64::from(training) * through_statistics) * c.inverse * c.weight
    };
    check_output::<T>(
        rng,
        sizes,
        &each().map(slope).collect::<Vec<_>>(),
        &|_| error,
        &|context, out| {
            let found = batch_norm_backward(
                context,
                &grad.view(),
                &x.view(),
                &channels,
                training,
                Some(out),
            )?;
            let mut pairs = found.as_flattened().iter().zip(sums.as_flattened());
            assert!(pairs.all(|(found, exact)| (found - exact).abs() <= error * terms));
            Ok(())
        },
    );
}

#[test]
fn batch_norm_and_its_backward_pass() {
    let rng = &mut Rng::with_seed(81);
    for i in 0..100 {
        let sizes = if i % 10 == 0 {
            [9, 5, 67, 41]
        } else {
            [9, 40, 12, 12].map(|most| rng.usize(1..most))
        };
        let rank = rng.usize(2..=4);
        for_floats!(check_batch_norm(rng, &sizes[..rank]));
    }
}

#[test]
fn bad_windows_and_indices() {
    let (rng, context) = (&mut Rng::with_seed(82), &contexts()[0]);
    let (x, mut out) = (dense::<f32>(rng, [1, 1, 4, 4]), dense::<f32>(rng, [1, 1, 4, 4]));
    let mut indices = dense::<i64>(rng, [1, 1, 4, 4]);
    for (stride, cause) in [(0, "strides of 1 to 32"), (2, "misses an axis")] {
        let window = Window { size: [2; 2], stride: [stride; 2], padding: [0; 2] };
        refused(
            max_pool(context, &x.view(), window, &mut out.view_mut(), &mut indices.view_mut()),
            cause,
        );
    }
    refused(batch_norm(context, &x.view(), &[], &mut out.view_mut()), "0 channels");
    indices.data[0] = -1;
    max_pool_backward(context, &x.view(), &indices.view(), &mut out.view_mut()).unwrap();
    assert_eq!(out.data, [0.0; 16]);
}
