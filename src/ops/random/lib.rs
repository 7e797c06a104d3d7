//! Random numbers, made from a Mersenne Twister's draws exactly as torch makes them.
//!
//! ```text
//! for each element:
//!     out = convert(the twister's next one or two draws of 32 bits)
//! ```
//!
//! - Each draw follows from the state that the last one left, so all of this runs on one thread.
//! - The gain is from working on a chunk at a time: one loop makes all of its draws, and another
//!   converts them. Both vectorise.
//! - The conversions avoid what has no vector instruction, such as integer division and the C
//!   library's logarithm, and still give torch's bits.

mod normal;
mod twister;

use std::f64::consts::{FRAC_1_SQRT_2, LN_2};

use fearless_simd::f32x16;
pub use twister::SymsumTwister;

use symsum_base::driver::{Bands, Span, SpanMut};
use symsum_base::runtime::context::Context;
use symsum_base::runtime::cost::Cost;
use symsum_base::runtime::executor::Serial;
use symsum_base::simd::{Key, Simd, SimdFloat, SimdLevel, dispatch};
use symsum_base::tensor::dtype::{DType, with_width};
use symsum_base::tensor::error::{Result, ensure};
use symsum_base::tensor::view::ViewMut;

/// Elements made at a time, so that their draws stay in the first cache.
const CHUNK: usize = 2048;
/// Torch makes this many normal numbers together, from as many draws.
const GROUP: usize = 16;
/// From a range of this many integers on, torch makes each from two draws.
pub const WIDE_RANGE: u64 = 1 << 28;

/// A distribution.
#[derive(Clone, Copy, Debug)]
pub enum Distribution {
    /// 1 with this chance, and else 0, in any dtype.
    Bernoulli(f64),
    /// From the first number up to the second, in `F32` or `F64`.
    Uniform(f64, f64),
    /// With this mean and standard deviation, in `F32`.
    Normal(f64, f64),
    /// With this rate, in `F32`.
    Exponential(f64),
    /// From the first number up to the second, in an integer dtype.
    Integers(i64, i64),
}

impl Distribution {
    /// Refuses what torch would, and whatever else has no kernel.
    #[doc(hidden)]
    pub fn check(self, dtype: DType, len: usize) -> Result<()> {
        let is_modest = |first: f64, second: f64| first.abs() < 1e37 && second.abs() < 1e37;
        let suits = match self {
            Self::Bernoulli(chance) => (0.0..=1.0).contains(&chance),
            Self::Uniform(from, to) => {
                matches!(dtype, DType::F32 | DType::F64) && is_modest(from, to) && from <= to
            }
            Self::Normal(mean, deviation) => {
                dtype == DType::F32
                    && len >= GROUP
                    && is_modest(mean, deviation)
                    && deviation >= 0.0
            }
            Self::Exponential(rate) => dtype == DType::F32 && (1e-20..1e20).contains(&rate),
            Self::Integers(from, to) => {
                let half = 1i128 << (8 * dtype.size() - 1);
                let (low, high) = if dtype == DType::U8 { (0, 256) } else { (-half, half) };
                !dtype.is_float()
                    && dtype != DType::Bool
                    && from < to
                    && low <= from.into()
                    && high >= to.into()
            }
        };
        ensure!(suits, "cannot draw {len} of {dtype:?} from {self:?}");
        Ok(())
    }

    /// How many draws an element takes.
    fn draws(self, dtype: DType) -> usize {
        match self {
            Self::Uniform(..) => dtype.size() / 4,
            Self::Normal(..) => 1,
            Self::Integers(from, to) if to.abs_diff(from) < WIDE_RANGE => 1,
            _ => 2,
        }
    }

