//! `mm`, `addmm`, `mv` and `bmm`, of which `linear` and `matmul` are made.

use super::support::{
    Call, Declined, NEVER, Override, Plan, Tensor, lacks_product_in, profile, require,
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
        plan(call, &a, &b, alpha as f32, Some((addend, beta as f32)))
    }),
    Override::inexact(c"mv", &["mv"], |call| {
        let (a, b): (Tensor, Tensor) = call.arguments()?;
        require(b.sizes().len() == 1, Declined::Refused)?;
        plan(call, &a, &b, 1.0, None)
    }),
    Override::inexact(c"bmm", &["bmm"], plan_batch),
];

/// `b` is a matrix or a vector. The addend comes with its `beta`.
fn plan<'a>(
    call: &'a Call,
    a: &View<'a>,
    b: &View<'a>,
    alpha: f32,
    addend: Option<(Tensor<'a>, f32)>,
) -> Plan<'a> {
    // Small products are common, so they are declined before anything else is looked at.
    let least = if b.len() <= SMALL * SMALL {
        12
    } else if a.dtype().is_half() {
        14
    } else {
        16
    };
    call.at_least(a.len().max(b.len()), 1 << least)?;
    let (dtype, is_vector) = (a.dtype(), b.sizes().len() == 1);
    let (a, b) = (a.clone(), if is_vector { b.with_rank(2).transposed() } else { b.clone() });
    require(a.sizes().len() == 2 && a.sizes()[1] == b.sizes()[0], Declined::Refused)?;
    require(dtype.is_float() && b.dtype() == dtype, Declined::DType)?;
    // With no alpha, torch does not read the factors.
    require(!a.is_empty() && !b.is_empty() && alpha.is_normal(), Declined::Arguments)?;
    let (sizes @ [rows, columns], depth) = ([a.sizes()[0], b.sizes()[1]], a.sizes()[1]);
    if let Some((addend, beta)) = &addend {
        require(addend.dtype() == dtype && beta.is_finite(), Declined::DType)?;
        addend.expect_broadcast("the addend", &sizes)?;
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
    let flip = move |own: &View<'a>| if flipped { own.transposed() } else { own.clone() };
    let (x, weights) = if flipped { (flip(&b), flip(&a)) } else { (a.clone(), b.clone()) };
    if x.sizes()[0] > THIN || long_axis(&weights).is_none() {
        return plan_in_float32(call, [&a, &b], alpha, addend, &sizes[..rank]);
    }
    let (thin, wide, profile) = (x.sizes()[0], weights.sizes()[1], profile());
    call.wins_with_avx2(if dtype.is_half() {
        // Processors with a product in float16 have a quick one in bfloat16 too.
        (thin <= 4 || lacks_product_in(DType::F16)) && depth >= 64 && wide >= 96
    } else {
        let is_linear = long_axis(&weights) == Some(0);
        let rows =
            if is_linear { &profile.thin_rows_in_linear } else { &profile.thin_rows_in_matmul };
        rows.contains(&thin) && depth >= profile.thin_depth && wide >= profile.thin_columns
    })?;
    call.wins_from(|| match x.sizes()[0] {
        _ if dtype.is_half() => 0,
        // MKL reads the weights once too, but on one thread.
        1 if !call.has_threads() => NEVER,
        1 => 1 << if long_axis(&weights) == Some(0) { 18 } else { 19 },
        2..=8 => 0,
        // It is as quick on weights that are in the cache.
        _ => 1 << 21,
    })?;
    call.then(&[dtype], move |writer| {
        let mut out = writer.result(0, dtype, &sizes[..rank])?;
        let mut out = out.reshape(&sizes);
        let mut out = if flipped { out.transposed() } else { out.reborrow() };
        // A beta of 0 hides even a NaN.
        let addend =
            addend.filter(|own| own.1 != 0.0).map(|(own, beta)| (flip(&own.with_rank(2)), beta));
        let addend = addend.as_ref().map(|(values, beta)| Addend { values, beta: *beta });
        thin_product(&writer.context, [&x, &weights], alpha, addend, &mut out)
    })
}

/// Where the processor has no product of halves, torch's own loops are far slower than converting.
/// The factors are matrices or batches of them, and the result has these `sizes`.
fn plan_in_float32<'a>(
    call: &'a Call,
    factors: [&View<'a>; 2],
    alpha: f32,
    addend: Option<(Tensor<'a>, f32)>,
    sizes: &[usize],
) -> Plan<'a> {
    let dtype = factors[0].dtype();
    require(dtype.is_half(), Declined::TorchIsFast)?;
    // Converting a broadcast factor would write out all its repeats.
    require(factors.iter().all(|own| own.distinct().len() == own.len()), Declined::UnusualTensor)?;
    let lacks = lacks_product_in(dtype);
    let ([a, b], sizes) = (factors.map(|factor| factor.with_rank(3)), Dims::from_slice(sizes));
    let batch = [a.sizes()[0], a.sizes()[1], b.sizes()[2]];
    call.wins_if(lacks && [batch[1], a.sizes()[2], batch[2]].iter().all(|&side| side > THIN))?;
    let (addend, beta) = match addend {
        Some((addend, beta)) => (addend.expand(&batch)?, beta),
        None => (View::of_bytes(&[0; 2], dtype).expand(&batch)?, 0.0),
    };
    call.then(&[dtype], move |writer| {
        let mut out = writer.result(0, dtype, &sizes)?;
        writer.multiply_in_float32([&a, &b, &addend], [alpha, beta], &mut out.reshape(&batch))
    })
}

fn plan_batch<'a>(call: &'a Call) -> Plan<'a> {
    let (a, b): (Tensor, Tensor) = call.arguments()?;
    call.at_least(a.len(), 4096)?;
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
