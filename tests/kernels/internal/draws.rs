//! Random numbers, against a Mersenne Twister that makes one draw at a time.

use std::f64::consts::TAU;

use fastrand::Rng;
use symsum_random::{Distribution, SymsumTwister, draw};

use crate::support::{Layout, Number, Tensor, assert_close, contexts};

fn next(state: &mut SymsumTwister) -> u32 {
    state.left -= 1;
    if state.left == 0 {
        for i in 0..624 {
            let y = (state.words[i] & 0x8000_0000) | (state.words[(i + 1) % 624] & 0x7fff_ffff);
            state.words[i] = state.words[(i + 397) % 624] ^ (y >> 1) ^ ((y % 2) * 0x9908_b0df);
        }
        (state.left, state.next) = (624, 0);
    }
    let mut y = state.words[state.next as usize];
    state.next += 1;
    y ^= y >> 11;
    y ^= (y << 7) & 0x9d2c_5680;
    y ^= (y << 15) & 0xefc6_0000;
    y ^ (y >> 18)
}

fn wide(state: &mut SymsumTwister) -> u64 {
    (u64::from(next(state)) << 32) + u64::from(next(state))
}

fn unit(state: &mut SymsumTwister) -> f64 {
    (wide(state) % (1 << 53)) as f64 / 2f64.powi(53)
}

fn narrow_unit(state: &mut SymsumTwister) -> f64 {
    f64::from(next(state) % (1 << 24)) / 2f64.powi(24)
}

fn normals(state: &mut SymsumTwister, len: usize) -> Vec<f64> {
    let mut all: Vec<f64> = (0..len).map(|_| narrow_unit(state)).collect();
    for group in all.chunks_exact_mut(16) {
        for i in 0..8 {
            let (radius, angle) = ((-2.0 * (1.0 - group[i]).ln()).sqrt(), TAU * group[i + 8]);
            (group[i], group[i + 8]) = (radius * angle.cos(), radius * angle.sin());
        }
    }
    if !len.is_multiple_of(16) {
        all[len - 16..].copy_from_slice(&normals(state, 16));
    }
    all
}

fn check<T: Number>(
    rng: &mut Rng,
    distribution: Distribution,
    slack: f64,
    one: impl Fn(&mut SymsumTwister) -> f64,
) {
    let (mut start, len) = (SymsumTwister::default(), rng.usize(16..5000));
    (0..rng.usize(..1300)).for_each(|_| _ = next(&mut start));
    let mut end = start.clone();
    let exact = match distribution {
        Distribution::Normal(..) => normals(&mut end, len),
        _ => (0..len).map(|_| one(&mut end)).collect(),
    };
    for context in &contexts() {
        let (mut out, mut state) =
            (Tensor::<T>::blank(rng, &[len], Layout::RowMajor), start.clone());
        draw(context, &mut state, distribution, &mut out.view_mut()).unwrap();
        assert_close(&out, &exact, |_| slack, distribution);
        assert_eq!(state, end);
    }
}

pub fn draws(rng: &mut Rng) {
    let (chance, range) = (rng.f64(), (rng.u64(..) >> rng.u32(24..64)) + 1);
    let coin = |state: &mut _| f64::from(unit(state) < chance);
    match rng.u8(..7) {
        0 => check::<bool>(rng, Distribution::Bernoulli(chance), 0.0, coin),
        1 => check::<symsum::bf16>(rng, Distribution::Bernoulli(chance), 0.0, coin),
        2 => check::<f32>(rng, Distribution::Uniform(0.0, 1.0), 0.0, narrow_unit),
        3 => check::<f64>(rng, Distribution::Uniform(-1.0, 3.0), 0.0, |state| {
            4.0 * unit(state) - 1.0
        }),
        4 => check::<f32>(rng, Distribution::Normal(0.0, 1.0), 1e-5, unit),
        5 => check::<f32>(rng, Distribution::Exponential(2.0), 0.0, |state| {
            -0.5 * (-unit(state)).ln_1p()
        }),
        _ => check::<i64>(rng, Distribution::Integers(-3, range as i64 - 3), 0.0, |state| {
            (if range < 1 << 28 { next(state).into() } else { wide(state) } % range) as f64 - 3.0
        }),
    }
}

/// The C++ standard names this number.
#[test]
fn the_reference_has_the_known_ten_thousandth_draw() {
    let mut state = SymsumTwister::default();
    assert_eq!((0..10_000).map(|_| next(&mut state)).last(), Some(4_123_659_995));
}
