//! Products, filters, scatters and resampling, against their sums written out.

use fastrand::Rng;
use symsum::{Window, bf16, f16};
use symsum_layers::filter::{Filters, filter, filter_gradients};
use symsum_layers::pool::{Averaging, average_pool, average_pool_backward};
use symsum_layers::resample::{Outside, Sampling, Taps, resample, sample_volumes};
use symsum_product::{Addend, product, small_products, thin_product};
use symsum_selection::indexing::{Combine, scatter};

use crate::support::{
    Layout, Number, Tensor, assert_close, awkward, check_output, contexts, shape_within,
};

/// Small whole numbers, whose sums are exact, and at times one that is not finite.
fn whole<T: Number>(rng: &mut Rng, sizes: &[usize], layout: Layout) -> Tensor<T> {
    let mut x = Tensor::<T>::random(rng, sizes, layout, |rng| rng.i8(-3..4).into());
    if rng.u8(..4) == 0 {
        let at = rng.usize(..x.data.len());
        x.data[at] = T::of(if rng.bool() { f64::NAN } else { f64::INFINITY });
    }
    x
}

fn any<T: Number>(rng: &mut Rng, sizes: &[usize]) -> Tensor<T> {
    let layout = Layout::any(rng);
    whole(rng, sizes, layout)
}

/// Every index of a shape, row-major.
fn places<const N: usize>(sizes: [usize; N]) -> impl Iterator<Item = [usize; N]> {
    (0..sizes.iter().product()).map(move |at: usize| {
        std::array::from_fn(|axis| at / sizes[axis + 1..].iter().product::<usize>() % sizes[axis])
    })
}

fn get<T: Number, const N: usize>(x: &Tensor<T>, place: [usize; N]) -> f64 {
    x.data[place.iter().zip(&x.strides).map(|(at, stride)| at * stride).sum::<usize>()].get()
}

pub fn thin_matrices(rng: &mut Rng) {
    let (rows, long, short) = (rng.usize(1..=16), rng.usize(16..1200), rng.usize(16..70));
    let (depth, columns) = if rng.bool() { (long, short) } else { (short, long) };
    let sizes = [rng.usize(1..3), rows, depth, columns];
    [matrices_of::<f32>, matrices_of::<f16>, matrices_of::<bf16>][rng.usize(..3)](rng, sizes, true)
}

/// A batch, rows, a depth and columns. One side may be long enough for several blocks or parts.
fn product_sizes(rng: &mut Rng) -> [usize; 4] {
    let longest = [[70, 70, 70], [900, 20, 30], [20, 9000, 20], [30, 20, 900], [60, 900, 300]];
    let [rows, depth, columns] = longest[rng.usize(..5)].map(|most| rng.usize(1..most));
    [if rows * depth * columns < 100_000 { rng.usize(1..4) } else { 1 }, rows, depth, columns]
}

pub fn matrices(rng: &mut Rng) {
    let sizes = product_sizes(rng);
    [matrices_of::<f32>, matrices_of::<f16>, matrices_of::<bf16>][rng.usize(..3)](rng, sizes, false)
}

fn matrices_of<T: Number>(rng: &mut Rng, [batch, rows, depth, columns]: [usize; 4], is_thin: bool) {
    let a = any::<T>(rng, &[batch, rows, depth]);
    let mut b = any::<T>(rng, &[batch, depth, columns]);
    while is_thin && !b.strides[1..].contains(&1) {
        b = any::<T>(rng, &[batch, depth, columns]);
    }
    let sizes = [batch, rows, columns];
    let within = shape_within(rng, &sizes);
    let (addend, beta) = (any::<T>(rng, &within), [0.0, 1.0, -2.0][rng.usize(..3)]);
    let dot = |[n, i, j]: [usize; 3]| {
        (0..depth).map(|k| get(&a, [n, i, k]) * get(&b, [n, k, j])).sum::<f64>()
    };
    let exact: Vec<f64> = places(sizes)
        .zip(addend.broadcast(&sizes))
        .map(|(at, term)| 0.5 * dot(at) + if beta == 0.0 { 0.0 } else { beta * term })
        .collect();
    check_output::<T>(rng, &sizes, &exact, &|_| 0.0, &|context, out| {
        let values = &addend.view();
        let addend = (beta != 0.0).then_some(Addend { values, beta: beta as f32 });
        let kernel = if is_thin { thin_product } else { product };
        kernel(context, [&a.view(), &b.view()], 0.5, addend, out)
    });
}

