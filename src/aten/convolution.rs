//! `convolution` with few channels, and its backward pass. A network's are left to torch.

use super::support::abi::SymsumFormat;
use super::support::{
    Call, Declined, Dims, Override, Plan, Planned, Tensor, read_floats, require, write_floats,
};
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::view::View;
use symsum_layers::filter::{Filters, MOST_TAPS, filter, filter_gradients};

pub(super) const OVERRIDES: &[Override] = &[
    Override::inexact(c"convolution", &["convolution"], plan).at_any_size(),
    Override::inexact(c"convolution", &["convolution_backward"], plan_backward).at_any_size(),
];

/// The most channels of the input and of the output.
const CHANNELS: [usize; 2] = [4, 8];

/// A convolution's stride, padding, dilation, whether it is transposed, output padding and groups.
type Settings = (Dims, Dims, Dims, bool, Dims, i64);

/// A convolution that suits the kernel, as one of volumes.
struct Shape {
    size: [usize; 3],
    padding: [usize; 3],
    taps: Vec<f64>,
    /// The output's sizes, in the call's own rank.
    out: Vec<usize>,
}

impl Shape {
    fn new(call: &Call, x: &Tensor, weight: &Tensor, settings: Settings) -> Planned<Self> {
        call.at_least(x.len(), 16)?;
        let ((stride, padding, dilation, transposed, extra, groups), rank) =
            (settings, x.sizes().len());
        require((3..=5).contains(&rank) && weight.sizes().len() == rank, Declined::Refused)?;
        let (inputs, outputs) = (x.sizes()[1], weight.sizes()[0]);
        let is_filter = weight.sizes()[1] == 1 && groups == inputs as i64 && outputs % inputs == 0;
        require(
            is_filter && inputs <= CHANNELS[0] && outputs <= CHANNELS[1],
            Declined::TorchIsFast,
        )?;
        let fits = |own: &Dims| own.len() == 1 || own.len() == rank - 2;
        let is_plain = stride.iter().chain(&dilation).all(|&own| own == 1)
            && extra.iter().all(|&own| own == 0);
        require(
            is_plain && !transposed && [&stride, &padding, &dilation, &extra].into_iter().all(fits),
            Declined::Arguments,
        )?;
        require((1..=MOST_TAPS).contains(&(weight.len() / outputs.max(1))), Declined::Arguments)?;
        require(
            matches!(x.dtype(), DType::F32 | DType::F64) && weight.dtype() == x.dtype(),
            Declined::DType,
        )?;
        // With the channels last, the result's strides depend on which library torch picks.
        require(
            [x, weight].iter().all(|own| own.suggested == SymsumFormat::Contiguous),
            Declined::UnusualTensor,
        )?;
        // It makes images of signals first, and those may then look so.
        let stays =
            |own: &&Tensor| rank > 3 || own.strides()[1] >= own.strides()[2] * own.sizes()[2];
        require([x, weight].iter().all(stays), Declined::UnusualTensor)?;

        let mut shape = Self {
            size: [1; 3],
            padding: [0; 3],
            taps: read_floats(weight),
            out: x.sizes().to_vec(),
        };
        shape.out[1] = outputs;
        for axis in 2..rank {
            let (size, padding) =
                (weight.sizes()[axis], padding[(axis - 2) % padding.len()] as usize);
            require(padding < size && size <= x.sizes()[axis] + 2 * padding, Declined::Arguments)?;
            (shape.size[axis + 3 - rank], shape.padding[axis + 3 - rank]) = (size, padding);
            shape.out[axis] += 2 * padding + 1;
            shape.out[axis] -= size;
        }
        // Torch may skip the padding, where we would multiply it by the weight.
        require(shape.taps.iter().all(|tap| tap.is_finite()), Declined::SpecialValue)?;
        let area: usize = shape.out[2..].iter().rev().take(2).product();
        let planes = shape.out.iter().product::<usize>() / (outputs * area);
        // We pay for each plane and each row. Torch pays much for each call, except for float64 on
        // one channel, which it takes as a matrix product.
        let least = if x.dtype() == DType::F64 && inputs == 1 { 512 } else { 256 };
        let is_large = area >= least && shape.out[rank - 1] >= shape.size[2].max(8);
        let is_few = planes <= 8 && ((weight.len() / outputs).max(16)..least).contains(&area);
        call.wins_with_avx2(is_large || is_few)?;
        Ok(shape)
    }
}

