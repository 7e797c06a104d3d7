//! Membership of a few integers, the short path of elementwise calls, and partial stores.

use fastrand::Rng;
use symsum::{Arithmetic, Comparison, Context, SimdLevel, View, ViewMut, f16};
use symsum_base::driver::{Short, Span, SpanMut};
use symsum_base::simd::{Float, Simd, dispatch};
use symsum_selection::elementwise::{
    FEW, Function, Slope, apply, differentiate, is_among, short_arithmetic, short_comparison,
    short_function, short_gradient,
};

use super::verdicts::pick;
use crate::support::{Layout, Number, Tensor, awkward, check_output, contexts, random_shape};

pub fn few_members(rng: &mut Rng) {
    let all = [among::<u8>, among::<i8>, among::<i16>, among::<i32>, among::<i64>];
    pick(rng, &all)(rng);
}

fn among<T: Number>(rng: &mut Rng) {
    // Some differ only in their high bits. Those that `T` cannot hold become its extremes.
    const INTEGERS: [i64; 10] = [0, 1, -1, 127, 128, 257, 1 << 16, 1 << 32, i64::MIN, i64::MAX];
    let integer = |rng: &mut Rng| pick(rng, &INTEGERS) as f64;
    let (sizes, layout) = (random_shape(rng), Layout::any(rng));
    let (count, invert) = (rng.usize(1..=FEW), rng.bool());
    let x = Tensor::<T>::random(rng, &sizes, layout, integer);
    let members = Tensor::<T>::random(rng, &[count], Layout::RowMajor, integer);
    let known = members.values();
    let exact: Vec<f64> =
        x.values().iter().map(|own| f64::from(known.contains(own) != invert)).collect();
    check_output::<bool>(rng, &sizes, &exact, &|_| 0.0, &|context, out| {
        is_among(context, &x.view(), &members.view(), invert, out)
    });
}

/// The operands of a short call on `len` elements.
struct Operands {
    len: usize,
    /// One of them may be a single number.
    inputs: [Vec<f32>; 2],
    /// Whether results in float32 go over the first input.
    is_in_place: bool,
}

impl Operands {
    /// Those from `first_single` on may be the single number.
    fn new(rng: &mut Rng, first_single: usize) -> Self {
        // A step is 64 elements.
        let lens = [rng.usize(1..64), 64 * rng.usize(1..5), rng.usize(65..2000)];
        let (len, single) = (pick(rng, &lens), rng.usize(first_single..4));
        let inputs = [0, 1].map(|at| {
            (0..if at == single { 1 } else { len }).map(|_| awkward(rng) as f32).collect()
        });
        Self { len, inputs, is_in_place: single != 0 && rng.bool() }
    }

    fn pairs(&self) -> impl Iterator<Item = [f64; 2]> {
        (0..self.len).map(|at| self.inputs.each_ref().map(|x| x[at % x.len()].into()))
    }

    fn views(&self) -> [View<'_>; 2] {
        self.inputs.each_ref().map(|x| View::new(x, &[x.len()]).unwrap())
    }

    fn call<'a>(&'a self, level: SimdLevel, out: SpanMut<'a, u8>) -> Short<'a> {
        Short { level, inputs: self.inputs.each_ref().map(|x| Span::of(x).cast()), out }
    }

    /// Checks that a `kernel` writes these bits, or any NaN for a NaN.
    #[track_caller]
    fn check(&self, level: SimdLevel, expected: &[f32], kernel: impl FnOnce(Short)) {
        let mut out = if self.is_in_place { self.inputs[0].clone() } else { vec![77.0; self.len] };
        let (from, to) = SpanMut::both(&mut out);
        let mut call = self.call(level, to.cast());
        if self.is_in_place {
            call.inputs[0] = from.cast();
        }
        kernel(call);
        for (at, (found, expected)) in out.iter().zip(expected).enumerate() {
            assert!(
                found.to_bits() == expected.to_bits() || (found.is_nan() && expected.is_nan()),
                "element {at} of {} is {found}, not {expected}, with {}",
                self.len,
                level.name()
            );
        }
    }
}

