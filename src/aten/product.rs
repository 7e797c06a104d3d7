//! `mm`, `addmm`, `mv` and `bmm`, of which `linear` and `matmul` are made.

use super::support::{
    Call, Declined, NEVER, Override, Plan, Planned, ProductTerms, Tensor, lacks_product_in,
    profile, require,
};
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::layout::Dims;
use symsum_base::tensor::view::View;
use symsum_product::{Addend, SMALL, THIN, long_axis, small_products, thin_product};

pub(super) const OVERRIDES: &[Override] = &[
    Override::inexact(c"mm", &["mm"], |call| {
        let (a, b): (Tensor, Tensor) = call.arguments()?;
        require(b.sizes().len() == 2, Declined::Refused)?;
        plan(call, &a, &b, 1.0, None)
    }),
    Override::inexact(c"addmm", &["addmm"], |call| {
        let (addend, a, b, beta, alpha): (Tensor, Tensor, Tensor, f64, f64) = call.arguments()?;
        require(b.sizes().len() == 2, Declined::Refused)?;
        plan(call, &a, &b, alpha as f32, Some(ScaledAddend { values: addend, beta: beta as f32 }))
    }),
    Override::inexact(c"mv", &["mv"], |call| {
        let (a, b): (Tensor, Tensor) = call.arguments()?;
        require(b.sizes().len() == 1, Declined::Refused)?;
        plan(call, &a, &b, 1.0, None)
    }),
    Override::inexact(c"bmm", &["bmm"], plan_batch),
];

/// On fewer elements in the larger factor, our fixed cost for a call outweighs the gain: where the
/// right factor is at most [`SMALL`] × [`SMALL`]; for 16-bit floats; and otherwise. Set on a Zen 3.
const FEWEST_ELEMENTS_WITH_SMALL_FACTOR: usize = 1 << 12;
const FEWEST_ELEMENTS_OF_HALVES: usize = 1 << 14;
const FEWEST_ELEMENTS: usize = 1 << 16;
/// The same for the left factor of `bmm`. Set on a Zen 3.
const FEWEST_ELEMENTS_OF_BATCH: usize = 4096;
/// Where the processor has a product of 16-bit floats, torch wins on more rows than this. Set on an
/// AMD EPYC.
const MOST_ROWS_OF_HALVES: usize = 4;
/// The least depth, and the fewest columns, of 16-bit weights on which a thin product wins. Those
/// of float32 are in the profile. Set on a Zen 3.
const LEAST_DEPTH_OF_HALVES: usize = 64;
const FEWEST_COLUMNS_OF_HALVES: usize = 96;
/// For a single row of float32, MKL reads the weights once as we do, but on one thread. Our threads
/// win from this many elements: if the weights lie as in `linear`, and as in `x @ weights`. Set on
/// a Zen 3.
const FEWEST_ELEMENTS_FOR_ONE_ROW_IN_LINEAR: usize = 1 << 18;
const FEWEST_ELEMENTS_FOR_ONE_ROW_IN_MATMUL: usize = 1 << 19;
/// On more rows than the first of these, MKL is as quick while the weights are in the cache, so
/// there must be as many elements as the second. Set on a Zen 3.
const FEW_ROWS: usize = 8;
const FEWEST_ELEMENTS_FOR_MANY_ROWS: usize = 1 << 21;

/// The term `beta * values`, which `addmm` adds to its product.
struct ScaledAddend<'a> {
    values: Tensor<'a>,
    beta: f32,
}

/// Plans `alpha * a @ b + addend`, where `b` is a matrix or a vector.
fn plan<'a>(
    call: &'a Call,
    a: &View<'a>,
    b: &View<'a>,
    alpha: f32,
    addend: Option<ScaledAddend<'a>>,
) -> Plan<'a> {
    // Small products are common, so they are declined before anything else is looked at.
    let least = if b.len() <= SMALL * SMALL {
        FEWEST_ELEMENTS_WITH_SMALL_FACTOR
    } else if a.dtype().is_half() {
        FEWEST_ELEMENTS_OF_HALVES
    } else {
        FEWEST_ELEMENTS
    };
    call.at_least(a.len().max(b.len()), least)?;
    let dtype = a.dtype();
    let is_vector = b.sizes().len() == 1;
    let a = a.clone();
    let b = if is_vector { b.with_rank(2).transposed() } else { b.clone() };
    require(a.sizes().len() == 2 && a.sizes()[1] == b.sizes()[0], Declined::Refused)?;
    require(dtype.is_float() && b.dtype() == dtype, Declined::DType)?;
    // With an `alpha` of 0, torch does not read the factors.
    require(!a.is_empty() && !b.is_empty() && alpha.is_normal(), Declined::Arguments)?;
    let sizes @ [rows, columns] = [a.sizes()[0], b.sizes()[1]];
    let depth = a.sizes()[1];
    if let Some(ScaledAddend { values, beta }) = &addend {
        require(values.dtype() == dtype && beta.is_finite(), Declined::DType)?;
        values.expect_broadcast("the addend", &sizes)?;
    }
    let rank = 2 - usize::from(is_vector);

    if !dtype.is_half() && depth.max(columns) <= SMALL && addend.is_none() {
        // Along contiguous columns, torch has whole vectors.
        call.wins_with_avx2(a.strides()[1] == 1 && depth.min(columns) > 1)?;
        call.wins_if(
            profile().has_slow_small_products
                || (dtype == DType::F32 && b.distinct().len() == b.len()),
        )?;
        return call.then(&[dtype], move |writer| {
            let mut out = writer.result(0, dtype, &sizes[..rank])?;
            small_products(
                &writer.context,
                &a.with_rank(3),
                &b.with_rank(3),
                &mut out.reshape(&[1, rows, columns]),
            )
        });
    }

    require(dtype != DType::F64, Declined::DType)?;
    // A large matrix times a few columns is the same product, transposed.
    let flipped = columns < rows;
    let flip = move |matrix: &View<'a>| if flipped { matrix.transposed() } else { matrix.clone() };
    let (x, weights) = if flipped { (flip(&b), flip(&a)) } else { (a.clone(), b.clone()) };
    if x.sizes()[0] > THIN || long_axis(&weights).is_none() {
        return plan_in_float32(call, [&a, &b], alpha, addend, &sizes[..rank]);
    }
    check_thin_product_wins(call, &x, &weights)?;
    call.then(&[dtype], move |writer| {
        let mut out = writer.result(0, dtype, &sizes[..rank])?;
        let mut out = out.reshape(&sizes);
        let mut out = if flipped { out.transposed() } else { out.reborrow() };
        // With a `beta` of 0, torch ignores the addend, even if it holds a NaN.
        let addend = addend
            .filter(|addend| addend.beta != 0.0)
            .map(|ScaledAddend { values, beta }| (flip(&values.with_rank(2)), beta));
        let addend = addend.as_ref().map(|(values, beta)| Addend { values, beta: *beta });
        thin_product(&writer.context, [&x, &weights], alpha, addend, &mut out)
    })
}