pub fn integer_matrices(rng: &mut Rng) {
    let [batch, rows, depth, columns] = product_sizes(rng);
    let depth = depth + usize::from(depth % 2 == 1 && rng.bool());
    let mut factor = |sizes: [usize; 3]| {
        let layout = Layout::any(rng);
        Tensor::<i8>::random(rng, &sizes, layout, |rng| {
            [-128, 127, rng.i8(..)][rng.usize(..3)].into()
        })
    };
    let (a, b) = (factor([batch, rows, depth]), factor([batch, depth, columns]));
    let sizes = [batch, rows, columns];
    let exact: Vec<f64> = places(sizes)
        .map(|[n, i, j]| (0..depth).map(|k| get(&a, [n, i, k]) * get(&b, [n, k, j])).sum())
        .collect();
    check_output::<i32>(rng, &sizes, &exact, &|_| 0.0, &|context, out| {
        product(context, [&a.view(), &b.view()], 1.0, None, out)
    });
}

pub fn small_matrices(rng: &mut Rng) {
    [small::<f32>, small::<f64>][rng.usize(..2)](rng)
}

fn small<T: Number>(rng: &mut Rng) {
    let (batch, rows) = if rng.bool() {
        (rng.usize(1..3), rng.usize(1..3000))
    } else {
        (rng.usize(1..900), rng.usize(1..6))
    };
    let (depth, columns) = (rng.usize(1..=4), rng.usize(1..=4));
    let (a, b, sizes) = (
        any::<T>(rng, &[batch, rows, depth]),
        any::<T>(rng, &[batch, depth, columns]),
        [batch, rows, columns],
    );
    let exact: Vec<f64> = places(sizes)
        .map(|[n, i, j]| (0..depth).map(|k| get(&a, [n, i, k]) * get(&b, [n, k, j])).sum())
        .collect();
    check_output::<T>(rng, &sizes, &exact, &|_| 0.0, &|context, out| {
        small_products(context, &a.view(), &b.view(), out)
    });
}

pub fn filters(rng: &mut Rng) {
    [filters_of::<f32>, filters_of::<f64>][rng.usize(..2)](rng)
}

fn filters_of<T: Number>(rng: &mut Rng) {
    let most = [[1, 1, 9000], [1, 90, 90], [7, 9, 20]][rng.usize(..3)];
    let (from, size) =
        (most.map(|most| rng.usize(1..=most)), most.map(|most| rng.usize(1..=most.min(3))));
    let padding = size.map(|size| rng.usize(..=size));
    let to: [usize; 3] = std::array::from_fn(|axis| {
        (from[axis] + 2 * padding[axis] + 1).saturating_sub(size[axis]).max(1)
    });
    let (groups, run) = (rng.usize(1..3), rng.usize(1..3));
    let (read, written) = if rng.bool() { (run, 1) } else { (1, run) };
    let (x, sizes) = (
        any::<T>(rng, &[1, groups * read, from[0], from[1], from[2]]),
        [1, groups * written, to[0], to[1], to[2]],
    );
    let taps = Tensor::<f64>::random(
        rng,
        &[groups * written, read, size[0], size[1], size[2]],
        Layout::RowMajor,
        |rng| rng.i8(-3..4).into(),
    );
    let biases: Vec<f64> = (0..sizes[1]).map(|_| rng.i8(..).into()).collect();
    let pixel = |[_, channel, place @ ..]: [usize; 5], [input, tap @ ..]: [usize; 4]| {
        let at: [usize; 3] =
            std::array::from_fn(|axis| (place[axis] + tap[axis]).wrapping_sub(padding[axis]));
        let is_inside = (0..3).all(|axis| at[axis] < from[axis]);
        let input = channel / written * read + input;
        if is_inside { get(&x, [0, input, at[0], at[1], at[2]]) } else { 0.0 }
    };
    let reach = [read, size[0], size[1], size[2]];
    let sum = |place: [usize; 5]| {
        let term =
            |tap @ [i, z, y, w]: [usize; 4]| pixel(place, tap) * get(&taps, [place[1], i, z, y, w]);
        biases[place[1]] + places(reach).map(term).sum::<f64>()
    };
    let filters = Filters { size, padding, taps: &taps.data, biases: &biases };
    check_output::<T>(
        rng,
        &sizes,
        &places(sizes).map(sum).collect::<Vec<_>>(),
        &|_| 0.0,
        &|context, out| filter(context, &x.view(), &filters, out),
    );

    let grad = any::<T>(rng, &sizes);
    let weighed = |channel: usize, weight: &dyn Fn([usize; 5]) -> f64| -> f64 {
        let own = places(to).map(|[z, y, w]| [0, channel, z, y, w]);
        own.map(|place| get(&grad, place) * weight(place)).sum()
    };
    let of_biases: Vec<f64> = (0..sizes[1]).map(|channel| weighed(channel, &|_| 1.0)).collect();
    let of_taps: Vec<f64> = places([sizes[1], read, size[0], size[1], size[2]])
        .map(|[channel, tap @ ..]| weighed(channel, &|place| pixel(place, tap)))
        .collect();
    let is_clean = x.data.iter().chain(&grad.data).all(|own| own.get().is_finite());
    for context in &contexts() {
        let found = filter_gradients(context, [&x.view(), &grad.view()], size, padding).unwrap();
        let found = found.biases.iter().chain(&found.taps);
        assert_eq!(found.clone().count(), of_biases.len() + of_taps.len());
        for (found, exact) in found.zip(of_biases.iter().chain(&of_taps)) {
            assert!(found == exact || (found.is_nan() && !is_clean), "{found} is not {exact}");
        }
    }
}

