use fastrand::Rng;
use symsum::{Context, View, ViewMut, count_nonzero, mean, sum};

use crate::support::{
    Layout, Number, Tensor, assert_close, awkward, contexts, for_floats, for_integers,
};
use crate::support::{random_shape, refused, seeded_contexts, sources};

type Reduction = fn(&Context, &View, &[isize], &mut ViewMut) -> symsum::Result<()>;

/// Checks a reduction of `x` into `Out` against the sums, or means, of `term`.
fn check<T: Number, Out: Number>(
    rng: &mut Rng,
    (reduction, term, is_mean): (Reduction, fn(f64) -> f64, bool),
    x: &Tensor<T>,
    dims: &[isize],
) {
    let reduced = |axis: usize| dims.is_empty() || dims.contains(&(axis as isize));
    let kept: Vec<usize> = x
        .sizes
        .iter()
        .enumerate()
        .map(|(axis, &size)| if reduced(axis) { 1 } else { size })
        .collect();
    let mut exact = vec![0.0; kept.iter().product()];
    for (value, to) in x.values().into_iter().zip(sources(&kept, &x.sizes)) {
        exact[to] += term(value);
    }
    if is_mean {
        let terms = (0..kept.len())
            .filter(|&axis| reduced(axis))
            .map(|axis| x.sizes[axis] as f64)
            .product::<f64>();
        exact.iter_mut().for_each(|sum| *sum /= terms);
    }
    let keepdim = rng.bool();
    let sizes: Vec<usize> =
        (0..kept.len()).filter(|&axis| keepdim || !reduced(axis)).map(|axis| kept[axis]).collect();
    let layout = Layout::writable(rng);
    let blank = Tensor::<Out>::blank(rng, &sizes, layout);
    for context in &contexts() {
        let mut out = blank.clone();
        reduction(context, &x.view(), dims, &mut out.view_mut()).unwrap();
        assert_close(&out, &exact, |_| 0.0, (T::DTYPE, &x.sizes, &x.strides, dims));
        out.assert_gaps_match(&blank);
    }
}

const SUM: (Reduction, fn(f64) -> f64, bool) = (sum, |x| x, false);
const MEAN: (Reduction, fn(f64) -> f64, bool) = (mean, |x| x, true);
const COUNT: (Reduction, fn(f64) -> f64, bool) = (count_nonzero, |x| f64::from(x != 0.0), false);

/// Small integers, whose sums are exact in any order, so one missed or repeated term shows.
fn check_all<T: Number>(rng: &mut Rng, sizes: &[usize], dims: &[isize], layout: Layout) {
    let x = Tensor::<T>::random(rng, sizes, layout, |rng| f64::from(rng.i8(-9..=9)));
    if T::DTYPE.is_float() {
        check::<T, T>(rng, SUM, &x, dims);
        check::<T, T>(rng, MEAN, &x, dims);
    } else {
        check::<T, i64>(rng, SUM, &x, dims);
    }
    check::<T, f64>(rng, MEAN, &x, dims);
    let x = Tensor::<T>::random(rng, sizes, layout, awkward);
    check::<T, i64>(rng, COUNT, &x, dims);
}

#[test]
fn random_shapes_layouts_and_dims() {
    let rng = &mut Rng::with_seed(4);
    for _ in 0..500 {
        let (sizes, layout) = (random_shape(rng), Layout::any(rng));
        let dims: Vec<isize> = (0..sizes.len() as isize).filter(|_| rng.bool()).collect();
        for_floats!(check_all(rng, &sizes, &dims, layout));
        for_integers!(check_all(rng, &sizes, &dims, layout));
    }
}

#[test]
fn halves_are_summed_in_float64_for_that_output() {
    fn check_wide<T: Number>(rng: &mut Rng, sizes: &[usize], dims: &[isize], layout: Layout) {
        let x =
            Tensor::<T>::random(rng, sizes, layout, |rng| [2048.0, 2f64.powi(-14)][rng.usize(..2)]);
        check::<T, f64>(rng, SUM, &x, dims);
    }
    let rng = &mut Rng::with_seed(41);
    for _ in 0..100 {
        let (sizes, layout) = (random_shape(rng), Layout::any(rng));
        let dims: Vec<isize> = (0..sizes.len() as isize).filter(|_| rng.bool()).collect();
        for_floats!(check_wide(rng, &sizes, &dims, layout));
    }
}

