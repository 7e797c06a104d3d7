//! Convolutions of few channels, such as blurs and edge detectors, in one to three dimensions.

use super::{Backward, Settings};
use crate::support::abi::SymsumFormat;
use crate::support::{
    Call, Declined, Dims, Plan, Planned, Tensor, read_floats, require, write_floats,
};
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::view::View;
use symsum_layers::filter::{Filters, MOST_TAPS, filter, filter_gradients};

/// With more channels than these in the input or in the output, a network's kernels are as fast.
/// Set on a Zen 3.
const MOST_INPUT_CHANNELS: usize = 4;
const MOST_OUTPUT_CHANNELS: usize = 8;
/// We pay a fixed cost for each plane of the output. From this many pixels in a plane, we win on
/// any number of planes. Set on an AMD EPYC.
const LARGE_PLANE: usize = 256;
/// The same for float64 with one input channel, which torch takes as a matrix product. Set on an
/// AMD EPYC.
const LARGE_PLANE_OF_FLOAT64: usize = 512;
/// We pay for each row too, so those of a large plane must be this long, and no shorter than the
/// filter's. Set on an AMD EPYC.
const SHORTEST_ROW: usize = 8;
/// Torch pays much to set each call up, so we also win on up to this many smaller planes, if each
/// has this many pixels, and no fewer than the filter has taps. Set on a Zen 2.
const MOST_SMALL_PLANES: usize = 8;
const SMALLEST_PLANE: usize = 16;
/// In the backward pass we apply every tap at every pixel of the input, and torch at every pixel of
/// the output. So the input may be only this many times as large. Set on an Ice Lake.
const MOST_SHRINKAGE: usize = 2;

/// Whether a call is one for these kernels, if for any.
pub(super) fn is_filter(x: &Tensor, weight: &Tensor, settings: &Settings) -> bool {
    let (inputs, outputs) = (x.sizes()[1], weight.sizes()[0]);
    weight.sizes()[1] == 1
        && settings.groups == inputs as i64
        && outputs % inputs == 0
        && inputs <= MOST_INPUT_CHANNELS
        && outputs <= MOST_OUTPUT_CHANNELS
        && settings.stride.iter().chain(&settings.dilation).all(|&number| number == 1)
        && !settings.transposed
        && !x.dtype().is_half()
}

/// A convolution that suits the kernel, with signals and images treated as flat volumes.
struct Shape {
    /// The depth, height and width of a filter.
    size: [usize; 3],
    padding: [usize; 3],
    taps: Vec<f64>,
    /// The output's sizes, in the call's tensor rank.
    out: Vec<usize>,
}

impl Shape {
    fn new(call: &Call, x: &Tensor, weight: &Tensor, settings: Settings) -> Planned<Self> {
        let Settings { stride, padding, dilation, output_padding, .. } = settings;
        let rank = x.sizes().len();
        let outputs = weight.sizes()[0];
        let fits = |list: &Dims| list.len() == 1 || list.len() == rank - 2;
        require(
            output_padding.iter().all(|&number| number == 0)
                && [&stride, &padding, &dilation, &output_padding].into_iter().all(fits),
            Declined::Arguments,
        )?;
        require((1..=MOST_TAPS).contains(&(weight.len() / outputs.max(1))), Declined::Arguments)?;
        require(
            matches!(x.dtype(), DType::F32 | DType::F64) && weight.dtype() == x.dtype(),
            Declined::DType,
        )?;
        // With the channels last, the result's strides depend on which library torch picks.
        require(
            [x, weight].iter().all(|tensor| tensor.suggested == SymsumFormat::Contiguous),
            Declined::UnusualTensor,
        )?;
        // Torch turns a batch of signals into images of height 1, and those too may then look as if
        // their channels were last.
        let stays_row_major = |tensor: &&Tensor| {
            rank > 3 || tensor.strides()[1] >= tensor.strides()[2] * tensor.sizes()[2]
        };
        require([x, weight].iter().all(stays_row_major), Declined::UnusualTensor)?;

        let mut shape = Self {
            size: [1; 3],
            padding: [0; 3],
            taps: read_floats(weight),
            out: x.sizes().to_vec(),
        };
        shape.out[1] = outputs;
        for axis in 2..rank {
            let size = weight.sizes()[axis];
            let padding = padding[(axis - 2) % padding.len()] as usize;
            require(padding < size && size <= x.sizes()[axis] + 2 * padding, Declined::Arguments)?;
            (shape.size[axis + 3 - rank], shape.padding[axis + 3 - rank]) = (size, padding);
            shape.out[axis] += 2 * padding + 1;
            shape.out[axis] -= size;
        }
        // Torch may skip the padding, where we would multiply it by the weight.
        require(shape.taps.iter().all(|tap| tap.is_finite()), Declined::SpecialValue)?;
        shape.check_it_wins(call, x, weight)?;
        Ok(shape)
    }

