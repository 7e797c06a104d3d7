use fastrand::Rng;
use symsum::{Norm, Spread, all, any, argmax, argmin, min_max, norm, variance};

use crate::support::{Layout, Number, Tensor, awkward, check_output, contexts, for_floats};
use crate::support::{for_integers, random_shape, refused, sources};

/// A shape, and the dims to reduce it over.
struct Case {
    sizes: Vec<usize>,
    dims: Vec<isize>,
    kept: Vec<usize>,
}

impl Case {
    /// Random ones that are not empty, and every way to reduce some that take several tasks.
    fn all(rng: &mut Rng) -> Vec<Self> {
        let small: Vec<_> = (0..120).map(|_| (random_shape(rng), rng.usize(..))).collect();
        let large = [&[150_001][..], &[20_011, 3], &[21, 4100], &[301, 263], &[2, 37, 1001]];
        let large = large
            .into_iter()
            .flat_map(|sizes| (1..1 << sizes.len()).map(|bits| (sizes.to_vec(), bits)));
        let cases = small.into_iter().chain(large).filter(|(sizes, _)| !sizes.contains(&0));
        cases.map(|(sizes, bits)| Self::new(sizes, bits)).collect()
    }

    fn new(sizes: Vec<usize>, bits: usize) -> Self {
        let dims: Vec<isize> =
            (0..sizes.len() as isize).filter(|axis| bits >> axis & 1 == 1).collect();
        let size =
            |axis: usize| if dims.is_empty() || bits >> axis & 1 == 1 { 1 } else { sizes[axis] };
        Self { kept: (0..sizes.len()).map(size).collect(), sizes, dims }
    }

    fn input<T: Number>(&self, rng: &mut Rng, value: &dyn Fn(&mut Rng) -> f64) -> Tensor<T> {
        let layout = if rng.bool() { Layout::RowMajor } else { Layout::any(rng) };
        Tensor::random(rng, &self.sizes, layout, value)
    }

    /// `rule` of each result's terms, in row-major order.
    fn exact(&self, values: &[f64], rule: &dyn Fn(&[f64]) -> f64) -> Vec<f64> {
        let mut groups = vec![vec![]; self.kept.iter().product()];
        for (&value, to) in values.iter().zip(sources(&self.kept, &self.sizes)) {
            groups[to].push(value);
        }
        groups.iter().map(|terms| rule(terms)).collect()
    }
}

/// Full of NaNs, with none, or with one value nearly everywhere.
fn draw(rng: &mut Rng) -> impl Fn(&mut Rng) -> f64 + use<> {
    let (kind, common) = (rng.u8(..3), [f64::NEG_INFINITY, 0.0, f64::INFINITY][rng.usize(..3)]);
    move |rng| match kind {
        0 => awkward(rng),
        1 => (rng.f64() - 0.5) * 250.0,
        _ if rng.u16(..500) == 0 => awkward(rng),
        _ => common,
    }
}

/// The first NaN, or else the first of the largest after multiplying by `sign`.
fn position(terms: &[f64], sign: f64) -> usize {
    let first_best =
        |best: usize, i: usize| if sign * terms[i] > sign * terms[best] { i } else { best };
    terms.iter().position(|x| x.is_nan()).unwrap_or_else(|| (0..terms.len()).fold(0, first_best))
}

#[test]
fn extremes_and_their_positions() {
    fn run<T: Number>(rng: &mut Rng, case: &Case) {
        let (Case { dims, kept, .. }, value, largest) = (case, draw(rng), rng.bool());
        let (x, sign) = (case.input::<T>(rng, &value), if largest { 1.0 } else { -1.0 });
        let (values, x, find) = (x.values(), &x.view(), if largest { argmax } else { argmin });
        let places = case.exact(&values, &|terms| position(terms, sign) as f64);
        check_output::<i64>(rng, kept, &places, &|_| 0.0, &|context, out| {
            find(context, x, dims, out, None)
        });

        let extremes = case.exact(&values, &|terms| terms[position(terms, sign)]);
        let indices = Tensor::<i64>::blank(rng, kept, Layout::RowMajor);
        check_output::<T>(rng, kept, &extremes, &|_| 0.0, &|context, out| {
            find(context, x, dims, &mut indices.clone().view_mut(), Some(out))
        });
        let other = rng.bool().then(|| Tensor::<T>::blank(rng, kept, Layout::RowMajor));
        check_output::<T>(rng, kept, &extremes, &|_| 0.0, &|context, out| {
            let mut other = other.clone();
            let mut other = other.as_mut().map(Tensor::view_mut);
            match largest {
                true => min_max(context, x, dims, other.as_mut(), Some(out)),
                false => min_max(context, x, dims, Some(out), other.as_mut()),
            }
        });
    }
    let rng = &mut Rng::with_seed(70);
    for case in &Case::all(rng) {
        for_floats!(run(rng, case));
        for_integers!(run(rng, case));
    }
}

