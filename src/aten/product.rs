//! `mm`, `addmm`, `mv`, `bmm`, `baddbmm` and `_int_mm`, of which `linear` and `matmul` are made.

use super::support::{
    Call, Declined, NEVER, Override, Plan, Planned, Tensor, lacks_product_in, profile, require,
    torch_has_wider_vectors,
};
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::view::View;
use symsum_product::{Addend, SMALL, THIN, long_axis, product, small_products, thin_product};

pub(super) const OVERRIDES: &[Override] = &[
    Override::inexact(c"mm", &["mm"], |call| plan_plain(call, [2, 2])).by_shape(),
    Override::inexact(c"addmm", &["addmm"], |call| plan_with_addend(call, 2)).by_shape(),
    Override::inexact(c"mv", &["mv"], |call| plan_plain(call, [2, 1])).by_shape(),
    Override::inexact(c"bmm", &["bmm"], |call| plan_plain(call, [3, 3])).by_shape(),
    Override::inexact(c"baddbmm", &["baddbmm"], |call| plan_with_addend(call, 3)).by_shape(),
    Override::exact(c"int_mm", &["_int_mm"], plan_integers)
        .by_shape()
        .only_if(|| lacks_product_in(DType::I8)),
];

/// On fewer elements in the larger factor, our fixed cost for a call outweighs the gain. Set on a
/// Zen 3.
const FEWEST_ELEMENTS: usize = 1 << 12;
/// The same for a thin product of 16-bit floats, and of float32. Set on a Zen 3.
const FEWEST_THIN_ELEMENTS_OF_HALVES: usize = 1 << 14;
const FEWEST_THIN_ELEMENTS: usize = 1 << 16;
/// The same for the multiply-adds of any other product. Set on an Ice Lake.
const FEWEST_MULTIPLY_ADDS: usize = 1 << 20;
/// The same for each matrix of 16-bit floats. Set on an Ice Lake.
const FEWEST_MULTIPLY_ADDS_OF_HALVES: usize = 1 << 13;
/// With fewer terms, the core spends too much of its time on storing the sums. Set on an Ice Lake.
const LEAST_DEPTH: usize = 64;
/// Where our vectors are twice as quick as MKL's, less depth will do if both sides of the result have
/// two vectors: for one matrix, and for a batch. Set on a Zen 5.
const LEAST_DEPTH_WITH_WIDER_VECTORS: usize = 8;
const LEAST_DEPTH_OF_BATCH_WITH_WIDER_VECTORS: usize = 16;
/// With one side this long and the others short, MKL reaches a quarter of a Zen 3's peak, and the core
/// over a third of an Ice Lake's with AVX2.
const TALL: usize = 8192;
/// On more rows than these, MKL's code for Intel's processors is as fast. Set on an Ice Lake.
const MOST_ROWS: usize = 64;
const MOST_ROWS_WITH_AVX512: usize = 256;
/// There, rows that do not fill their vectors need weights with sides this long. Set on an Ice Lake.
const LEAST_SIDE_FOR_FEW_SUMS: usize = 384;
/// And on one thread, MKL is as quick as a thin product on more rows than this. Set on an Ice Lake.
const MOST_THIN_ROWS_ON_ONE_THREAD: usize = 8;
/// Where the processor has a product of 16-bit floats, we win while the time goes to reading weights:
/// on up to this many rows, if the weights have this much depth for each. Set on a Zen 5.
const MOST_ROWS_OF_HALVES: usize = 4;
const DEPTH_FOR_EACH_ROW_OF_HALVES: usize = 64;
/// If it has that for bfloat16 only, we also win on twice the rows from this depth. And up to this
/// many multiply-adds, torch's fixed cost for a call is more than our whole time. Set on a Zen 5.
const DEPTH_FOR_MORE_ROWS_OF_HALVES: usize = 1024;
const MOST_MULTIPLY_ADDS_OF_HALVES: usize = 1 << 20;
/// The least depth, and the fewest columns, of 16-bit weights on which a thin product wins. Those
/// of float32 are in the profile. Set on a Zen 3.
const LEAST_DEPTH_OF_HALVES: usize = 64;
const FEWEST_COLUMNS_OF_HALVES: usize = 96;
/// For a single row of float32, MKL reads the weights once as we do, but on one thread. Our threads
/// win from this many elements: if the weights lie as in `linear`, and as in `x @ weights`. Set on
/// a Zen 3.
const FEWEST_ELEMENTS_FOR_ONE_ROW_IN_LINEAR: usize = 1 << 18;
const FEWEST_ELEMENTS_FOR_ONE_ROW_IN_MATMUL: usize = 1 << 19;
/// Each thread of a thin product packs all of its few rows, so they may have only so many elements.
const MOST_THIN_ELEMENTS: usize = 1 << 19;

