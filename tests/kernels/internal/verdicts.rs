//! Checks for the kernels that give up on a NaN or an infinity, and promise their results only if they do not.

use std::fmt::Debug;
use std::ops::RangeInclusive;

use fastrand::Rng;
use symsum::{Context, ViewMut};
use symsum_base::runtime::workspace::Workspace;

use crate::support::{Layout, Number, Tensor, assert_close, contexts, offsets};

/// The most that one rounding changes a float32 by, as a share of it.
pub const ROUNDING: f64 = f32::EPSILON as f64 / 2.0;

/// The range of each of some sizes.
pub type Ranges<const N: usize> = [RangeInclusive<usize>; N];

pub fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

/// A tensor with these row-major `values`, and NaN in its gaps. An expanded one keeps only some of them.
pub fn holding<T: Number>(
    rng: &mut Rng,
    sizes: &[usize],
    layout: Layout,
    values: &[f64],
) -> Tensor<T> {
    let mut x = Tensor::random(rng, sizes, layout, |_| f64::NAN);
    for (at, &value) in offsets(sizes, &x.strides).into_iter().zip(values) {
        x.data[at] = T::of(value);
    }
    x
}

/// Numbers between -1 and 1, in any layout. The bits of their sums depend on the order of the terms.
pub fn fractions<T: Number>(rng: &mut Rng, sizes: &[usize]) -> Tensor<T> {
    let values: Vec<f64> = (0..sizes.iter().product()).map(|_| 2.0 * rng.f64() - 1.0).collect();
    let layout = Layout::any(rng);
    holding(rng, sizes, layout, &values)
}

/// Makes one element a NaN or an infinity.
pub fn spoil<T: Number>(rng: &mut Rng, x: &mut Tensor<T>) {
    let at = pick(rng, &offsets(&x.sizes, &x.strides));
    x.data[at] = T::of(pick(rng, &[f64::NAN, f64::INFINITY, f64::NEG_INFINITY]));
}

/// What a kernel should write to one output.
pub struct Expected {
    pub sizes: Vec<usize>,
    pub layout: Layout,
    /// They are row-major.
    pub values: Vec<f64>,
    /// How far each may be off, before it is rounded to the output's dtype.
    pub slack: Vec<f64>,
}

impl Expected {
    /// Zeros that all have the same `slack`, for an output of any layout.
    pub fn zeros(rng: &mut Rng, sizes: &[usize], slack: f64) -> Self {
        let (len, layout) = (sizes.iter().product(), Layout::writable(rng));
        Self { sizes: sizes.to_vec(), layout, values: vec![0.0; len], slack: vec![slack; len] }
    }
}

/// Checks in every context that `run` returns true if its inputs `are_clean`. If it returns true, it
/// must have written the expected values, even those that are not finite, and nothing else, with the
/// same bits under both executors.
#[track_caller]
pub fn check_verdict<T: Number, const N: usize>(
    rng: &mut Rng,
    expected: [&Expected; N],
    are_clean: bool,
    case: impl Debug,
    run: impl Fn(&Context, [&mut ViewMut; N]) -> symsum::Result<bool>,
) {
    let blanks = expected.map(|own| Tensor::<T>::blank(rng, &own.sizes, own.layout));
    let results_in = |context: &Context| {
        let mut outs = blanks.clone();
        soil_workspaces();
        let verdict = run(context, outs.each_mut().map(Tensor::view_mut).each_mut()).unwrap();
        verdict.then_some(outs)
    };
    for pair in contexts().chunks(2) {
        let case = (pair[0].simd.name(), &case);
        let (outs, others) = match [&pair[0], &pair[1]].map(results_in) {
            [Some(outs), Some(others)] => (outs, others),
            [None, None] if !are_clean => continue,
            [None, None] => panic!("finite results are called not finite: {case:?}"),
            _ => panic!("the executors give different verdicts: {case:?}"),
        };
        for (at, (out, other)) in outs.iter().zip(&others).enumerate() {
            assert_close(out, &expected[at].values, |i| expected[at].slack[i], (at, case));
            out.assert_gaps_match(&blanks[at]);
            let bits = |value: &T| value.get().to_bits();
            let is_same = out.data.iter().map(bits).eq(other.data.iter().map(bits));
            assert!(is_same, "the executors give different bits in output {at}: {case:?}");
        }
    }
}

/// Leaves NaN in this thread's working memory, for a kernel that reads what it has not written.
fn soil_workspaces() {
    let mut workspaces: [Workspace; 3] = Default::default();
    workspaces.iter_mut().for_each(|workspace| workspace.reserve(128 << 10).fill(f32::NAN));
}