    /// Turns draws into the elements of `out`. After the draws for those, `draws` must have at
    /// least a [`GROUP`] more, whose values do not matter.
    fn convert(self, level: SimdLevel, dtype: DType, draws: &[u32], out: SpanMut<u8>) {
        let len = out.len() / dtype.size();
        // Two draws make a number of 64 bits.
        let singles = Span::of(draws).part(0, len);
        let pairs = Span::of(draws).cast::<u64>();
        dispatch!(level, |simd| match self {
            Self::Bernoulli(chance) => with_width!(dtype.size(), |K| {
                let limit = (chance * 2f64.powi(53)).ceil() as i64;
                let one = K::wrap(dtype.one());
                let make = |pair| if low_53(pair) < limit { one } else { 0 };
                out.cast().set_each(1, pairs.part(0, len), make)
            }),
            Self::Uniform(from, to) if dtype == DType::F32 => {
                let from = from as f32;
                let to = to as f32;
                let make = |draw| Some(unit_f32(draw).mul_add(to - from, from));
                out.cast()
                    .set_each(1, singles, |draw| make(draw).filter(|&x| x != to).unwrap_or(from))
            }
            Self::Uniform(from, to) => {
                let make = |pair| Some(unit_f64(pair).mul_add(to - from, from));
                out.cast().set_each(1, pairs.part(0, len), |pair| {
                    make(pair).filter(|&x| x != to).unwrap_or(from)
                })
            }
            Self::Normal(mean, deviation) =>
                normals(simd, mean as f32, deviation as f32, draws, out.cast()),
            Self::Exponential(rate) => exponentials(-1.0 / rate, pairs.part(0, len), out.cast()),
            Self::Integers(from, to) => with_width!(dtype.size(), |K| {
                let range = to.abs_diff(from);
                let out = out.cast::<K>();
                let shifted = move |rest: u64| K::wrap(from.wrapping_add(rest as i64));
                if self.draws(dtype) == 1 {
                    // In a plain loop over slices, the remainders are vectorised.
                    let mut rests = [0; 256];
                    for (number, draws) in draws[..len].chunks(rests.len()).enumerate() {
                        for (rest, &draw) in rests.iter_mut().zip(draws) {
                            *rest = remainder(draw, range as u32);
                        }
                        let (to, rests) = (out.skip(number * rests.len()), &rests[..draws.len()]);
                        to.set_each(1, Span::of(rests), |rest| shifted(rest.into()));
                    }
                } else {
                    out.set_each(1, pairs.part(0, len), |pair| {
                        shifted(pair.rotate_left(32) % range)
                    })
                }
            }),
        })
    }
}

/// Fills the contiguous `out`, and moves `twister` on.
pub fn draw(
    context: &Context,
    twister: &mut SymsumTwister,
    distribution: Distribution,
    out: &mut ViewMut,
) -> Result<()> {
    let dtype = out.as_view().dtype();
    let len = out.as_view().len();
    distribution.check(dtype, len)?;
    ensure!(out.as_view().is_contiguous() && len > 0, "out is empty or not contiguous");
    ensure!(twister.is_valid(), "the generator's state is not one that a generator reaches");
    let twister = std::sync::Mutex::new(twister);
    let level = context.simd;
    let fill = |out: &mut ViewMut| {
        let bands =
            Bands { order: &[0], period: out.as_view().len(), len: CHUNK, cost: Cost::of_bytes(0) };
        bands.fill(&context.with_executor(&Serial), &[out], &|draws: &mut Vec<u32>, range, to| {
            let count = range.len() * distribution.draws(dtype);
            draws.resize(count + 2 * GROUP, 0);
            twister.lock().expect("there is one thread").fill(level, &mut draws[..count]);
            distribution.convert(level, dtype, draws, to[0]);
        });
    };
    let mut out = out.bools_as_bytes();
    let mut out = out.reshape(&[len]);
    fill(&mut out);
    // If the last group is not whole, torch takes draws for it all the same. Then it makes the last
    // `GROUP` elements again, from new draws.
    if matches!(distribution, Distribution::Normal(..)) && len % GROUP != 0 {
        fill(&mut out.narrow(0, len - GROUP..len));
    }
    Ok(())
}

/// The low 53 bits of two draws, of which the first is the upper half.
#[inline(always)]
fn low_53(pair: u64) -> i64 {
    (pair.rotate_left(32) & ((1 << 53) - 1)) as i64
}

/// A number in `[0, 1)`, from the low 24 bits of a draw.
#[inline(always)]
fn unit_f32(draw: u32) -> f32 {
    (draw & ((1 << 24) - 1)) as i32 as f32 / (1 << 24) as f32
}