pub fn short_pairs(rng: &mut Rng) {
    let operands = Operands::new(rng, 0);
    for level in SimdLevel::available() {
        for operation in Arithmetic::ALL {
            // Float64 has digits enough that rounding twice changes nothing.
            let exact = operands.pairs().map(|[a, b]| match operation {
                Arithmetic::Add => a + b,
                Arithmetic::Sub => a - b,
                Arithmetic::Mul => a * b,
                Arithmetic::Div => a / b,
            });
            let rounded: Vec<f32> = exact.map(|value| value as f32).collect();
            operands.check(level, &rounded, |call| short_arithmetic(call, operation));
        }
        for comparison in Comparison::ALL {
            let exact = operands.pairs().map(|[a, b]| match comparison {
                Comparison::Eq => a == b,
                Comparison::Ne => a != b,
                Comparison::Lt => a < b,
                Comparison::Le => a <= b,
                Comparison::Gt => a > b,
                Comparison::Ge => a >= b,
            });
            let mut out = vec![77u8; operands.len];
            short_comparison(operands.call(level, SpanMut::of_mut(&mut out)), comparison);
            let exact: Vec<u8> = exact.map(u8::from).collect();
            assert_eq!(out, exact, "{comparison:?} with {}", level.name());
        }
    }
}

/// A short call must have the bits of a map, whose error [`maths`](super::maths) bounds.
pub fn short_functions(rng: &mut Rng) {
    use Function::*;
    let operands = Operands::new(rng, 1);
    let [first, second] = operands.views();
    let mapped = |context: &Context, map: &dyn Fn(&Context, &mut ViewMut) -> symsum::Result<()>| {
        let mut out = vec![77f32; operands.len];
        map(context, &mut ViewMut::new(&mut out, &[operands.len]).unwrap()).unwrap();
        out
    };
    for context in &contexts() {
        for function in [Sqrt, Exp, Log, Tanh, TanhGelu, Gelu, Silu] {
            let expected = mapped(context, &|context, out| apply(context, function, &first, out));
            operands.check(context.simd, &expected, |call| short_function(call, function));
        }
        for slope in [Slope::Gelu, Slope::Silu] {
            let expected = mapped(context, &|context, out| {
                differentiate(context, slope, &first, &second, out)
            });
            operands.check(context.simd, &expected, |call| short_gradient(call, slope));
        }
    }
}

pub fn first_lanes(rng: &mut Rng) {
    [first_lanes_of::<f32>, first_lanes_of::<f16>, first_lanes_of::<f64>][rng.usize(..3)](rng);
}

/// Every count of lanes is stored, and the bytes on both sides must stay. There may be none of those.
fn first_lanes_of<T: Float>(rng: &mut Rng) {
    let size = size_of::<T>();
    let vector: Vec<u8> = (0..T::LANES * size).map(|_| rng.u8(..)).collect();
    for count in 0..=T::LANES {
        let (at, after) = (rng.usize(..20), pick(rng, &[0, 1, T::LANES]));
        let before: Vec<u8> = (0..(at + count + after) * size).map(|_| rng.u8(..)).collect();
        let mut expected = before.clone();
        expected[at * size..][..count * size].copy_from_slice(&vector[..count * size]);
        for level in SimdLevel::available() {
            let mut out = before.clone();
            dispatch!(level, |simd| store_first::<_, T>(simd, &vector, at, count, &mut out));
            assert_eq!(out, expected, "{count} of {:?} with {}", T::DTYPE, level.name());
        }
    }
}

#[inline(always)]
fn store_first<S: Simd, T: Float>(simd: S, vector: &[u8], at: usize, count: usize, out: &mut [u8]) {
    let vector: T::Raw<S> = Span::of(vector).cast::<T::Stored>().load(simd, 0);
    SpanMut::of_mut(out).cast::<T::Stored>().store_first(at, count, vector);
}
