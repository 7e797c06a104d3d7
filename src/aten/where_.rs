//! `where` with three arguments.

use super::support::{Call, Declined, NEVER, Operand, Override, Plan, Tensor, require};
use symsum_base::tensor::dtype::DType;
use symsum_selection::elementwise::select;

pub(super) const OVERRIDES: &[Override] =
    &[Override::exact(c"where", &["where.self", "where.self_out"], plan).by_shape()];

/// On fewer elements, our fixed cost for a call outweighs the gain: for elements of 1 byte, of 2 or
/// 4, and of 8. The wider they are, the fewer fit a vector. Set on a Zen 4.
const FEWEST_ELEMENTS: usize = 4096;
const FEWEST_ELEMENTS_OF_2_OR_4_BYTES: usize = 8192;
const FEWEST_ELEMENTS_OF_8_BYTES: usize = 65536;

fn plan<'a>(call: &'a Call) -> Plan<'a> {
    let (mask, a, b): (Tensor, Tensor, Tensor) = call.arguments()?;
    let rank = call.broadcast_at_least([&mask, &a, &b], FEWEST_ELEMENTS)?.len();
    let dtype = call.promote(&a, &b)?;
    require(mask.dtype() == DType::Bool, Declined::DType)?;
    // A bool may hold any byte. Our kernel keeps it, where an older torch may make it 1.
    require(dtype != DType::Bool || call.torch_version() >= [2, 15], Declined::DType)?;
    call.wins_from(|| threshold([&mask, &a, &b], rank, dtype.size()))?;
    call.then(&[dtype], move |writer| {
        let a = writer.convert(a, dtype)?;
        let b = writer.convert(b, dtype)?;
        let mut out = writer.elementwise_result(dtype, &[&mask, &a, &b].map(Operand::Tensor))?;
        select(&writer.context, &mask, &a, &b, &mut out)
    })
}

/// Torch's loop is scalar, but quick if the processor can predict its branch on the mask. It is
/// then as fast as we are if we must stage a strided operand, or a broadcast one of 8-byte
/// elements.
fn threshold(operands: [&Tensor; 3], rank: usize, width: usize) -> usize {
    if width == 1 {
        return 0;
    }
    let largest = operands.into_iter().rev().max_by_key(|x| x.len()).expect("there are three");
    let Some(inner) = (0..rank).rfind(|&axis| largest.broadcast_stride(axis, rank) == 1) else {
        return NEVER;
    };
    let is_stepped = |x: &&Tensor| x.broadcast_stride(inner, rank) > 1;
    let is_repeated = |x: &&Tensor| x.len() > 1 && (x.len() < largest.len() || !x.is_dense);
    match width {
        _ if operands.iter().any(is_stepped) => NEVER,
        8 if operands[1..].iter().any(is_repeated) => NEVER,
        8 => FEWEST_ELEMENTS_OF_8_BYTES,
        _ => FEWEST_ELEMENTS_OF_2_OR_4_BYTES,
    }
}
