//! The flash attention that `scaled_dot_product_attention` uses on the CPU, and its backward pass.

use super::support::{
    Call, Declined, Operand, Override, Plan, Planned, Tensor, lacks_product_in, require,
    torch_has_wider_vectors,
};
use symsum_attention::{Attention, Saved, attend, attend_backward};
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::layout::{Dims, packed};
use symsum_base::tensor::view::View;

pub(super) const OVERRIDES: &[Override] = &[
    Override::inexact(c"attention", &["_scaled_dot_product_flash_attention_for_cpu"], plan)
        .by_shape(),
    Override::inexact(
        c"attention",
        &["_scaled_dot_product_flash_attention_for_cpu_backward"],
        plan_backward,
    )
    .by_shape(),
];

/// On fewer elements of queries or keys, our fixed cost for a call outweighs the gain. Set on an Ice Lake.
const FEWEST_ELEMENTS: usize = 1024;

/// With fewer queries in a head, or fewer keys, too much of each vector is idle. Set on an Ice Lake.
const FEWEST_QUERIES: usize = 10;
/// The same for heads of one query, where torch reads the keys again for each. Set on an Ice Lake.
const FEWEST_HEADS_TOGETHER: usize = 4;
/// On wider heads of float32, torch's time goes to products that are as fast. Set on an Ice Lake.
const WIDEST: usize = 128;

/// In the backward pass each thread holds the gradients of a head's keys and values. This keeps them
/// within 4 MiB. On longer heads torch is nearly as fast.
const MOST_ELEMENTS_OF_A_HEAD: usize = 1 << 19;

/// The arguments that both passes have.
struct Operands<'a> {
    queries: Tensor<'a>,
    keys: Tensor<'a>,
    values: Tensor<'a>,
    mask: Option<View<'a>>,
    is_causal: bool,
    scale: f32,
}

impl<'a> Operands<'a> {
    /// The tensors are the arguments from `first` on, and the rest those from `rest` on.
    fn read(call: &'a Call, first: usize, rest: usize) -> Planned<Self> {
        let (queries, keys, values): (Tensor, Tensor, Tensor) = call.arguments_from(first)?;
        call.at_least(queries.len().max(keys.len()), FEWEST_ELEMENTS)?;
        let (dropout, is_causal, mask, scale): (f64, bool, Option<Tensor>, Option<f64>) =
            call.arguments_from(rest)?;
        let (&[batch, heads, length, width], &[_, _, key_length, _]) =
            (queries.sizes(), keys.sizes())
        else {
            return Err(Declined::Refused);
        };
        require(queries.dtype() == DType::F32 || queries.dtype().is_half(), Declined::DType)?;
        // Torch's kernel takes every row for contiguous, and is given no other by the public function.
        let are_rows = [&queries, &keys, &values].iter().all(|x| x.strides().last() == Some(&1));
        require(are_rows && !queries.is_empty() && !keys.is_empty(), Declined::UnusualTensor)?;
        let scale = scale.unwrap_or(1.0 / (width as f64).sqrt()) as f32;
        require(dropout == 0.0 && scale.is_normal() && scale > 0.0, Declined::Arguments)?;
        require(mask.iter().all(|mask| matches!(mask.sizes().len(), 2 | 4)), Declined::Refused)?;
        let mask = mask.map(|mask| mask.expand(&[batch, heads, length, key_length])).transpose()?;
        let operands = Self { queries, keys, values, mask, is_causal, scale };
        operands.attention().check()?;
        call.wins_with_avx2(operands.wins())?;
        Ok(operands)
    }

    fn wins(&self) -> bool {
        let [heads, length, width] = [1, 2, 3].map(|axis| self.queries.sizes()[axis]);
        let [key_heads, key_length] = [1, 2].map(|axis| self.keys.sizes()[axis]);
        // Heads that share their keys, with one query each, fill a vector together.
        let together = if length == 1 && !self.is_causal { heads / key_heads } else { length };
        if self.queries.dtype().is_half() {
            return lacks_product_in(self.queries.dtype()) && together.min(key_length) > 2;
        }
        let fewest = if length == 1 { FEWEST_HEADS_TOGETHER } else { FEWEST_QUERIES };
        together >= fewest
            && key_length >= FEWEST_QUERIES
            && width <= WIDEST
            && !torch_has_wider_vectors()
    }

    fn attention(&self) -> Attention<'_> {
        let Self { queries, keys, values, mask, is_causal, scale } = self;
        Attention {
            queries,
            keys,
            values,
            mask: mask.as_ref(),
            is_causal: *is_causal,
            scale: *scale,
        }
    }
}

/// The strides of a tensor whose heads lie inside its positions, as torch lays out all but the result.
fn heads_inside(sizes: &[usize]) -> Dims {
    packed(sizes, [0, 2, 1, 3].into_iter().take(sizes.len()))
}

fn plan<'a>(call: &'a Call) -> Plan<'a> {
    let operands = Operands::read(call, 0, 3)?;
    let dtype = operands.queries.dtype();
    call.then(&[dtype, DType::F32], move |writer| {
        let (queries, sizes) = (&operands.queries, operands.queries.sizes());
        // It is laid out as by `empty_like`.
        let mut out = match queries.is_dense {
            true => writer.strided_result(0, dtype, sizes, queries.strides())?,
            false => writer.result_like(0, dtype, &[Operand::Tensor(queries)])?,
        };
        let mut log_totals =
            writer.strided_result(1, DType::F32, &sizes[..3], &heads_inside(&sizes[..3]))?;
        let is_finite = attend(&writer.context, &operands.attention(), &mut out, &mut log_totals)?;
        if is_finite { Ok(()) } else { writer.use_torchs_kernel() }
    })
}

fn plan_backward<'a>(call: &'a Call) -> Plan<'a> {
    let operands = Operands::read(call, 1, 6)?;
    // Each head of the keys is one task. Torch can share a single head among its threads.
    call.wins_if(operands.keys.sizes()[..2] != [1, 1] || !call.has_threads())?;
    call.wins_if(operands.keys.sizes()[2..].iter().product::<usize>() <= MOST_ELEMENTS_OF_A_HEAD)?;
    let (grad,): (Tensor,) = call.arguments()?;
    let (out, log_totals): (Tensor, Tensor) = call.arguments_from(4)?;
    [&grad, &out].iter().try_for_each(|x| x.expect_like("a tensor", &operands.queries))?;
    log_totals.expect_dtype("logsumexp", DType::F32)?;
    log_totals.expect_shape("logsumexp", &grad.sizes()[..3])?;
    let dtype = grad.dtype();
    call.then(&[dtype; 3], move |writer| {
        let like = |number, x: &View| {
            writer.strided_result(number, dtype, x.sizes(), &heads_inside(x.sizes()))
        };
        let grads =
            [&mut like(0, &grad)?, &mut like(1, &operands.keys)?, &mut like(2, &operands.keys)?];
        let saved = Saved { out: &out, log_totals: &log_totals };
        let is_finite =
            attend_backward(&writer.context, &operands.attention(), saved, &grad, grads)?;
        if is_finite { Ok(()) } else { writer.use_torchs_kernel() }
    })
}