/// The terms of `alpha * a @ b + beta * addend`.
struct Terms<'a> {
    a: Tensor<'a>,
    b: Tensor<'a>,
    alpha: f32,
    addend: Option<Tensor<'a>>,
    beta: f32,
}

/// Which loops work a product out.
#[derive(Clone, Copy)]
enum Kernel {
    Small,
    /// If it is `transposed`, it is the right factor that is thin.
    Thin {
        transposed: bool,
    },
    Core,
}

fn plan_plain<'a>(call: &'a Call, ranks: [usize; 2]) -> Plan<'a> {
    let (a, b) = call.arguments()?;
    plan(call, Terms { a, b, alpha: 1.0, addend: None, beta: 0.0 }, ranks)
}

fn plan_with_addend<'a>(call: &'a Call, rank: usize) -> Plan<'a> {
    let (addend, a, b, beta, alpha): (Tensor, Tensor, Tensor, f64, f64) = call.arguments()?;
    let terms = Terms { a, b, alpha: alpha as f32, addend: Some(addend), beta: beta as f32 };
    plan(call, terms, [rank; 2])
}

/// The factors, which must have these `ranks`, as batches of matrices.
fn as_batches<'a>(a: &View<'a>, b: &View<'a>, ranks: [usize; 2]) -> Planned<[View<'a>; 2]> {
    require([a.sizes().len(), b.sizes().len()] == ranks, Declined::Refused)?;
    require(!a.is_empty() && !b.is_empty(), Declined::Arguments)?;
    let a = a.with_rank(3);
    let b = if ranks[1] == 1 { transposed(&b.with_rank(3)) } else { b.with_rank(3) };
    require(b.sizes()[..2] == [a.sizes()[0], a.sizes()[2]], Declined::Refused)?;
    require(b.dtype() == a.dtype(), Declined::DType)?;
    Ok([a, b])
}

/// Each matrix of a batch, transposed.
fn transposed<'a>(x: &View<'a>) -> View<'a> {
    x.along(x.sizes(), &[0, 2, 1]).expect("it has the same elements")
}

fn plan<'a>(call: &'a Call, terms: Terms<'a>, ranks: [usize; 2]) -> Plan<'a> {
    let Terms { a, b, alpha, addend, beta } = terms;
    // Small products are common, so they are declined before anything else is looked at.
    call.at_least(a.len().max(b.len()), FEWEST_ELEMENTS)?;
    let dtype = a.dtype();
    let [a, b] = as_batches(&a, &b, ranks)?;
    // With an `alpha` of 0, torch does not read the factors.
    require(alpha.is_normal() && beta.is_finite(), Declined::Arguments)?;
    let sizes = [a.sizes()[0], a.sizes()[1], b.sizes()[2]];
    let axes_of_result = 3 - ranks[0]..if ranks[1] == 1 { 2 } else { 3 };
    if let Some(addend) = &addend {
        require(addend.dtype() == dtype, Declined::DType)?;
        addend.expect_broadcast("the addend", &sizes[axes_of_result.clone()])?;
    }
    let kernel = choose(call, &a, &b, addend.is_some())?;
    // With a `beta` of 0, torch ignores the addend, even if it holds a NaN.
    let addend = addend.filter(|_| beta != 0.0).map(|addend| addend.with_rank(3));
    call.then(&[dtype], move |writer| {
        let context = &writer.context;
        let mut out = writer.result(0, dtype, &sizes[axes_of_result])?;
        let mut out = out.reshape(&sizes);
        let scaled = |values| Addend { values, beta };
        match kernel {
            Kernel::Small => small_products(context, &a, &b, &mut out),
            Kernel::Core => {
                product(context, [&a, &b], alpha, addend.as_ref().map(scaled), &mut out)
            }
            Kernel::Thin { transposed: false } => {
                thin_product(context, [&a, &b], alpha, addend.as_ref().map(scaled), &mut out)
            }
            Kernel::Thin { transposed: true } => {
                let factors = [&transposed(&b), &transposed(&a)];
                let addend = addend.as_ref().map(transposed);
                let addend = addend.as_ref().map(|values| Addend { values, beta });
                thin_product(context, factors, alpha, addend, &mut out.permuted(&[0, 2, 1]))
            }
        }
    })
}