#[test]
fn every_width_kept_and_reduced() {
    let rng = &mut Rng::with_seed(5);
    for width in 1..=70 {
        for dims in [&[2][..], &[1], &[0, 2]] {
            for_floats!(check_all(rng, &[3, 101, width], dims, Layout::RowMajor));
            check_all::<u8>(rng, &[3, 101, width], dims, Layout::RowMajor);
        }
    }
}

#[test]
fn shapes_that_are_cut_into_many_tiles_and_parts() {
    let rng = &mut Rng::with_seed(6);
    for sizes in [
        [1, 300_007, 1],
        [3, 50_021, 3],
        [2, 301, 1031],
        [5003, 7, 5],
        [8192, 4, 2],
        [67, 3, 2051],
        [7, 9, 4097],
        [150, 130, 17],
    ] {
        for dims in [&[][..], &[0], &[1], &[2], &[0, 2], &[1, 2]] {
            check_all::<f32>(rng, &sizes, dims, Layout::RowMajor);
            let layout = Layout::any(rng);
            [check_all::<f64>, check_all::<i8>, check_all::<symsum::bf16>][rng.usize(..3)](
                rng, &sizes, dims, layout,
            );
        }
    }
}

#[test]
fn narrow_rows_with_gaps_and_broadcast_axes() {
    let rng = &mut Rng::with_seed(22);
    for width in [2, 3, 7, 10] {
        for layout in [[Layout::Sliced; 6], [Layout::Expanded; 6]].concat() {
            for dims in [&[][..], &[0], &[1], &[2], &[0, 1]] {
                check_all::<f32>(rng, &[1100, 2, width], dims, layout);
                check_all::<i8>(rng, &[3, 100, width], dims, layout);
            }
        }
    }
}

#[test]
fn results_that_come_out_in_another_order_than_the_output() {
    let rng = &mut Rng::with_seed(31);
    for sizes in [[3, 17, 67, 65], [130, 41, 2, 3], [2, 3, 2, 1031]] {
        for dim in 0..4 {
            for layout in [Layout::Permuted, Layout::Sliced, Layout::Expanded] {
                let check = [check_all::<f32>, check_all::<symsum::f16>, check_all::<i8>];
                check[rng.usize(..3)](rng, &sizes, &[dim], layout);
            }
        }
    }
}

#[test]
fn a_broadcast_axis_is_read_once_however_long() {
    let (context, mut out) = (&Context::new().unwrap(), [0.0f64; 2]);
    let x = View::strided(&[1.5f64, -2.0], &[1 << 50, 2], &[0, 1]).unwrap();
    sum(context, &x, &[0], &mut ViewMut::new(&mut out, &[2]).unwrap()).unwrap();
    assert_eq!(out, [1.5 * 2f64.powi(50), -2f64.powi(51)]);
    mean(context, &x, &[0], &mut ViewMut::new(&mut out, &[2]).unwrap()).unwrap();
    assert_eq!(out, [1.5, -2.0]);
}

#[test]
fn float32_stays_accurate_and_the_same_on_any_threads() {
    let rng = &mut Rng::with_seed(7);
    let x: Vec<f32> = (0..1 << 22).map(|_| rng.f32()).collect();
    for (sizes, dims) in [
        ([1, 1 << 22, 1], &[1][..]),
        ([1, 1 << 21, 2], &[1]),
        ([1 << 19, 2, 4], &[0, 2]),
        ([1 << 15, 2, 64], &[0, 2]),
    ] {
        let kept =
            [0, 1, 2].map(|axis| if dims.contains(&axis) { 1 } else { sizes[axis as usize] });
        let mut exact = vec![0.0; kept.iter().product()];
        x.iter().zip(sources(&kept, &sizes)).for_each(|(&x, to)| exact[to] += f64::from(x));
        let results: Vec<_> = (seeded_contexts(rng).iter_mut())
            .map(|(context, rng)| {
                let mut out = Tensor::<f32>::blank(rng, &kept, Layout::RowMajor);
                sum(context, &View::new(&x, &sizes).unwrap(), dims, &mut out.view_mut()).unwrap();
                assert_close(&out, &exact, |i| 1e-7 * exact[i], sizes);
                out.data
            })
            .collect();
        assert!(results.iter().all(|result| *result == results[0]));
    }
}