#[test]
fn any_and_all() {
    let rng = &mut Rng::with_seed(71);
    for case @ Case { dims, kept, .. } in &Case::all(rng) {
        for rare in [2, 50, 100_000] {
            let x = case.input::<u8>(rng, &|rng| if rng.u32(..rare) == 0 { 128.0 } else { 0.0 });
            let exact = case.exact(&x.values(), &|terms| terms.iter().any(|&x| x != 0.0).into());
            check_output::<u8>(rng, kept, &exact, &|_| 0.0, &|context, out| {
                any(context, &x.view(), dims, out)
            });
            let x = case.input::<bool>(rng, &|rng| rng.u32(..rare).into());
            let exact = case.exact(&x.values(), &|terms| (!terms.contains(&0.0)).into());
            check_output::<bool>(rng, kept, &exact, &|_| 0.0, &|context, out| {
                all(context, &x.view(), dims, out)
            });
        }
    }
}

#[test]
fn variances_and_means_near_zero_and_far_from_it() {
    fn run<T: Number>(rng: &mut Rng, case: &Case) {
        let (Case { dims, kept, .. }, centre) = (case, [0.0, 1e4][rng.usize(..2)]);
        let x = case.input::<T>(rng, &|rng| centre + rng.f64());
        let spread = Spread { correction: [0.0, 0.5][rng.usize(..2)], root: rng.bool() };
        // Counted from the centre, the reference's own sums lose nothing.
        let (values, x) = (x.values().iter().map(|x| x - centre).collect::<Vec<_>>(), &x.view());
        let mean = |terms: &[f64]| terms.iter().sum::<f64>() / terms.len() as f64;
        let exact = case.exact(&values, &|terms| {
            let (mean, count) = (mean(terms), terms.len() as f64 - spread.correction);
            let variance = terms.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / count;
            if spread.root { variance.sqrt() } else { variance }
        });
        check_output::<f64>(rng, kept, &exact, &|i| 1e-10 * (exact[i] + 0.1), &|context, out| {
            variance(context, x, dims, spread, out, None)
        });
        let (exact, other) = (
            case.exact(&values, &|terms| centre + mean(terms)),
            Tensor::<T>::blank(rng, kept, Layout::Permuted),
        );
        check_output::<T>(rng, kept, &exact, &|i| 1e-11 * exact[i], &|context, out| {
            variance(context, x, dims, spread, &mut other.clone().view_mut(), Some(out))
        });
    }
    let rng = &mut Rng::with_seed(72);
    for case in &Case::all(rng) {
        for_floats!(run(rng, case));
    }
}

#[test]
fn norms() {
    fn run<T: Number>(rng: &mut Rng, case: &Case) {
        type Rule = fn(&[f64]) -> f64;
        let rules: [(_, Rule); 3] = [
            (Norm::One, |terms| terms.iter().sum()),
            (Norm::Two, |terms| terms.iter().map(|x| x * x).sum::<f64>().sqrt()),
            (Norm::Infinity, |terms| terms[position(terms, 1.0)]),
        ];
        let special = [1.0, 1.0, f64::NAN, f64::NEG_INFINITY][rng.usize(..4)];
        let x = case
            .input::<T>(rng, &|rng| if rng.u8(..) == 0 { special } else { rng.i8(-9..=9).into() });
        let magnitudes: Vec<f64> = x.values().into_iter().map(f64::abs).collect();
        for (kind, rule) in rules {
            let exact = case.exact(&magnitudes, &rule);
            let slack = &|i: usize| if kind == Norm::Two { 1e-7 * exact[i] } else { 0.0 };
            check_output::<T>(rng, &case.kept, &exact, slack, &|context, out| {
                norm(context, &x.view(), kind, &case.dims, out)
            });
        }
    }
    let rng = &mut Rng::with_seed(73);
    for case in &Case::all(rng) {
        for_floats!(run(rng, case));
    }
}

#[test]
fn what_has_no_answer_is_refused() {
    let (rng, context) = (&mut Rng::with_seed(74), &contexts()[0]);
    let [empty, mut out] =
        [&[3, 0][..], &[3]].map(|sizes| Tensor::<i64>::blank(rng, sizes, Layout::RowMajor));
    let (empty, out) = (&empty.view(), &mut out.view_mut());
    refused(argmax(context, empty, &[1], out, None), "got 0");
    refused(min_max(context, empty, &[1], Some(out), None), "at least one");
    refused(any(context, empty, &[1], out), "Bool or U8");
    refused(norm(context, empty, Norm::Two, &[1], out), "I64");
}