/// The kernel for `a @ b`, unless torch's is as fast.
fn choose(call: &Call, a: &View, b: &View, has_addend: bool) -> Planned<Kernel> {
    let dtype = a.dtype();
    let [rows, depth, columns] = [a.sizes()[1], a.sizes()[2], b.sizes()[2]];
    if matches!(dtype, DType::F32 | DType::F64) && depth.max(columns) <= SMALL && !has_addend {
        return check_small_products_win(call, a, b).map(|()| Kernel::Small);
    }
    require(dtype == DType::F32 || dtype.is_half(), Declined::DType)?;
    let is_transposed = columns < rows;
    let weights = if is_transposed { &transposed(a) } else { b };
    let few = rows.min(columns);
    let is_linear = long_axis(weights).map(|axis| axis == 0);
    // Sixteen rows fill the core's registers, and it need not pack the float32 weights of a `linear`.
    let most = THIN - usize::from(is_linear == Some(true) && dtype == DType::F32);
    if let Some(is_linear) = is_linear.filter(|_| few <= most && few * depth <= MOST_THIN_ELEMENTS)
    {
        check_thin_product_wins(call, few, weights, is_linear)?;
        return Ok(Kernel::Thin { transposed: is_transposed });
    }
    check_core_wins(call, a, b).map(|()| Kernel::Core)
}

fn check_small_products_win(call: &Call, a: &View, b: &View) -> Planned<()> {
    let [batch, rows, depth] = [0, 1, 2].map(|axis| a.sizes()[axis]);
    // Along contiguous columns, torch has whole vectors.
    let is_along_rows = a.strides()[2] == 1 || (batch > 1 && rows <= SMALL);
    call.wins_with_avx2(is_along_rows && depth.min(b.sizes()[2]) > 1)?;
    let suits = match batch {
        1 => a.dtype() == DType::F32 && b.distinct().len() == b.len(),
        _ => a.dtype() == DType::F32 || a.is_contiguous(),
    };
    call.wins_if(suits || profile().has_slow_small_products)
}

/// For `x @ weights`, where `x` has few `rows`.
fn check_thin_product_wins(
    call: &Call,
    rows: usize,
    weights: &View,
    is_linear: bool,
) -> Planned<()> {
    let [depth, columns] = [1, 2].map(|axis| weights.sizes()[axis]);
    if weights.dtype().is_half() {
        let torch_is_slow = lacks_product_in(weights.dtype()) || beats_own_product(rows, weights);
        call.wins_from(|| FEWEST_THIN_ELEMENTS_OF_HALVES)?;
        return call.wins_with_avx2(
            torch_is_slow && depth >= LEAST_DEPTH_OF_HALVES && columns >= FEWEST_COLUMNS_OF_HALVES,
        );
    }
    let profile = profile();
    let winning_rows =
        if is_linear { &profile.thin_rows_in_linear } else { &profile.thin_rows_in_matmul };
    call.wins_with_avx2(
        winning_rows.contains(&rows)
            && depth >= profile.thin_depth
            && columns >= profile.thin_columns,
    )?;
    let is_batch = weights.sizes()[0] > 1;
    call.wins_if(!is_batch || depth >= 2 * LEAST_DEPTH)?;
    call.wins_if(
        profile.has_slow_products
            || call.has_threads()
            || (is_linear && rows <= MOST_THIN_ROWS_ON_ONE_THREAD),
    )?;
    call.wins_from(|| match rows {
        1 if !call.has_threads() => NEVER,
        1 if is_linear => FEWEST_ELEMENTS_FOR_ONE_ROW_IN_LINEAR,
        1 => FEWEST_ELEMENTS_FOR_ONE_ROW_IN_MATMUL,
        _ => FEWEST_THIN_ELEMENTS,
    })
}

