use fastrand::Rng;
use symsum::{Context, Matches, Predicate, masked_fill, take};

use crate::support::{Layout, Number, Tensor, assert_close, awkward, check_output, contexts};
use crate::support::{random_shape, refused, shape_within};

/// From none set to all, at random or in runs.
fn mask(rng: &mut Rng, sizes: &[usize]) -> Tensor<bool> {
    let (density, layout) = ([0.0, 0.02, 0.5, 0.5, 0.97, 1.0][rng.usize(..6)], Layout::any(rng));
    let (change, mut set) = ([1.0, 0.005][rng.usize(..2)], false);
    Tensor::random(rng, sizes, layout, |rng| {
        if rng.f64() < change {
            set = rng.f64() < density;
        }
        set.into()
    })
}

fn floats<T: Number>(rng: &mut Rng, sizes: &[usize], layout: fn(&mut Rng) -> Layout) -> Tensor<T> {
    let layout = if rng.bool() { Layout::RowMajor } else { layout(rng) };
    Tensor::random(rng, sizes, layout, |rng| awkward(rng) * 40.0)
}

/// The mask stands for the axes from `dim` to `end`.
fn check<T: Number>(rng: &mut Rng, sizes: &[usize], dim: usize, end: usize) {
    let (mask, x) = (mask(rng, &sizes[dim..end]), floats::<T>(rng, sizes, Layout::any));
    let (set, row) = (mask.values(), sizes[end..].iter().product::<usize>());
    let values = x.values();
    let chosen: Vec<usize> =
        (0..values.len()).filter(|i| set[i / row % set.len()] == 1.0).collect();
    let selection = [&sizes[..dim], &[set.iter().sum::<f64>() as usize], &sizes[end..]].concat();
    let find =
        |context: &Context| Matches::find(context, &mask.view(), Predicate::NONZERO).unwrap();

    let exact: Vec<f64> = chosen.iter().map(|&i| values[i]).collect();
    check_output::<T>(rng, &selection, &exact, &|_| 0.0, &|context, out| {
        find(context).gather(context, &x.view(), dim, out)
    });

    let (before, small) =
        (floats::<T>(rng, sizes, Layout::writable), shape_within(rng, &selection));
    let (new, mut exact) = (floats::<T>(rng, &small, Layout::any), before.values());
    chosen.iter().zip(new.broadcast(&selection)).for_each(|(&i, value)| exact[i] = value);
    for context in &contexts() {
        let mut x = before.clone();
        find(context).scatter(context, &new.view(), &mut x.view_mut(), dim).unwrap();
        assert_close(&x, &exact, |_| 0.0, (dim, end, &mask.strides, &new.strides));
        x.assert_gaps_match(&before);
    }
}

fn check_fill<T: Number>(rng: &mut Rng, sizes: &[usize]) {
    let (before, small) = (floats::<T>(rng, sizes, Layout::writable), shape_within(rng, sizes));
    let (mask, value) = (mask(rng, &small), Tensor::<T>::blank(rng, &[], Layout::RowMajor));
    let pairs = mask.broadcast(sizes).into_iter().zip(before.values());
    let exact: Vec<f64> = pairs.map(|(set, old)| if set == 1.0 { 77.0 } else { old }).collect();
    for context in &contexts() {
        let mut x = before.clone();
        masked_fill(context, &mut x.view_mut(), &mask.view(), &value.view()).unwrap();
        assert_close(&x, &exact, |_| 0.0, (&mask.sizes, &mask.strides));
        x.assert_gaps_match(&before);
    }
}

#[test]
fn gathers_scatters_and_fills() {
    let rng = &mut Rng::with_seed(60);
    for i in 0..800 {
        let sizes = match i % 10 {
            0 => vec![rng.usize(16_000..40_000)],
            1 => vec![rng.usize(3000..20_000), rng.usize(2..6)],
            2 => vec![rng.usize(2..70), rng.usize(200..2000)],
            _ => [random_shape(rng), vec![rng.usize(1..9)]].concat(),
        };
        let (dim, width) = (rng.usize(..sizes.len()) * rng.usize(..2), rng.usize(..4));
        let end = rng.usize(dim + 1..=sizes.len());
        [check::<u8>, check::<i16>, check::<f32>, check::<f64>][width](rng, &sizes, dim, end);
        [check_fill::<u8>, check_fill::<i16>, check_fill::<f32>, check_fill::<f64>][width](
            rng, &sizes,
        );
    }
}

#[test]
fn a_tensor_that_the_mask_does_not_fit_is_refused() {
    let (rng, context) = (&mut Rng::with_seed(61), &contexts()[0]);
    let [x, mut out] =
        [[4, 3], [3, 3]].map(|sizes| Tensor::<f32>::blank(rng, &sizes, Layout::RowMajor));
    let mask = Tensor::<bool>::blank(rng, &[4], Layout::RowMajor);
    let matches = Matches::find(context, &mask.view(), Predicate::NONZERO).unwrap();
    refused(matches.gather(context, &x.view(), 1, &mut out.view_mut()), "the mask's, [4]");
    refused(matches.gather(context, &x.view(), 0, &mut out.view_mut()), "[4, 3]");
    refused(matches.scatter(context, &x.view(), &mut out.view_mut(), 9), "from dim 9");
    refused(masked_fill(context, &mut out.view_mut(), &mask.view(), &x.view()), "mask");
}

fn check_take<T: Number>(rng: &mut Rng, [rows, width, count]: [usize; 3]) {
    let (x, layout) = (floats::<T>(rng, &[rows, width], Layout::any), Layout::any(rng));
    let number = |rng: &mut Rng| rng.usize(..2 * rows) as f64 - rows as f64;
    let (indices, values) = (Tensor::<i64>::random(rng, &[count], layout, number), x.values());
    let row = |index: f64| &values[(index + rows as f64) as usize % rows * width..][..width];
    let exact: Vec<f64> = indices.values().into_iter().flat_map(row).copied().collect();
    check_output::<T>(rng, &[count, width], &exact, &|_| 0.0, &|context, out| {
        take(context, &x.view(), &indices.view(), out)
    });
}

#[test]
fn rows_by_their_numbers() {
    let rng = &mut Rng::with_seed(62);
    for i in 0..200 {
        let sizes = [rng.usize(1..80), rng.usize(..20), rng.usize(..[30, 5000][i % 2])];
        [check_take::<u8>, check_take::<i16>, check_take::<f32>, check_take::<f64>][i / 2 % 4](
            rng, sizes,
        );
    }
    let [x, mut out] =
        [[77, 3], [1, 3]].map(|sizes| Tensor::<f32>::blank(rng, &sizes, Layout::RowMajor));
    let past = Tensor::<i64>::blank(rng, &[1], Layout::RowMajor);
    refused(take(&contexts()[0], &x.view(), &past.view(), &mut out.view_mut()), "no row 77");
}
