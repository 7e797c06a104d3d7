//! Reducers that use what a sum does not: an index, several accumulators, and stopping early.

use std::cell::Cell;

use fastrand::Rng;
use fearless_simd::prelude::*;
use fearless_simd::{f64x8, i8x64, i32x16};

use crate::driver::reduce::{Finish, Lanes, Partial, Reducer, Reduction, State};
use crate::driver::{Span, SpanMut};
use crate::runtime::context::Context;
use crate::runtime::executor::Serial;
use crate::simd::SimdLevel;
use crate::simd::mask_of;
use crate::tensor::layout::{Axes, Axis, packed};
use crate::tensor::view::{View, ViewMut};

/// The largest element and the first position that has it.
#[derive(Clone, Copy)]
struct Largest {
    value: i32,
    position: i32,
}

impl State for Largest {
    const START: Self = Self { value: i32::MIN, position: i32::MAX };

    fn combine(self, other: Self) -> Self {
        if (other.value, self.position) > (self.value, other.position) { other } else { self }
    }
}

impl Partial for Largest {
    type Total = Self;
    type Lanes<S: Simd> = [i32x16<S>; 2];
    const LANES: usize = 16;
    const INDEXED: bool = true;

    fn load<S: Simd>(simd: S, from: Span<Self>, at: usize) -> [i32x16<S>; 2] {
        [
            i32x16::from_fn(simd, |i| from.get(at + i).value),
            i32x16::from_fn(simd, |i| from.get(at + i).position),
        ]
    }

    fn store<S: Simd>([values, places]: [i32x16<S>; 2], to: SpanMut<Self>, at: usize) {
        (0..16).for_each(|i| to.set(at + i, Self { value: values[i], position: places[i] }));
    }

    fn merge<S: Simd>(
        [value, place]: [i32x16<S>; 2],
        [rival, rival_place]: [i32x16<S>; 2],
    ) -> [i32x16<S>; 2] {
        let wins = rival.simd_gt(value) | (rival.simd_eq(value) & rival_place.simd_lt(place));
        [wins.select(rival, value), wins.select(rival_place, place)]
    }

    fn choose<S: Simd>(bits: u64, a: [i32x16<S>; 2], b: [i32x16<S>; 2]) -> [i32x16<S>; 2] {
        [0, 1].map(|plane| mask_of(a[0], bits).select(a[plane], b[plane]))
    }

    fn moved(self, by: usize) -> Self {
        Self { position: self.position.saturating_add(by as i32), ..self }
    }
}

impl Reducer for Largest {
    type Element = i32;
    type Raw<S: Simd> = i32x16<S>;
    type Partial = Self;

    fn add<S: Simd>(self, lanes: Lanes<Self, S>, x: i32x16<S>, position: usize) -> Lanes<Self, S> {
        Self::merge(lanes, [x, i32x16::splat(x.simd, position as i32)])
    }
}

/// The count, the sum and the sum of squares.
#[derive(Clone, Copy)]
struct Moments([f64; 3]);

impl State for Moments {
    const START: Self = Self([0.0; 3]);

    fn combine(self, other: Self) -> Self {
        Self(std::array::from_fn(|power| self.0[power] + other.0[power]))
    }
}

impl Partial for Moments {
    type Total = Self;
    type Lanes<S: Simd> = [f64x8<S>; 3];
    const LANES: usize = 8;

    fn load<S: Simd>(simd: S, from: Span<Self>, at: usize) -> [f64x8<S>; 3] {
        [0, 1, 2].map(|power| f64x8::from_fn(simd, |i| from.get(at + i).0[power]))
    }

    fn store<S: Simd>(lanes: [f64x8<S>; 3], to: SpanMut<Self>, at: usize) {
        (0..8).for_each(|i| to.set(at + i, Self(lanes.map(|sums| sums[i]))));
    }

