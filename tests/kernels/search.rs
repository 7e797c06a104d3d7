use fastrand::Rng;
use symsum::{Comparison, Context, DType, Matches, Predicate, Value, View, ViewMut, count, select};

use crate::support::{Layout, Number, Tensor, assert_close, awkward, for_floats, for_integers};
use crate::support::{random_shape, refused, seeded_contexts};

type Compare = fn(&f64, &f64) -> bool;
const COMPARISONS: [(&str, Compare); 6] = [
    ("==", f64::eq),
    ("!=", f64::ne),
    ("<", f64::lt),
    ("<=", f64::le),
    (">", f64::gt),
    (">=", f64::ge),
];

fn check<T: Number>(rng: &mut Rng, x: &Tensor<T>, (symbol, compare): (&str, Compare), value: f64) {
    let rounded = if T::DTYPE.is_float() { T::of(value).get() } else { value };
    let values = x.values();
    let flat: Vec<usize> = (0..values.len()).filter(|&i| compare(&values[i], &rounded)).collect();
    let coordinates = flat.iter().flat_map(|&i| {
        (0..x.sizes.len()).map(move |axis| {
            (i / x.sizes[axis + 1..].iter().product::<usize>() % x.sizes[axis]) as f64
        })
    });
    let coordinates: Vec<f64> = coordinates.collect();
    let whole = value.fract() == 0.0 && rng.bool();
    let predicate = Predicate(
        symbol.parse().unwrap(),
        if whole { Value::Int(value as i64) } else { Value::F64(value) },
    );

    for (context, rng) in &mut seeded_contexts(rng) {
        let case = (T::DTYPE, &x.sizes, &x.strides, predicate);
        assert_eq!(count(context, &x.view(), predicate), flat.len(), "{case:?}");
        let (matches, layout) =
            (Matches::find(context, &x.view(), predicate).unwrap(), Layout::writable(rng));
        let mut out = Tensor::<i64>::blank(rng, &[matches.len()], layout);
        matches.write_flat(context, &mut out.view_mut()).unwrap();
        assert_close(&out, &flat.iter().map(|&i| i as f64).collect::<Vec<_>>(), |_| 0.0, case);
        let mut out = Tensor::<i64>::blank(rng, &[matches.len(), x.sizes.len()], layout);
        matches.write_coordinates(context, &mut out.view_mut()).unwrap();
        assert_close(&out, &coordinates, |_| 0.0, case);
    }
}

#[test]
fn every_comparison_with_awkward_values() {
    fn run<T: Number>(rng: &mut Rng) {
        let x = Tensor::<T>::random(rng, &[333], Layout::RowMajor, |rng| {
            awkward(rng) * [1.0, 1.0, 100.0][rng.usize(..3)]
        });
        for size in [
            0.0,
            0.5,
            1.0,
            2.0,
            127.0,
            128.0,
            255.0,
            256.0,
            6e-8,
            3e-45,
            6e4,
            1e10,
            f64::INFINITY,
            f64::NAN,
        ] {
            for comparison in COMPARISONS {
                check(rng, &x, comparison, size);
                check(rng, &x, comparison, -size);
            }
        }
    }
    let rng = &mut Rng::with_seed(12);
    for_floats!(run(rng));
    for_integers!(run(rng));
}

fn check_nonzero<T: Number>(rng: &mut Rng, sizes: &[usize], density: f64) {
    let layout = Layout::any(rng);
    let x = Tensor::<T>::random(rng, sizes, layout, |rng| f64::from(rng.f64() < density));
    check(rng, &x, COMPARISONS[1], 0.0);
}

#[test]
fn random_shapes_layouts_and_lengths() {
    let rng = &mut Rng::with_seed(13);
    for len in (0..=260).chain([511, 512, 513, 1023, 1024, 1025, 4095, 4097]) {
        for sizes in [vec![len], random_shape(rng)] {
            let density = rng.f64();
            for_floats!(check_nonzero(rng, &sizes, density));
            for_integers!(check_nonzero(rng, &sizes, density));
        }
    }
}

#[test]
fn every_comparison_in_every_layout() {
    fn run<T: Number>(rng: &mut Rng, layout: Layout) {
        for comparison in COMPARISONS {
            let large = [vec![67, 1000], vec![9, 33, 70]][rng.usize(..2)].clone();
            let sizes = if rng.u8(..6) == 0 { large } else { random_shape(rng) };
            let (x, value) =
                (Tensor::<T>::random(rng, &sizes, layout, awkward), awkward(rng).round());
            check(rng, &x, comparison, value);
        }
    }
    let rng = &mut Rng::with_seed(16);
    for layout in Layout::ALL {
        for_floats!(run(rng, layout));
        for_integers!(run(rng, layout));
    }
}

#[test]
fn many_blocks_at_every_density() {
    let rng = &mut Rng::with_seed(14);
    for sizes in [
        &[140_001][..],
        &[30_011, 3],
        &[5, 16_383],
        &[5, 16_384],
        &[2, 3, 16_385],
        &[2, 17_001, 2],
        &[301, 257],
    ] {
        for density in [0.0, 0.0005, 0.03, 0.5, 1.0] {
            check_nonzero::<u8>(rng, sizes, density);
            [check_nonzero::<f64>, check_nonzero::<f32>, check_nonzero::<symsum::f16>]
                [rng.usize(..3)](rng, sizes, density);
        }
    }
}

#[test]
fn integers_compare_exactly_or_as_the_floats_they_round_to() {
    let context = &Context::new().unwrap();
    let x = [i64::MIN, (1 << 24) + 1, (1 << 53) + 1, i64::MAX];
    let matching = |comparison, value| {
        count(context, &View::new(&x, &[4]).unwrap(), Predicate(comparison, value))
    };
    assert_eq!(matching(Comparison::Eq, Value::Int(1 << 53)), 0);
    assert_eq!(matching(Comparison::Eq, Value::F64(2f64.powi(53))), 1);
    assert_eq!(matching(Comparison::Eq, Value::F64(2f64.powi(24))), 0);
    assert_eq!(matching(Comparison::Eq, Value::F32(2f32.powi(24))), 1);
    assert_eq!(matching(Comparison::Le, Value::Int(i64::MAX)), 4);
    assert_eq!(matching(Comparison::Gt, Value::Int(i64::MIN)), 3);

    let bytes = [0u8, 1, 2, 255];
    // SAFETY: the four bytes outlive the view.
    let bools = unsafe { View::from_raw(bytes.as_ptr(), DType::Bool, &[4], &[1]) }.unwrap();
    assert_eq!(count(context, &bools, Predicate(Comparison::Eq, Value::Int(1))), 3);
}

#[test]
fn bad_arguments_are_refused() {
    let (context, x, mut data) =
        (&Context::new().unwrap(), View::new(&[1i64; 3], &[3]).unwrap(), [7i64; 2]);
    let out = &mut ViewMut::new(&mut data, &[2]).unwrap();
    refused("=".parse::<Comparison>(), "\"=\" is not one of");
    refused(
        Matches::find(context, &x, Predicate::NONZERO).unwrap().write_flat(context, out),
        "expected [3]",
    );
    refused(select(context, &x, &x, &x, out), "expected Bool");
    refused(
        select(context, &View::new(&[true; 2], &[2]).unwrap(), &x, &x, out),
        "do not broadcast",
    );
    refused(
        Matches::find(
            context,
            &View::strided(&[0u8], &[1 << 60], &[0]).unwrap(),
            Predicate::NONZERO,
        ),
        "memory",
    );
    assert_eq!(data, [7; 2]);
}