/// A number in `[0, 1)`, from the low 53 bits of two draws. AVX2 cannot convert an integer of 64
/// bits to a float, so the upper 52 bits and the last one are each placed in a mantissa.
#[inline(always)]
fn unit_f64(pair: u64) -> f64 {
    // The mantissa of a float between 2^52 and 2^53 is the amount by which it exceeds 2^52.
    let float = |whole: i64| f64::from_bits(whole as u64 | 0x433 << 52) - (1u64 << 52) as f64;
    let bits = low_53(pair);
    (2.0 * float(bits >> 1) + float(bits & 1)) / (1u64 << 53) as f64
}

/// `draw % range`, for a range under 2^28, by way of floats, which vectorise.
#[inline(always)]
fn remainder(draw: u32, range: u32) -> u32 {
    let draw = f64::from(draw);
    let range = f64::from(range);
    // Adding a half keeps the quotient further from any integer than rounding could move it, so its
    // floor is exact.
    let rest = draw - ((draw + 0.5) * range.recip()).floor() * range;
    (rest + (1u64 << 52) as f64).to_bits() as u32
}

/// Makes normal numbers, two groups at a time.
#[inline(always)]
fn normals<S: Simd>(simd: S, mean: f32, deviation: f32, draws: &[u32], out: SpanMut<f32>) {
    for at in (0..out.len()).step_by(2 * GROUP) {
        let mut units = [0.0; 2 * GROUP];
        SpanMut::of_mut(&mut units).set_each(1, Span::of(&draws[at..at + 2 * GROUP]), unit_f32);
        let units = Span::of(&units);
        let [first, second]: [f32x16<S>; 2] =
            normal::box_muller([units.load(simd, 0), units.load(simd, GROUP)]);
        out.store_some(at, first.mul_add_precise(deviation, mean));
        out.store_some(at + GROUP, second.mul_add_precise(deviation, mean));
    }
}

/// Torch rounds `scale * log1p(-u)` from float64. Our logarithm is close enough to give the same
/// float32, except beside a tie. There a first loop leaves NaN, and a second asks the C library.
#[inline(always)]
fn exponentials(scale: f64, pairs: Span<u64>, out: SpanMut<f32>) {
    /// A bound on the relative error of [`log`], with a factor of ten to spare.
    const DOUBT: f64 = 1e-12;
    let mut rounded = [0.0f32; CHUNK];
    let rounded = &mut rounded[..pairs.len()];
    SpanMut::of_mut(rounded).set_each(
        1,
        pairs,
        #[inline(always)]
        |pair| {
            let near = scale * log(1.0 - unit_f64(pair));
            let low = (near * (1.0 - DOUBT)) as f32;
            let high = (near * (1.0 + DOUBT)) as f32;
            if low == high && near > 0.0 { low } else { f32::NAN }
        },
    );
    out.copy_from(Span::of(rounded));
    if rounded.iter().fold(false, |any, x| any | x.is_nan()) {
        for at in (0..rounded.len()).filter(|&at| rounded[at].is_nan()) {
            out.set(at, (scale * (-unit_f64(pairs.get(at))).ln_1p()) as f32);
        }
    }
}

/// The natural logarithm of a positive normal `x`, with a relative error under 1e-13.
#[inline(always)]
fn log(x: f64) -> f64 {
    // x is 2^power times a fraction within a factor of √2 of 1.
    let biased = (x.to_bits() + (1f64.to_bits() - FRAC_1_SQRT_2.to_bits())) >> 52;
    let fraction = f64::from_bits(x.to_bits().wrapping_sub(biased.wrapping_sub(1023) << 52));
    let power = f64::from_bits(biased | 0x433 << 52) - ((1u64 << 52) + 1023) as f64;
    // The logarithm of the fraction is 2 atanh(s) = 2 (s + s^3 / 3 + s^5 / 5 + ...).
    let s = (fraction - 1.0) / (fraction + 1.0);
    let mut sum = 0.0f64;
    for odd in [15.0, 13.0, 11.0, 9.0, 7.0, 5.0, 3.0, 1.0] {
        sum = sum.mul_add(s * s, 2.0 / odd);
    }
    sum.mul_add(s, power * LN_2)
}
