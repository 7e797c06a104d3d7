use fastrand::Rng;
use symsum::Comparison::*;
use symsum::{Arithmetic, Class, Comparison, Context, Logic, Predicate, Value, View, ViewMut};

use crate::support::{Layout, Number, Tensor, awkward, check_output, contexts, for_floats};
use crate::support::{for_integers, random_shape, refused, shape_within};

type Holds = fn(&f64, &f64) -> bool;
const COMPARISONS: [(Comparison, Holds); 6] =
    [(Eq, f64::eq), (Ne, f64::ne), (Lt, f64::lt), (Le, f64::le), (Gt, f64::gt), (Ge, f64::ge)];

/// Random shapes, and some that fill several tiles.
fn shapes(rng: &mut Rng) -> Vec<Vec<usize>> {
    let large = [vec![70_001], vec![7, 5003], vec![17, 67, 65], vec![9001, 3]];
    (0..60).map(|_| random_shape(rng)).chain(large).collect()
}

fn input<T: Number>(rng: &mut Rng, sizes: &[usize]) -> Tensor<T> {
    let (layout, scale) = (Layout::any(rng), if T::DTYPE.is_float() { 1.0 } else { 90.0 });
    Tensor::random(rng, sizes, layout, |rng| awkward(rng) * scale)
}

fn check_one<T: Number, Out: Number>(
    rng: &mut Rng,
    sizes: &[usize],
    rule: &dyn Fn(f64) -> f64,
    run: &dyn Fn(&Context, &View, &mut ViewMut) -> symsum::Result<()>,
) {
    let x = input::<T>(rng, sizes);
    let exact: Vec<f64> = x.values().into_iter().map(rule).collect();
    check_output::<Out>(rng, sizes, &exact, &|_| 0.0, &|context, out| run(context, &x.view(), out));
}

/// One of the operands is broadcast.
fn check_two<T: Number, Out: Number>(
    rng: &mut Rng,
    sizes: &[usize],
    rule: &dyn Fn(f64, f64) -> f64,
    run: &dyn Fn(&Context, &View, &View, &mut ViewMut) -> symsum::Result<()>,
) {
    let small = shape_within(rng, sizes);
    let mut operands = [input::<T>(rng, sizes), input::<T>(rng, &small)];
    rng.shuffle(&mut operands);
    let [a, b] = &operands;
    let pairs = a.broadcast(sizes).into_iter().zip(b.broadcast(sizes));
    let exact: Vec<f64> = pairs.map(|(a, b)| rule(a, b)).collect();
    check_output::<Out>(rng, sizes, &exact, &|_| 0.0, &|context, out| {
        run(context, &a.view(), &b.view(), out)
    });
}

#[test]
fn comparisons() {
    fn run<T: Number>(rng: &mut Rng, sizes: &[usize]) {
        let ((comparison, holds), value) = (COMPARISONS[rng.usize(..6)], rng.i64(-2..=2));
        check_two::<T, bool>(rng, sizes, &|a, b| holds(&a, &b).into(), &|context, a, b, out| {
            symsum::compare(context, a, comparison, b, out)
        });
        let rule = &|x| holds(&x, &(value as f64)).into();
        check_one::<T, bool>(rng, sizes, rule, &|context, x, out| {
            symsum::mark(context, x, Predicate(comparison, Value::Int(value)), out)
        });
    }
    let rng = &mut Rng::with_seed(50);
    for sizes in shapes(rng) {
        for_floats!(run(rng, &sizes));
        for_integers!(run(rng, &sizes));
    }
}

#[test]
fn classes_of_floats() {
    fn run<T: Number>(rng: &mut Rng, sizes: &[usize]) {
        type IsIn = fn(f64) -> bool;
        let classes: [(_, IsIn); 3] = [
            (Class::Nan, f64::is_nan),
            (Class::Infinite, f64::is_infinite),
            (Class::Finite, f64::is_finite),
        ];
        let (class, holds) = classes[rng.usize(..3)];
        check_one::<T, bool>(rng, sizes, &|x| holds(x).into(), &|context, x, out| {
            symsum::classify(context, x, class, out)
        });
    }
    let rng = &mut Rng::with_seed(51);
    for sizes in shapes(rng) {
        for_floats!(run(rng, &sizes));
    }
}

#[test]
fn copies_and_casts() {
    fn run<T: Number>(rng: &mut Rng, sizes: &[usize]) {
        check_one::<T, T>(rng, sizes, &|x| x, &symsum::copy);
        check_one::<T, bool>(rng, sizes, &|x| (x != 0.0).into(), &symsum::copy);
        check_one::<bool, T>(rng, sizes, &|x| x, &symsum::copy);
    }
    let rng = &mut Rng::with_seed(52);
    for sizes in shapes(rng) {
        for_floats!(run(rng, &sizes));
        for_integers!(run(rng, &sizes));
    }
}

#[test]
fn logic() {
    let rng = &mut Rng::with_seed(53);
    for sizes in shapes(rng) {
        for (logic, sums) in
            [(Logic::And, 2.0..=2.0), (Logic::Or, 1.0..=2.0), (Logic::Xor, 1.0..=1.0)]
        {
            let rule = &|a, b| sums.contains(&(a + b)).into();
            check_two::<bool, bool>(rng, &sizes, rule, &|context, a, b, out| {
                symsum::logic(context, a, logic, b, out)
            });
        }
    }
}

#[test]
fn arithmetic() {
    type Rule = fn(f64, f64) -> f64;
    let rules: [(_, Rule); 4] = [
        (Arithmetic::Add, |a, b| a + b),
        (Arithmetic::Sub, |a, b| a - b),
        (Arithmetic::Mul, |a, b| a * b),
        (Arithmetic::Div, |a, b| a / b),
    ];
    let rng = &mut Rng::with_seed(54);
    for sizes in shapes(rng) {
        for (operation, rule) in rules {
            // Float64 has so many more bits than float32 that rounding twice does no harm.
            let check = if rng.bool() { check_two::<f32, f32> } else { check_two::<f64, f64> };
            check(rng, &sizes, &rule, &|context, a, b, out| {
                symsum::arithmetic(context, a, operation, b, out)
            });
        }
    }
}

#[test]
fn bad_operands_are_refused() {
    let (rng, context) = (&mut Rng::with_seed(55), &contexts()[0]);
    let (x, longs) = (input::<f32>(rng, &[4]), input::<i64>(rng, &[4]));
    let mut out = Tensor::<bool>::blank(rng, &[4], Layout::RowMajor);
    let mut floats = Tensor::<f32>::blank(rng, &[5], Layout::RowMajor);
    let (x, longs, out, floats) =
        (&x.view(), &longs.view(), &mut out.view_mut(), &mut floats.view_mut());
    refused(symsum::compare(context, x, Lt, longs, out), "I64");
    refused(symsum::classify(context, longs, Class::Nan, out), "I64");
    refused(symsum::logic(context, x, Logic::And, x, out), "Bool");
    refused(symsum::copy(context, x, floats), "[5]");
    refused(symsum::arithmetic(context, x, Arithmetic::Add, x, floats), "[5]");
}
