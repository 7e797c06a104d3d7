//! Owned test tensors with awkward layouts and awkward values.

use std::fmt::Debug;

use fastrand::Rng;
use symsum::{Context, Element, Executor, SimdLevel, Task, View, ViewMut, bf16, f16};

/// An element type, converted through `f64`.
pub trait Number: Element + Debug + PartialEq {
    fn of(value: f64) -> Self;
    fn get(self) -> f64;
}

macro_rules! numbers {
    ($($type:ty),+: |$value:ident| $of:expr, $get:expr) => {$(
        impl Number for $type {
            fn of($value: f64) -> Self {
                $of
            }
            fn get(self) -> f64 {
                let $value = self;
                $get
            }
        }
    )+};
}
numbers!(f32, f64, u8, i8, i16, i32, i64: |value| value as Self, value as f64);
numbers!(f16, bf16: |value| Self::from_f32(value as f32), value.to_f64());
numbers!(bool: |value| value != 0.0, f64::from(value));

/// Runs tasks one at a time, last first, so that any reliance on their order shows. Like a
/// static split among many threads, it also passes an empty range.
struct Backwards;

// SAFETY: each task runs once, before `run` returns.
unsafe impl Executor for Backwards {
    fn run(&self, count: usize, _grain: usize, task: Task) {
        task(count..count);
        (0..count).rev().for_each(|i| task(i..i + 1));
    }
}

/// For each SIMD level, a context on rayon and one that runs tasks backwards.
pub fn contexts() -> Vec<Context<'static>> {
    let rayon =
        SimdLevel::available().into_iter().map(|level| Context::new().unwrap().with_simd(level));
    rayon.flat_map(|context| [context, context.with_executor(&Backwards)]).collect()
}

/// [`contexts`], each with a generator of its own, so that the cases drawn from `rng` afterwards do
/// not depend on how many levels the machine has.
pub fn seeded_contexts(rng: &mut Rng) -> Vec<(Context<'static>, Rng)> {
    let mut seeds = rng.fork();
    contexts().into_iter().map(|context| (context, seeds.fork())).collect()
}

/// Mostly small numbers, with ties, zeros, infinities, NaN and the subnormals of each type.
pub fn awkward(rng: &mut Rng) -> f64 {
    const SPECIAL: [f64; 10] =
        [0.0, 1.0, 2.0, f64::INFINITY, f64::NAN, 6e-8, 2e-40, 3e-45, 5e-324, 6e4];
    let size = if rng.u8(..5) == 0 { SPECIAL[rng.usize(..SPECIAL.len())] } else { rng.f64() * 3.0 };
    if rng.bool() { size } else { -size }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layout {
    RowMajor,
    /// Dense, with the axes in any order.
    Permuted,
    /// Permuted, with gaps and steps.
    Sliced,
    /// Permuted, with some strides 0.
    Expanded,
}

impl Layout {
    pub const ALL: [Self; 4] = [Self::RowMajor, Self::Permuted, Self::Sliced, Self::Expanded];

    pub fn writable(rng: &mut Rng) -> Self {
        [Self::RowMajor, Self::Permuted, Self::Sliced][rng.usize(..3)]
    }

    pub fn any(rng: &mut Rng) -> Self {
        if rng.u8(..5) == 0 { Self::Expanded } else { Self::writable(rng) }
    }
}

/// `data` ends with the last element, so a memory checker sees any access past it.
#[derive(Clone, Debug)]
pub struct Tensor<T> {
    pub data: Vec<T>,
    pub sizes: Vec<usize>,
    pub strides: Vec<usize>,
}

impl<T: Number> Tensor<T> {
    pub fn random(
        rng: &mut Rng,
        sizes: &[usize],
        layout: Layout,
        mut value: impl FnMut(&mut Rng) -> f64,
    ) -> Self {
        let mut order: Vec<usize> = (0..sizes.len()).rev().collect();
        if layout != Layout::RowMajor {
            rng.shuffle(&mut order);
        }
        let (mut strides, mut next) = (vec![0; sizes.len()], 1);
        for axis in order {
            if layout == Layout::Sliced && rng.bool() {
                next += rng.usize(1..3);
            }
            if layout != Layout::Expanded || rng.bool() {
                strides[axis] = next;
                next *= sizes[axis].max(1);
            }
        }
        let last = |(size, stride): (&usize, &usize)| (size - 1) * stride;
        let span = if sizes.contains(&0) {
            0
        } else {
            sizes.iter().zip(&strides).map(last).sum::<usize>() + 1
        };
        let data = (0..span).map(|_| T::of(value(rng))).collect();
        Self { data, sizes: sizes.to_vec(), strides }
    }

    /// An output, full of a value that no test expects.
    pub fn blank(rng: &mut Rng, sizes: &[usize], layout: Layout) -> Self {
        Self::random(rng, sizes, layout, |_| 77.0)
    }

    pub fn view(&self) -> View<'_> {
        View::strided(&self.data, &self.sizes, &self.strides).unwrap()
    }

    pub fn view_mut(&mut self) -> ViewMut<'_> {
        ViewMut::strided(&mut self.data, &self.sizes, &self.strides).unwrap()
    }

    /// The elements in row-major order.
    pub fn values(&self) -> Vec<f64> {
        offsets(&self.sizes, &self.strides).into_iter().map(|at| self.data[at].get()).collect()
    }

    /// The same, after broadcasting to `sizes`.
    pub fn broadcast(&self, sizes: &[usize]) -> Vec<f64> {
        let values = self.values();
        sources(&self.sizes, sizes).into_iter().map(|i| values[i]).collect()
    }

    /// Checks that nothing between the elements differs from `before`.
    pub fn assert_gaps_match(&self, before: &Self) {
        let mut restored = self.data.clone();
        for at in offsets(&self.sizes, &self.strides) {
            restored[at] = before.data[at];
        }
        assert!(restored.iter().zip(&before.data).all(|(a, b)| same(a.get(), b.get())));
    }
}