#[test]
fn strided_sums_of_a_constant_stay_accurate() {
    // Equal terms all round the same way, which makes them the worst case.
    let (value, data) = (1.007_066_6_f32, vec![1.007_066_6_f32; 1 << 19]);
    for (sizes, strides) in
        [([1 << 18, 1], [2, 1]), ([1 << 17, 3], [4, 1]), ([1 << 15, 10], [13, 1])]
    {
        let (x, mut out) = (View::strided(&data, &sizes, &strides).unwrap(), vec![0f32; sizes[1]]);
        sum(&Context::new().unwrap(), &x, &[0], &mut ViewMut::new(&mut out, &sizes[1..]).unwrap())
            .unwrap();
        let exact = f64::from(value) * sizes[0] as f64;
        assert!(out.iter().all(|&sum| (f64::from(sum) / exact - 1.0).abs() < 1e-6), "{out:?}");
    }
}

#[test]
fn integers_wrap_only_in_the_output_type() {
    for context in &contexts() {
        let mut out = [0i64];
        let bytes = vec![255u8; 9_000_000];
        sum(
            context,
            &View::new(&bytes, &[bytes.len()]).unwrap(),
            &[],
            &mut ViewMut::new(&mut out, &[]).unwrap(),
        )
        .unwrap();
        assert_eq!(out, [2_295_000_000]);
        sum(
            context,
            &View::new(&[i64::MAX; 3], &[3]).unwrap(),
            &[],
            &mut ViewMut::new(&mut out, &[]).unwrap(),
        )
        .unwrap();
        assert_eq!(out, [i64::MAX - 2]);
    }
}

#[test]
fn a_nan_or_infinity_stays_in_its_own_sum() {
    let rng = &mut Rng::with_seed(8);
    for width in [3, 5, 8, 17] {
        let x = Tensor::<f32>::random(rng, &[300, 2, width], Layout::RowMajor, |rng| {
            [f64::NAN, f64::INFINITY].get(rng.usize(..900)).copied().unwrap_or(1.0)
        });
        for dims in [&[2][..], &[1], &[0]] {
            check::<f32, f32>(rng, SUM, &x, dims);
        }
    }
}

#[test]
fn bad_arguments_are_refused() {
    let (context, x, mut data) =
        (&Context::new().unwrap(), View::new(&[1f32; 6], &[2, 3]).unwrap(), [7f32; 2]);
    let out = &mut ViewMut::new(&mut data, &[2]).unwrap();
    refused(sum(context, &x, &[2], out), "dim 2 is out of range");
    refused(sum(context, &x, &[1, -1], out), "dim 1 appears multiple times");
    refused(sum(context, &x, &[0], out), "expected [3]");
    refused(sum(context, &View::new(&[1f64; 2], &[2, 1]).unwrap(), &[1], out), "wider float");
    refused(count_nonzero(context, &x, &[1], out), "I64");
    refused(mean(context, &x, &[], &mut ViewMut::new(&mut [0i64], &[]).unwrap()), "a float");
    assert_eq!(data, [7.0; 2]);
}

#[test]
fn a_sum_that_fits_does_not_overflow_on_the_way() {
    fn check<T: Number>(large: f64, tiny: f64) {
        let mut rng = Rng::with_seed(21);
        let (large, tiny) = (T::of(large).get(), T::of(tiny).get());
        for (width, by_column) in [(4, false), (5, true), (8, false), (70, false), (3000, true)] {
            // The signs are shuffled. One row is tiny, one infinite, and one has a NaN.
            let (mut rows, mut exact) = (vec![vec![0.0; width]; 40], vec![large; 40]);
            for row in &mut rows {
                row[..3].copy_from_slice(&[large, large, -large]);
                rng.shuffle(row);
            }
            for (row, value) in [tiny, f64::NEG_INFINITY, f64::NAN].into_iter().enumerate() {
                rows[row].fill(0.0);
                (rows[row][1], exact[row]) = (value, value);
            }
            let strides = if by_column { [1, 40] } else { [width, 1] };
            let mut data = vec![T::default(); 40 * width];
            for at in 0..data.len() {
                let (row, column) = (at / width, at % width);
                data[row * strides[0] + column * strides[1]] = T::of(rows[row][column]);
            }
            let x = View::strided(&data, &[40, width], &strides).unwrap();
            for context in &contexts() {
                let mut found = [T::default(); 40];
                sum(context, &x, &[1], &mut ViewMut::new(&mut found, &[40]).unwrap()).unwrap();
                assert_eq!(format!("{:?}", found.map(T::get)), format!("{exact:?}"), "{width}");
            }
        }
    }
    check::<f32>(3e38, 1e-44);
    check::<symsum::bf16>(3e38, 1e-38);
    check::<f64>(1.7e308, 1e-320);
}