pub fn scatters(rng: &mut Rng) {
    let (rows, count, width) =
        (rng.usize(1..200), rng.usize(1..3000), [1, 3, 8, 43][rng.usize(..4)]);
    let (how, keep, layout) =
        ([Combine::Add, Combine::Max, Combine::Min][rng.usize(..3)], rng.bool(), Layout::any(rng));
    let source = Tensor::<f32>::random(rng, &[count, width], layout, |rng| {
        if rng.u8(..) == 0 { awkward(rng) } else { rng.f64() }
    });
    // They are skewed, and a few name no row.
    let indices = Tensor::<i64>::random(rng, &[count], layout, |rng| {
        (2.0 * rng.f64() - 1.0).powi(5) * (rows + 2) as f64
    });
    let before = whole::<f32>(rng, &[rows, width], Layout::RowMajor);
    let (mut exact, mut is_named) = (before.data.clone(), vec![keep; rows * width]);
    for [at, column] in places([count, width]) {
        let (index, new) = (get(&indices, [at]) as isize, get(&source, [at, column]) as f32);
        if (-(rows as isize)..rows as isize).contains(&index) {
            let to = index.rem_euclid(rows as isize) as usize * width + column;
            exact[to] = match how {
                _ if !std::mem::replace(&mut is_named[to], true) => new,
                Combine::Max if !exact[to].is_nan() && !new.is_nan() => exact[to].max(new),
                Combine::Min if !exact[to].is_nan() && !new.is_nan() => exact[to].min(new),
                _ => exact[to] + new,
            };
        }
    }
    for context in &contexts() {
        let mut out = before.clone();
        scatter(context, [&indices.view(), &source.view()], (how, keep), &mut out.view_mut())
            .unwrap();
        assert_close(&out, &exact.iter().map(|&own| own.into()).collect::<Vec<_>>(), |_| 0.0, how);
    }
}

/// A map along one axis, and its matrix with a row for each output.
fn axis_map(rng: &mut Rng) -> (Taps, Vec<Vec<f64>>) {
    let inputs = [rng.usize(1..9), rng.usize(1..150)][rng.usize(..2)];
    let outputs = rng.usize(1..150);
    let place = |at: usize| {
        ((at as f64 + 0.5) * inputs as f64 / outputs as f64 - 0.5).clamp(0.0, inputs as f64 - 1.0)
    };
    let row =
        |at| (0..inputs).map(|input| (1.0 - (input as f64 - place(at)).abs()).max(0.0)).collect();
    let (taps, matrix): (_, Vec<Vec<f64>>) =
        (Taps::linear(inputs, outputs, false, None), (0..outputs).map(row).collect());
    let transposed =
        (0..inputs).map(|input| matrix.iter().map(|row| row[input]).collect()).collect();
    if rng.bool() { (taps, matrix) } else { (taps.transposed(), transposed) }
}

pub fn resampling(rng: &mut Rng) {
    let ((down, rows), (across, columns), count) = (axis_map(rng), axis_map(rng), rng.usize(1..5));
    let from = [count, rows[0].len(), columns[0].len()];
    let (x, sizes) = (
        Tensor::<f32>::random(rng, &from, Layout::RowMajor, Rng::f64),
        [count, rows.len(), columns.len()],
    );
    let along: Vec<f64> = places([count, from[1], sizes[2]])
        .map(|[n, i, j]| (0..from[2]).map(|k| get(&x, [n, i, k]) * columns[j][k]).sum())
        .collect();
    let exact: Vec<f64> = places(sizes)
        .map(|[n, i, j]| {
            (0..from[1]).map(|k| along[(n * from[1] + k) * sizes[2] + j] * rows[i][k]).sum()
        })
        .collect();
    check_output::<f32>(rng, &sizes, &exact, &|at| 2e-4 * (1.0 + exact[at]), &|context, out| {
        resample(context, &x.view(), [&down, &across], out)
    });
}

