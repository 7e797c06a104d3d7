//! The kernels that only the switch calls. Each case is a function of a generator, so that the
//! fuzzer can run it too.

mod attention;
mod convolution;
mod draws;
mod elementwise;
mod linear;
mod maths;
mod order;
mod verdicts;

use fastrand::Rng;

#[allow(dead_code, reason = "the fuzzer calls it")]
pub fn run_case(kind: u8, seed: u64) {
    CASES[usize::from(kind) % CASES.len()](&mut Rng::with_seed(seed));
}

macro_rules! cases {
    ($($module:ident::$case:ident),+) => {
        const CASES: &[fn(&mut Rng)] = &[$($module::$case),+];
        $(
            #[test]
            fn $case() {
                (0..40).for_each(|seed| $module::$case(&mut Rng::with_seed(seed)));
            }
        )+
    };
}

cases!(
    attention::masked_attention,
    attention::unmasked_attention,
    convolution::depthwise_convolutions,
    convolution::direct_convolutions,
    convolution::pointwise_convolutions,
    convolution::winograd_convolutions,
    draws::draws,
    elementwise::few_members,
    elementwise::first_lanes,
    elementwise::short_functions,
    elementwise::short_pairs,
    linear::averages,
    linear::filters,
    linear::integer_matrices,
    linear::matrices,
    linear::resampling,
    linear::scatters,
    linear::small_matrices,
    linear::thin_matrices,
    linear::volumes,
    maths::slopes,
    maths::softmaxes,
    order::distinct_lines,
    order::elements,
    order::groups,
    order::lines
);