/// For `x @ weights`, where `x` has few rows.
fn check_thin_product_wins(call: &Call, x: &View, weights: &View) -> Planned<()> {
    let rows = x.sizes()[0];
    let depth = x.sizes()[1];
    let columns = weights.sizes()[1];
    if x.dtype().is_half() {
        // Processors with a product in float16 have a quick one in bfloat16 too.
        let torch_is_slow = rows <= MOST_ROWS_OF_HALVES || lacks_product_in(DType::F16);
        return call.wins_with_avx2(
            torch_is_slow && depth >= LEAST_DEPTH_OF_HALVES && columns >= FEWEST_COLUMNS_OF_HALVES,
        );
    }
    let profile = profile();
    let is_linear = long_axis(weights) == Some(0);
    let winning_rows =
        if is_linear { &profile.thin_rows_in_linear } else { &profile.thin_rows_in_matmul };
    call.wins_with_avx2(
        winning_rows.contains(&rows)
            && depth >= profile.thin_depth
            && columns >= profile.thin_columns,
    )?;
    call.wins_from(|| match rows {
        1 if !call.has_threads() => NEVER,
        1 if is_linear => FEWEST_ELEMENTS_FOR_ONE_ROW_IN_LINEAR,
        1 => FEWEST_ELEMENTS_FOR_ONE_ROW_IN_MATMUL,
        2..=FEW_ROWS => 0,
        _ => FEWEST_ELEMENTS_FOR_MANY_ROWS,
    })
}

/// Where the processor has no product of halves, torch's own loops are far slower than converting.
/// The factors are matrices or batches of them, and the result has these `sizes`.
fn plan_in_float32<'a>(
    call: &'a Call,
    factors: [&View<'a>; 2],
    alpha: f32,
    addend: Option<ScaledAddend<'a>>,
    sizes: &[usize],
) -> Plan<'a> {
    let dtype = factors[0].dtype();
    require(dtype.is_half(), Declined::TorchIsFast)?;
    // Converting a broadcast factor would write out all its repeats.
    require(
        factors.iter().all(|factor| factor.distinct().len() == factor.len()),
        Declined::UnusualTensor,
    )?;
    let lacks = lacks_product_in(dtype);
    let [a, b] = factors.map(|factor| factor.with_rank(3));
    let sizes = Dims::from_slice(sizes);
    let batch = [a.sizes()[0], a.sizes()[1], b.sizes()[2]];
    call.wins_if(lacks && [batch[1], a.sizes()[2], batch[2]].iter().all(|&side| side > THIN))?;
    let (addend, beta) = match addend {
        Some(ScaledAddend { values, beta }) => (values.expand(&batch)?, beta),
        None => (View::of_bytes(&[0; 2], dtype).expand(&batch)?, 0.0),
    };
    call.then(&[dtype], move |writer| {
        let mut out = writer.result(0, dtype, &sizes)?;
        writer.multiply_in_float32(
            ProductTerms { a: &a, b: &b, addend: &addend, alpha, beta },
            &mut out.reshape(&batch),
        )
    })
}

fn plan_batch<'a>(call: &'a Call) -> Plan<'a> {
    let (a, b): (Tensor, Tensor) = call.arguments()?;
    call.at_least(a.len(), FEWEST_ELEMENTS_OF_BATCH)?;
    let (&[batch, rows, depth], &[.., columns]) = (a.sizes(), b.sizes()) else {
        return Err(Declined::Refused);
    };
    require(b.sizes() == [batch, depth, columns] && columns > 0, Declined::Refused)?;
    require(b.dtype() == a.dtype(), Declined::DType)?;
    if !matches!(a.dtype(), DType::F32 | DType::F64) || depth.max(columns) > SMALL {
        return plan_in_float32(call, [&a, &b], 1.0, None, &[batch, rows, columns]);
    }
    call.wins_with_avx2(depth.min(columns) > 1 && (a.strides()[2] == 1 || rows <= SMALL))?;
    call.wins_if(
        profile().has_slow_small_products || a.dtype() == DType::F32 || a.is_contiguous(),
    )?;
    call.then(&[a.dtype()], move |writer| {
        let mut out = writer.result(0, a.dtype(), &[batch, rows, columns])?;
        small_products(&writer.context, &a, &b, &mut out)
    })
}