/// Whether a thin product, which works in float32, beats the processor's own for 16-bit floats.
fn beats_own_product(rows: usize, weights: &View) -> bool {
    let depth = weights.sizes()[1];
    let is_small = rows.saturating_mul(weights.len()) <= MOST_MULTIPLY_ADDS_OF_HALVES;
    let is_deep = rows <= 2 * MOST_ROWS_OF_HALVES && depth >= DEPTH_FOR_MORE_ROWS_OF_HALVES;
    // Processors with a product in float16 have a far quicker one in bfloat16.
    (rows <= MOST_ROWS_OF_HALVES && depth >= rows * DEPTH_FOR_EACH_ROW_OF_HALVES)
        || (lacks_product_in(DType::F16) && (is_small || is_deep))
}

fn check_core_wins(call: &Call, a: &View, b: &View) -> Planned<()> {
    let [batch, rows, depth] = [0, 1, 2].map(|axis| a.sizes()[axis]);
    let columns = b.sizes()[2];
    let (few, many) = (rows.min(columns), rows.max(columns));
    let multiply_adds = a.len().saturating_mul(columns);
    // Any other factor is packed an element at a time.
    let are_plain =
        [a, b].iter().all(|x| x.strides()[1..].contains(&1) && !x.strides()[1..].contains(&0));
    call.wins_with_avx2(many >= THIN && depth > 1)?;
    if a.dtype().is_half() {
        let is_large = multiply_adds / batch >= FEWEST_MULTIPLY_ADDS_OF_HALVES && few > SMALL;
        return call.wins_if(lacks_product_in(a.dtype()) && is_large);
    }
    call.wins_if(
        are_plain
            && few >= THIN
            && multiply_adds >= FEWEST_MULTIPLY_ADDS
            && !torch_has_wider_vectors(),
    )?;
    // Then the larger factor is read in place, where MKL would pack it.
    let is_linear = if rows <= columns { b.strides()[1] == 1 } else { a.strides()[2] == 1 };
    if profile().has_slow_products {
        let is_broad = many.min(depth) >= LEAST_DEPTH && (is_linear || few >= 3 * THIN);
        let is_tall = many.max(depth) >= TALL && many.min(depth) >= THIN && few < 2 * THIN;
        let least_depth = match batch {
            1 => LEAST_DEPTH_WITH_WIDER_VECTORS,
            _ => LEAST_DEPTH_OF_BATCH_WITH_WIDER_VECTORS,
        };
        let outruns = profile().has_narrow_products && call.has_avx512();
        let fills_vectors = few >= 2 * THIN && depth >= least_depth;
        return call.wins_if(is_broad || is_tall || (outruns && fills_vectors));
    }
    let most_rows = if call.has_avx512() { MOST_ROWS_WITH_AVX512 } else { MOST_ROWS };
    // Rows that make few sums, or leave much of a vector idle, gain only where many weights are fetched.
    let fills_vectors = few > THIN && 4 * few >= 3 * few.next_multiple_of(THIN);
    let suits = match batch {
        1 if fills_vectors => many.min(depth) >= 2 * LEAST_DEPTH,
        1 => many.min(depth) >= LEAST_SIDE_FOR_FEW_SUMS,
        _ => call.has_avx512() && fills_vectors && few.min(depth) >= LEAST_DEPTH,
    };
    call.wins_if(is_linear && few <= most_rows && suits)
}

fn plan_integers<'a>(call: &'a Call) -> Plan<'a> {
    let (a, b): (Tensor, Tensor) = call.arguments()?;
    call.at_least(a.len().max(b.len()), FEWEST_ELEMENTS)?;
    require(a.dtype() == DType::I8, Declined::DType)?;
    let [a, b] = as_batches(&a, &b, [2, 2])?;
    let sizes = [1, a.sizes()[1], b.sizes()[2]];
    call.wins_with_avx2(sizes[1].max(sizes[2]) >= THIN)?;
    call.then(&[DType::I32], move |writer| {
        let mut out = writer.result(0, DType::I32, &sizes[1..])?;
        product(&writer.context, [&a, &b], 1.0, None, &mut out.reshape(&sizes))
    })
}
