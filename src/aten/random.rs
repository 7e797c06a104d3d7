//! `bernoulli_`, `uniform_`, `normal_`, `exponential_` and `random_`, of which dropout, `rand`,
//! `randn`, `multinomial` and `randint` are made.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use super::support::abi::{SymsumLaw as Law, SymsumRehearsal};
use super::support::{Call, Declined, Generator, Override, Plan, Planned, Written, require};
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::view::ViewMut;
use symsum_random::{Distribution, SymsumTwister, WIDE_RANGE, draw};

pub(super) const OVERRIDES: &[Override] = &[
    Override::exact(c"bernoulli", &["bernoulli_.float"], |call| {
        let (x, chance, _): (_, _, Generator) = call.arguments()?;
        plan(call, x, Distribution::Bernoulli(chance))
    }),
    Override::exact(c"uniform", &["uniform_"], |call| {
        let (x, from, to, _): (_, _, _, Generator) = call.arguments()?;
        plan(call, x, Distribution::Uniform(from, to))
    }),
    Override::exact(c"normal", &["normal_"], |call| {
        let (x, mean, deviation, _): (Written, _, _, Generator) = call.arguments()?;
        // Torch draws for any other layout in another way.
        require(x.tensor().is_contiguous(), Declined::UnusualTensor)?;
        plan(call, x, Distribution::Normal(mean, deviation))
    }),
    Override::exact(c"exponential", &["exponential_"], |call| {
        let (x, rate, _): (_, _, Generator) = call.arguments()?;
        plan(call, x, Distribution::Exponential(rate))
    }),
    Override::exact(c"randint", &["random_.from"], |call| {
        let (x, from, to, _): (_, _, _, Generator) = call.arguments()?;
        plan(call, x, Distribution::Integers(from, to))
    }),
];

/// On fewer elements, our fixed cost for a call outweighs the gain. Set on a Zen 3.
const FEWEST_ELEMENTS: usize = 1000;

fn plan<'a>(call: &'a Call, target: Written<'a>, distribution: Distribution) -> Plan<'a> {
    let x = target.tensor();
    call.at_least(x.len(), FEWEST_ELEMENTS)?;
    // Torch fills it in the order of its memory.
    require(x.is_dense, Declined::Output)?;
    distribution.check(x.dtype(), x.len()).map_err(|_| Declined::Arguments)?;
    call.wins_with_avx2(true)?;
    check_stream(call, distribution, x.dtype())?;
    call.then(&[], move |writer| {
        let mut x = writer.in_place(target)?;
        writer.with_generator(|twister| {
            draw(&writer.context, twister, distribution, &mut x.in_memory_order())
        })
    })
}

/// The numbers that torch draws from a seed change between its versions and builds. So the first
/// call of each kind and
/// dtype has both kernels draw from a private generator, and they must agree on every bit.
fn check_stream(call: &Call, distribution: Distribution, dtype: DType) -> Planned<()> {
    const UNKNOWN: u8 = 0;
    const SAME: u8 = 1;
    const OTHER: u8 = 2;
    static FOUND: [[AtomicU8; 16]; 7] = [const { [const { AtomicU8::new(UNKNOWN) }; 16] }; 7];

    let (kind, law, trials): (usize, Law, &[[f64; 2]]) = match distribution {
        Distribution::Bernoulli(_) => (0, Law::Bernoulli, &[[0.7, 0.0]]),
        Distribution::Uniform(0.0, 1.0) => (1, Law::Uniform, &[[0.0, 1.0]]),
        // The narrow ranges show what becomes of a number that rounds to the upper end.
        Distribution::Uniform(..) => {
            (2, Law::Uniform, &[[-0.3, 1.1], [1.0, 1.000_001], [1.0, 1.0 + 1e-15]])
        }
        Distribution::Normal(..) => (3, Law::Normal, &[[0.3, 1.7]]),
        Distribution::Exponential(_) => (4, Law::Exponential, &[[1.7, 0.0]]),
        Distribution::Integers(from, to) if to.abs_diff(from) < WIDE_RANGE => match dtype.size() {
            ..4 => (5, Law::Integers, &[[3.0, 100.0]]),
            _ => (5, Law::Integers, &[[3.0, 100.0], [1.0, 268_435_456.0]]),
        },
        Distribution::Integers(..) => (6, Law::Integers, &[[-1.0, 268_435_455.0]]),
    };
    let found = &FOUND[kind][dtype as usize];
    if found.load(Relaxed) == UNKNOWN {
        let mut same = true;
        for &parameters in trials {
            same &= agree(call, law, parameters, dtype)?;
        }
        found.store(if same { SAME } else { OTHER }, Relaxed);
    }
    require(found.load(Relaxed) == SAME, Declined::OtherStream)
}

/// Whether our kernel and torch's draw the same numbers, and leave the generator in the same state.
fn agree(
    call: &Call,
    law: Law,
    parameters @ [first, second]: [f64; 2],
    dtype: DType,
) -> Planned<bool> {
    /// Enough for several chunks and renewals of the state, and a last group that is not whole.
    const LEN: usize = 4099;
    let distribution = match law {
        Law::Bernoulli => Distribution::Bernoulli(first),
        Law::Uniform => Distribution::Uniform(first, second),
        Law::Normal => Distribution::Normal(first, second),
        Law::Exponential => Distribution::Exponential(first),
        Law::Integers => Distribution::Integers(first as i64, second as i64),
    };
    let mut our_state = SymsumTwister::default();
    let mut their_state = SymsumTwister::default();
    let mut ours = vec![0; LEN * dtype.size()];
    draw(&call.context(), &mut our_state, distribution, &mut ViewMut::of_bytes(&mut ours, dtype))?;
    let rehearsal = SymsumRehearsal { law, parameters, dtype: dtype as u32, len: LEN as i64 };
    let theirs = call.rehearse(&rehearsal, &mut their_state)?;
    Ok(our_state == their_state && (0..ours.len()).all(|at| ours[at] == theirs.span().get(at)))
}