    fn check_it_wins(&self, call: &Call, x: &Tensor, weight: &Tensor) -> Planned<()> {
        let outputs = self.out[1];
        let area: usize = self.out[2..].iter().rev().take(2).product();
        let planes = self.out.iter().product::<usize>() / (outputs * area);
        let torch_uses_a_product = x.dtype() == DType::F64 && x.sizes()[1] == 1;
        let large = if torch_uses_a_product { LARGE_PLANE_OF_FLOAT64 } else { LARGE_PLANE };
        let row = self.out[self.out.len() - 1];
        let is_large = area >= large && row >= self.size[2].max(SHORTEST_ROW);
        let smallest = (weight.len() / outputs).max(SMALLEST_PLANE);
        let is_few = planes <= MOST_SMALL_PLANES && (smallest..large).contains(&area);
        call.wins_with_avx2(is_large || is_few)
    }
}

/// The sizes of a batch of signals, images or volumes, as those of volumes.
fn as_volumes(sizes: &[usize]) -> Vec<usize> {
    [&sizes[..2], &[1; 3][sizes.len() - 2..], &sizes[2..]].concat()
}

fn volumes<'a>(x: &View<'a>) -> Planned<View<'a>> {
    // The new axes are put in front, and then moved behind the channels.
    let added = 5 - x.sizes().len();
    let wide = x.with_rank(5);
    let axes: Vec<usize> =
        [added, added + 1].into_iter().chain(0..added).chain(added + 2..5).collect();
    Ok(wide.along(wide.sizes(), &axes)?)
}

pub(super) fn plan<'a>(
    call: &'a Call,
    [x, weight]: [Tensor<'a>; 2],
    bias: Option<Tensor<'a>>,
    settings: Settings,
) -> Plan<'a> {
    let Shape { size, padding, taps, out: sizes } = Shape::new(call, &x, &weight, settings)?;
    if let Some(bias) = &bias {
        bias.expect_dtype("bias", x.dtype())?;
        bias.expect_shape("bias", &sizes[1..2])?;
    }
    let x = volumes(&x)?;
    let biases = bias.map_or(vec![0.0; sizes[1]], |bias| read_floats(&bias));
    call.then(&[x.dtype()], move |writer| {
        let mut out = writer.result(0, x.dtype(), &sizes)?;
        let filters = Filters { size, padding, taps: &taps, biases: &biases };
        filter(&writer.context, &x, &filters, &mut out.reshape(&as_volumes(&sizes)))
    })
}

pub(super) fn plan_backward<'a>(call: &'a Call, backward: Backward<'a>) -> Plan<'a> {
    let Backward { grad, x, weight, settings, wanted: [of_input, of_taps, of_biases] } = backward;
    let Shape { size, padding, mut taps, out } = Shape::new(call, &x, &weight, settings)?;
    let area = |sizes: &[usize]| sizes[2..].iter().product::<usize>();
    call.wins_if(area(x.sizes()) <= MOST_SHRINKAGE * area(&out))?;
    grad.expect_dtype("grad", x.dtype())?;
    grad.expect_shape("grad", &out)?;
    let images = volumes(&x)?;
    let grad = volumes(&grad)?;
    let dtype = x.dtype();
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