/// The sizes of a batch of signals, images or volumes, as those of volumes.
fn as_volumes(sizes: &[usize]) -> Vec<usize> {
    [&sizes[..2], &[1; 3][sizes.len() - 2..], &sizes[2..]].concat()
}

fn volumes<'a>(x: &View<'a>) -> Planned<View<'a>> {
    // The new axes are put in front, and then moved behind the channels.
    let (added, wide) = (5 - x.sizes().len(), x.with_rank(5));
    let axes: Vec<usize> =
        [added, added + 1].into_iter().chain(0..added).chain(added + 2..5).collect();
    Ok(wide.along(wide.sizes(), &axes)?)
}

fn plan<'a>(call: &'a Call) -> Plan<'a> {
    let (x, weight, bias, a, b, c, d, e, f): (Tensor, Tensor, Option<Tensor>, _, _, _, _, _, _) =
        call.arguments()?;
    let Shape { size, padding, taps, out: sizes } =
        Shape::new(call, &x, &weight, (a, b, c, d, e, f))?;
    if let Some(bias) = &bias {
        bias.expect_dtype("bias", x.dtype())?;
        bias.expect_shape("bias", &sizes[1..2])?;
    }
    let (x, biases) = (volumes(&x)?, bias.map_or(vec![0.0; sizes[1]], |bias| read_floats(&bias)));
    call.then(&[x.dtype()], move |writer| {
        let (mut out, filters) = (
            writer.result(0, x.dtype(), &sizes)?,
            Filters { size, padding, taps: &taps, biases: &biases },
        );
        filter(&writer.context, &x, &filters, &mut out.reshape(&as_volumes(&sizes)))
    })
}

fn plan_backward<'a>(call: &'a Call) -> Plan<'a> {
    let (grad, x, weight, _, a, b, c, d, e, f, wanted): (
        Tensor,
        Tensor,
        Tensor,
        Dims,
        _,
        _,
        _,
        _,
        _,
        _,
        Vec<bool>,
    ) = call.arguments()?;
    // Asked for the bias's gradient without the weight's, some of torch's libraries return both.
    let (&[of_input, of_taps @ true, of_biases] | &[of_input @ true, of_taps, of_biases @ false]) =
        &wanted[..]
    else {
        return Err(Declined::Arguments);
    };
    let Shape { size, padding, mut taps, out } = Shape::new(call, &x, &weight, (a, b, c, d, e, f))?;
    // We apply every tap at every pixel of the input, and torch at every one of the output.
    let area = |sizes: &[usize]| sizes[2..].iter().product::<usize>();
    call.wins_if(area(x.sizes()) <= 2 * area(&out))?;
    grad.expect_dtype("grad", x.dtype())?;
    grad.expect_shape("grad", &out)?;
    let (images, grad, dtype) = (volumes(&x)?, volumes(&grad)?, x.dtype());
    call.then(&[dtype; 3], move |writer| {
        let context = &writer.context;
        if of_taps {
            let found = filter_gradients(context, [&images, &grad], size, padding)?;
            // Which taps an infinity reaches depends on how the padding is treated, and whether a
            // sum overflows on its order.
            if !found.taps.iter().chain(&found.biases).all(|sum| sum.is_finite()) {
                return writer.use_torchs_kernel();
            }
            let mut to = writer.result(1, dtype, weight.sizes())?;
            write_floats(context, found.taps.into_iter(), &mut to.reshape(&[weight.len()]));
            if of_biases {
                let mut to = writer.result(2, dtype, &out[1..2])?;
                write_floats(context, found.biases.into_iter(), &mut to);
            }
        }
        if of_input {
            // It is the output's gradient, filtered by the same taps in reverse.
            taps.chunks_mut(size.iter().product()).for_each(<[f64]>::reverse);
            let padding = [0, 1, 2].map(|axis| size[axis] - 1 - padding[axis]);
            let filters = Filters { size, padding, taps: &taps, biases: &vec![0.0; x.sizes()[1]] };
            let mut to = writer.result(0, dtype, x.sizes())?;
            filter(context, &grad, &filters, &mut to.reshape(images.sizes()))?;
        }
        Ok(())
    })
}
