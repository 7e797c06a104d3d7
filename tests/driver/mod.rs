//! Tests of the driver's own traits, which are private, so `src/base/driver` includes this module.

mod reducers;

use std::panic::catch_unwind;

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, i8x64, i32x4};

use super::map::{Map, map};
use super::{Span, SpanMut};
use crate::runtime::context::Context;
use crate::simd::SimdLevel;
use crate::simd::{BASELINE, mask_of};
use crate::tensor::view::{View, ViewMut};

#[test]
fn every_access_stops_at_the_bounds() {
    // Each reaches the last of 8 elements when `past` is 0.
    type Access = fn(Span<i32>, SpanMut<i32>, usize);
    let accesses: [Access; 13] = [
        |from, _, past| _ = from.chunk(past.saturating_add(1), 4),
        |from, _, past| _ = from.rows_with_spare(0, 3, 4, [(2, past.saturating_add(1)), (3, 2)]),
        |from, _, past| _ = from.rows(1, past.saturating_add(2), [(2, 5)]),
        |from, _, past| _ = from.rows_with_spare(0, 3, 4, [(2, 5)]).get([past.saturating_add(1)]),
        |from, _, past| _ = from.get(past.saturating_add(7)),
        |from, _, past| _ = from.part(past.saturating_add(2), 6),
        |from, _, past| _ = from.skip(past).load::<_, i32x4<_>>(BASELINE, 4),
        |from, _, past| _ = from.skip(past).load_some::<_, i32x4<_>>(BASELINE, 6, 2),
        |from, _, past| _ = from.gather::<_, i32x4<_>>(BASELINE, 1, past.saturating_add(2), 4),
        |_, to, past| to.skip(past).cast::<u8>().set(31, 0),
        |_, to, past| to.store(past.saturating_add(4), i32x4::splat(BASELINE, 0)),
        |_, to, past| to.set_each(past.saturating_add(7), Span::of(&[1, 2]), |item| item),
        |from, to, past| to.skip(past).copy_from(from),
    ];
    for (index, access) in accesses.into_iter().enumerate() {
        for past in [0, 1, usize::MAX] {
            let outcome = catch_unwind(|| {
                let mut memory = [0; 16];
                let (from, to) = SpanMut::both(&mut memory[..8]);
                access(from, to, past);
            });
            assert_eq!(outcome.is_ok(), past == 0, "access {index}, {past} past the end");
        }
    }
}

/// Where a float is below a byte.
#[derive(Clone, Copy)]
struct Below;

impl Map<2> for Below {
    const WIDTHS: ([usize; 2], usize) = ([4, 1], 1);

    fn step<S: Simd>(self, simd: S, [x, limit]: [Span<u8>; 2], out: SpanMut<u8>) {
        let bits = [0, 16, 32, 48].map(|at| {
            let limit = f32x16::from_fn(simd, |i| limit.get(at + i).into());
            x.cast().load::<S, f32x16<S>>(simd, at).simd_lt(limit).to_bitmask() << at
        });
        let one = i8x64::splat(simd, 1);
        out.cast().store(0, one & mask_of(one, bits.iter().sum()).to_vector());
    }
}

#[test]
fn a_map_from_mixed_dtypes_to_bool() {
    let rng = &mut fastrand::Rng::with_seed(2);
    for (rows, columns) in (0..70).map(|rows| (rows, 1 + rows * 37 % 301)) {
        let x: Vec<f32> = (0..rows * columns).map(|_| rng.f32() * 255.0).collect();
        let limits: Vec<u8> = (0..columns).map(|_| rng.u8(..)).collect();
        let below = |i: usize| x[i % columns * rows + i / columns] < limits[i % columns].into();
        let transposed = View::strided(&x, &[rows, columns], &[1, rows]).unwrap();
        for level in SimdLevel::available() {
            let (context, mut found) =
                (Context::new().unwrap().with_simd(level), vec![false; x.len()]);
            let inputs = [&transposed, &View::new(&limits, &[columns]).unwrap()];
            map(&context, Below, inputs, &mut ViewMut::new(&mut found, &[rows, columns]).unwrap())
                .unwrap();
            assert!(found.into_iter().eq((0..x.len()).map(below)), "{rows} by {columns}");
        }
    }
}