/// Each element's offset, in row-major order.
pub fn offsets(sizes: &[usize], strides: &[usize]) -> Vec<usize> {
    sizes.iter().zip(strides).fold(vec![0], |outer, (&size, &stride)| {
        outer.iter().flat_map(|base| (0..size).map(move |i| base + i * stride)).collect()
    })
}

pub fn same(a: f64, b: f64) -> bool {
    a == b || (a.is_nan() && b.is_nan())
}

/// Checks `found` against `exact` rounded to `T`, allowing `slack(index)` either way.
#[track_caller]
pub fn assert_close<T: Number>(
    found: &Tensor<T>,
    exact: &[f64],
    slack: impl Fn(usize) -> f64,
    case: impl Debug,
) {
    let values = found.values();
    assert_eq!(values.len(), exact.len());
    for (i, (&value, &exact)) in values.iter().zip(exact).enumerate() {
        let range = || T::of(exact - slack(i)).get()..=T::of(exact + slack(i)).get();
        assert!(
            same(value, T::of(exact).get()) || range().contains(&value),
            "element {i} is {value}, not {exact}: {:?} {:?} {:?} {case:?}",
            T::DTYPE,
            found.sizes,
            found.strides
        );
    }
}

/// Checks in every context that `run` writes `exact` to an output of some layout, and nothing else.
#[track_caller]
pub fn check_output<T: Number>(
    rng: &mut Rng,
    sizes: &[usize],
    exact: &[f64],
    slack: &dyn Fn(usize) -> f64,
    run: &dyn Fn(&Context, &mut ViewMut) -> symsum::Result<()>,
) {
    let layout = Layout::writable(rng);
    let blank = Tensor::<T>::blank(rng, sizes, layout);
    for context in &contexts() {
        let mut out = blank.clone();
        run(context, &mut out.view_mut()).unwrap();
        assert_close(&out, exact, slack, ());
        out.assert_gaps_match(&blank);
    }
}

/// Often `sizes`, and else a shape that broadcasts to it.
pub fn shape_within(rng: &mut Rng, sizes: &[usize]) -> Vec<usize> {
    let (whole, from) = (rng.bool(), rng.usize(..=sizes.len()));
    let kept = &sizes[if whole || rng.bool() { 0 } else { from }..];
    kept.iter().map(|&size| if whole || rng.bool() { size } else { 1 }).collect()
}

/// A shape of up to five axes and a few thousand elements. Now and then an axis is 1 or empty.
pub fn random_shape(rng: &mut Rng) -> Vec<usize> {
    let rank = rng.usize(..=5);
    let size = |rng: &mut Rng| match rng.u8(..40) {
        0 => 0,
        1..6 => 1,
        _ => rng.usize(2..=[5000, 100, 24, 10, 7][rank - 1]),
    };
    (0..rank).map(|_| size(rng)).collect()
}

/// For each element of shape `sizes`, the row-major position that it is broadcast from in `small`.
pub fn sources(small: &[usize], sizes: &[usize]) -> Vec<usize> {
    let (mut strides, mut next) = (vec![0; sizes.len()], 1);
    for (stride, &size) in strides.iter_mut().rev().zip(small.iter().rev()) {
        *stride = if size == 1 { 0 } else { next };
        next *= size;
    }
    offsets(sizes, &strides)
}

/// Checks that a call was refused, with `cause` in its message.
#[track_caller]
pub fn refused<T: Debug>(result: symsum::Result<T>, cause: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(cause), "{message}");
}

/// Calls a generic function for bool and each integer type.
macro_rules! for_integers {
    ($function:ident($($argument:expr),*)) => {{
        $function::<bool>($($argument),*);
        $function::<u8>($($argument),*);
        $function::<i8>($($argument),*);
        $function::<i16>($($argument),*);
        $function::<i32>($($argument),*);
        $function::<i64>($($argument),*);
    }};
}
pub(crate) use for_integers;

/// Calls a generic function for each float type.
macro_rules! for_floats {
    ($function:ident($($argument:expr),*)) => {{
        $function::<f32>($($argument),*);
        $function::<f64>($($argument),*);
        $function::<symsum::f16>($($argument),*);
        $function::<symsum::bf16>($($argument),*);
    }};
}
pub(crate) use for_floats;