/// Both passes must have the bits of the plain loops, in float32.
pub fn averages(rng: &mut Rng) {
    let longest = [9, 40, 200][rng.usize(..3)];
    let (count, pixels) = (rng.usize(1..=400 / longest), [0; 2].map(|_| rng.usize(1..longest)));
    let size = pixels.map(|len| rng.usize(1..=len.min(9)));
    let (stride, padding) =
        (size.map(|_| rng.usize(1..6)), size.map(|side| rng.usize(..=side / 2)));
    let how = Averaging { window: Window { size, stride, padding }, counts_padding: rng.bool() };
    // From one window to all that start before the image ends.
    let windows =
        [0, 1].map(|axis| rng.usize(1..=(pixels[axis] + padding[axis]).div_ceil(stride[axis])));
    let (images, pooled) = ([count, pixels[0], pixels[1]], [count, windows[0], windows[1]]);
    let [x, grad] = [images, pooled]
        .map(|sizes| Tensor::<f32>::random(rng, &sizes, Layout::RowMajor, Rng::f64));
    let (mut means, mut grad_x) = (Vec::new(), vec![0f32; x.data.len()]);
    for [image, row, column] in places(pooled) {
        let [(rows, high), (columns, wide)] = [(0, row), (1, column)].map(|(axis, window)| {
            let (start, pad) = (window * stride[axis], padding[axis]);
            let end = (start + size[axis]).min(pixels[axis] + 2 * pad);
            let inside = start.max(pad) - pad..(end - pad).min(pixels[axis]);
            (inside.clone(), if how.counts_padding { end - start } else { inside.len() })
        });
        let (mut sum, divisor) = (0f32, (high * wide) as f32);
        for (i, j) in rows.flat_map(|i| columns.clone().map(move |j| (i, j))) {
            sum += get(&x, [image, i, j]) as f32;
            grad_x[(image * pixels[0] + i) * pixels[1] + j] +=
                get(&grad, [image, row, column]) as f32 / divisor;
        }
        means.push(f64::from(sum / divisor));
    }
    let grad_x: Vec<f64> =
        grad_x.into_iter().map(f64::from).take(images.iter().product()).collect();
    for context in &contexts() {
        let [mut out, mut back] =
            [pooled, images].map(|sizes| Tensor::<f32>::blank(rng, &sizes, Layout::RowMajor));
        average_pool(context, &x.view(), how, &mut out.view_mut()).unwrap();
        average_pool_backward(context, &grad.view(), how, &mut back.view_mut()).unwrap();
        assert_close(&out, &means, |_| 0.0, how);
        assert_close(&back, &grad_x, |_| 0.0, how);
    }
}

pub fn volumes(rng: &mut Rng) {
    let (from, count) =
        ([2, 2, rng.usize(1..6), rng.usize(1..6), rng.usize(1..6)], rng.usize(1..150));
    let (layout, outside) =
        (Layout::any(rng), [Outside::Zeros, Outside::Border, Outside::Reflection][rng.usize(..3)]);
    let x = Tensor::<f64>::random(rng, &from, layout, Rng::f64);
    let grid = Tensor::<f64>::random(rng, &[2, 1, 2, count, 3], layout, |rng| {
        (2.0 * rng.f64() - 1.0).powi(3) * 6.0
    });
    let how = Sampling { nearest: rng.bool(), outside, align_corners: rng.bool() };
    let weight = |mut point: f64, voxel: usize, size: usize| {
        while outside == Outside::Reflection && point.abs() > 1.0 {
            point = 2.0 * point.signum() - point;
        }
        let last = size as f64 - 1.0;
        let place = last / 2.0 + point / 2.0 * if how.align_corners { last } else { size as f64 };
        let gap = (if outside == Outside::Zeros { place } else { place.clamp(0.0, last) }
            - voxel as f64)
            .abs();
        if how.nearest { f64::from(gap < 0.5) } else { (1.0 - gap).max(0.0) }
    };
    let sample = |[n, channel, i, j, k]: [usize; 5]| {
        let term = |voxel @ [z, y, w]: [usize; 3]| {
            let weights = (0..3).map(|axis| {
                weight(get(&grid, [n, i, j, k, 2 - axis]), voxel[axis], from[2 + axis])
            });
            get(&x, [n, channel, z, y, w]) * weights.product::<f64>()
        };
        places([from[2], from[3], from[4]]).map(term).sum()
    };
    let sizes = [2, 2, 1, 2, count];
    let exact: Vec<f64> = places(sizes).map(sample).collect();
    for context in &contexts() {
        let mut out = Tensor::<f64>::blank(rng, &sizes, Layout::RowMajor);
        assert!(
            sample_volumes(context, &x.view(), &grid.view(), how, &mut out.view_mut()).unwrap()
        );
        assert_close(&out, &exact, |_| 1e-12, how);
    }
}