    fn merge<S: Simd>(a: [f64x8<S>; 3], b: [f64x8<S>; 3]) -> [f64x8<S>; 3] {
        [0, 1, 2].map(|power| a[power] + b[power])
    }

    fn choose<S: Simd>(bits: u64, a: [f64x8<S>; 3], b: [f64x8<S>; 3]) -> [f64x8<S>; 3] {
        [0, 1, 2].map(|power| mask_of(a[0], bits).select(a[power], b[power]))
    }
}

impl Reducer for Moments {
    type Element = f64;
    type Raw<S: Simd> = f64x8<S>;
    type Partial = Self;

    fn add<S: Simd>(
        self,
        [count, sum, squares]: Lanes<Self, S>,
        x: f64x8<S>,
        _: usize,
    ) -> Lanes<Self, S> {
        [count + 1.0, sum + x, squares + x * x]
    }
}

/// Nonzero once any byte has been.
#[derive(Clone, Copy)]
struct Any(i8);

thread_local!(static VECTORS_READ: Cell<usize> = const { Cell::new(0) });

impl State for Any {
    const START: Self = Self(0);

    fn combine(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl Partial for Any {
    type Total = Self;
    type Lanes<S: Simd> = i8x64<S>;
    const LANES: usize = 64;
    const SETTLES: bool = true;

    fn load<S: Simd>(simd: S, from: Span<Self>, at: usize) -> i8x64<S> {
        i8x64::from_fn(simd, |i| from.get(at + i).0)
    }

    fn store<S: Simd>(lanes: i8x64<S>, to: SpanMut<Self>, at: usize) {
        (0..64).for_each(|i| to.set(at + i, Self(lanes[i])));
    }

    fn merge<S: Simd>(a: i8x64<S>, b: i8x64<S>) -> i8x64<S> {
        a | b
    }

    fn choose<S: Simd>(bits: u64, a: i8x64<S>, b: i8x64<S>) -> i8x64<S> {
        mask_of(a, bits).select(a, b)
    }

    fn is_settled(self) -> bool {
        self.0 != 0
    }
}

impl Reducer for Any {
    type Element = i8;
    type Raw<S: Simd> = i8x64<S>;
    type Partial = Self;

    fn add<S: Simd>(self, any: i8x64<S>, x: i8x64<S>, _: usize) -> i8x64<S> {
        VECTORS_READ.set(VECTORS_READ.get() + 1);
        any | x
    }
}

/// Two float64 outputs.
struct Both<P>(fn(P) -> [f64; 2]);

impl<P: Partial<Total = P>> Finish<P> for Both<P> {
    fn finish(&self, output: usize, totals: &[P], results: SpanMut<u8>) {
        results.cast().set_each(1, Span::of(totals), |total| self.0(total)[output]);
    }
}

fn offsets(axes: &Axes<1>) -> impl Iterator<Item = [usize; 1]> {
    (0..axes.len()).map(|index| axes.offsets(index).step())
}

/// Checks a reducer on every kind of layout against `reference`, which gets a result's terms.
fn check<
    R: Reducer<
            Element: crate::tensor::dtype::Element + Into<f64>,
            Partial: Partial<Total = R::Partial>,
        >,
>(
    reducer: R,
    element: fn(&mut Rng, usize) -> R::Element,
    finish: fn(R::Partial) -> [f64; 2],
    reference: fn(&[f64]) -> [f64; 2],
) {
    let rng = &mut Rng::with_seed(1);
    for case in 0..400 {
        let mut sizes: Vec<usize> =
            (0..rng.usize(1..5)).map(|_| [1, 2, 3, 5, 9, 20][rng.usize(..6)]).collect();
        let long = rng.usize(..sizes.len());
        let most = if case % 10 == 0 { 300_000 } else { 8000 } / sizes.iter().product::<usize>();
        sizes[long] *= rng.usize(1..=most.max(1));
        let (axes, mut order): (_, Vec<usize>) = (0..sizes.len(), (0..sizes.len()).collect());
        rng.shuffle(&mut order);
        let spread: Vec<usize> =
            sizes.iter().map(|size| size + usize::from(rng.u8(..6) == 0)).collect();
        let step = 1 + usize::from(rng.u8(..6) == 0);
        let strides: Vec<usize> =
            packed(&spread, order.into_iter()).iter().map(|stride| stride * step).collect();
        let (kept, reduced): (Vec<usize>, Vec<usize>) =
            axes.partition(|&axis| axis != long && rng.bool() || case % 3 == 0 && axis == long);
        if reduced.is_empty() {
            continue;
        }

        let walk = |axes: &[usize]| {
            Axes::merged(axes.iter().map(|&axis| Axis::new(sizes[axis], [strides[axis]])))
        };
        let (results, terms) = (walk(&kept), walk(&reduced));
        let data: Vec<_> = (0..spread.iter().product::<usize>() * step)
            .map(|_| element(rng, terms.len()))
            .collect();
        let exact = offsets(&results).map(|[base]| {
            reference(&offsets(&terms).map(|[at]| data[base + at].into()).collect::<Vec<_>>())
        });
        let exact: (Vec<f64>, Vec<f64>) = exact.map(Into::into).unzip();

        let x = View::strided(&data, &sizes, &strides).unwrap();
        let dims: Vec<isize> = reduced.iter().map(|&axis| axis as isize).collect();
        let shape: Vec<usize> = kept.iter().map(|&axis| sizes[axis]).collect();
        for level in SimdLevel::available() {
            let mut found = (vec![-1.0; results.len()], vec![-1.0; results.len()]);
            let [first, second] =
                &mut [&mut found.0, &mut found.1].map(|to| ViewMut::new(to, &shape).unwrap());
            let context = Context::new().unwrap().with_simd(level);
            Reduction::new(&x, &dims)
                .unwrap()
                .run(&context, reducer, &Both(finish), &mut [first, second])
                .unwrap();
            assert!(found == exact, "{sizes:?} by {strides:?} over {dims:?}");
        }
    }
}

#[test]
fn a_reducer_that_carries_an_index() {
    check(
        Largest::START,
        |rng, terms| rng.i32(..=0).rem_euclid(terms as i32 / 3 + 1),
        |Largest { value, position }| [value.into(), position.into()],
        |terms| {
            let largest = terms.iter().copied().fold(f64::MIN, f64::max);
            [largest, terms.iter().position(|&term| term == largest).unwrap() as f64]
        },
    );
}

#[test]
fn a_reducer_with_several_accumulators() {
    check(
        Moments::START,
        |rng, _| rng.i8(-9..10).into(),
        |Moments([count, sum, squares])| [count, count * squares - sum * sum],
        |terms| {
            let (count, sum) = (terms.len() as f64, terms.iter().sum::<f64>());
            [count, terms.iter().map(|term| term * (count * term - sum)).sum()]
        },
    );
}

#[test]
fn a_reducer_that_stops_early() {
    let finish = |Any(any)| [f64::from(any != 0); 2];
    check(
        Any::START,
        |rng, terms| i8::from(rng.usize(..terms) == 0),
        finish,
        |terms| [f64::from(terms.contains(&1.0)); 2],
    );

    let (mut data, mut found) = (vec![0i8; 1 << 22], [0.0]);
    data[5] = 1;
    VECTORS_READ.set(0);
    let (x, context) =
        (View::new(&data, &[1 << 22]).unwrap(), Context::new().unwrap().with_executor(&Serial));
    let out = &mut ViewMut::new(&mut found, &[]).unwrap();
    Reduction::new(&x, &[]).unwrap().run(&context, Any::START, &Both(finish), &mut [out]).unwrap();
    assert_eq!(found, [1.0]);
    assert!(VECTORS_READ.get() < data.len() / 64 / 100);
}
