//! A network's convolutions, of signals or images. A signal is taken for an image of height 1.

use super::speed::{Pass, Shape};
use super::{Backward, Settings as Arguments};
use crate::support::abi::SymsumFormat;
use crate::support::{Call, Declined, Dims, Plan, Planned, Tensor, Writer, require};
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::error::Result;
use symsum_base::tensor::layout;
use symsum_base::tensor::view::{View, ViewMut};
use symsum_convolution::{Settings, Winograd, convolve, convolve_transposed, weight_gradient};
use symsum_reductions::sum;

/// The most that a stride, a dilation or a padding may be.
const FARTHEST: usize = 1 << 12;

/// A convolution that the kernels can take.
struct Layer {
    settings: Settings,
    is_transposed: bool,
    /// The output's sizes, as those of images.
    out: [usize; 4],
    /// Whether the tensors are batches of signals.
    is_flat: bool,
    /// The layout of every result.
    format: SymsumFormat,
}

impl Layer {
    fn new(call: &Call, x: &Tensor, weight: &Tensor, arguments: &Arguments) -> Planned<Self> {
        let dtype = x.dtype();
        require(
            (dtype == DType::F32 || dtype.is_half()) && weight.dtype() == dtype,
            Declined::DType,
        )?;
        require(x.sizes().len() < 5 && !weight.is_empty(), Declined::Arguments)?;
        let is_flat = x.sizes().len() == 3;
        let pair = |list: &Dims, of_flat: isize| {
            let pair = match list[..] {
                [across] if is_flat => [of_flat, across],
                [both] => [both; 2],
                [down, across] if !is_flat => [down, across],
                _ => return Err(Declined::Refused),
            };
            let is_near = pair.iter().all(|number| (of_flat..=FARTHEST as isize).contains(number));
            require(is_near, Declined::Arguments).map(|()| pair.map(|number| number as usize))
        };
        let settings = Settings {
            stride: pair(&arguments.stride, 1)?,
            padding: pair(&arguments.padding, 0)?,
            dilation: pair(&arguments.dilation, 1)?,
            groups: usize::try_from(arguments.groups)
                .ok()
                .filter(|&groups| groups > 0)
                .ok_or(Declined::Refused)?,
            winograd: if call.allows_winograd() { Winograd::WhereItPays } else { Winograd::Never },
        };
        let extra = pair(&arguments.output_padding, 0)?;
        let is_transposed = arguments.transposed;
        let [batch, channels, height, width] = image_sizes(x);
        let [first, second, taps @ ..] = image_sizes(weight);
        let other = second.saturating_mul(settings.groups);
        let (inputs, outputs) = if is_transposed { (first, other) } else { (other, first) };
        require(inputs == channels && first % settings.groups == 0, Declined::Refused)?;
        require(settings.can_take(image_sizes(weight)), Declined::Arguments)?;

        let mut out = [batch, outputs, 0, 0];
        for (axis, len) in [height, width].into_iter().enumerate() {
            let (stride, zeros) = (settings.stride[axis], 2 * settings.padding[axis]);
            let reach = (taps[axis] - 1) * settings.dilation[axis] + 1;
            require(extra[axis] < if is_transposed { stride } else { 1 }, Declined::Arguments)?;
            let len = match is_transposed {
                true => (len - 1)
                    .checked_mul(stride)
                    .and_then(|len| (len + reach + extra[axis]).checked_sub(zeros)),
                false => (len + zeros).checked_sub(reach).map(|rest| rest / stride + 1),
            };
            out[2 + axis] = len.filter(|&len| len > 0).ok_or(Declined::Refused)?;
        }
        Ok(Self { settings, is_transposed, out, is_flat, format: format_of(call, x, weight, out)? })
    }

    /// Makes the numbered result, with the sizes that torch has for these `images`.
    fn result<'a>(
        &self,
        writer: &Writer<'a>,
        number: usize,
        dtype: DType,
        images: [usize; 4],
    ) -> Result<ViewMut<'a>> {
        let sizes = self.sizes_of(images);
        writer.strided_result(number, dtype, &sizes, &self.format.strides(&sizes))
    }

    /// The sizes that torch has for some `images`.
    fn sizes_of(&self, images: [usize; 4]) -> layout::Dims {
        (0..4).filter(|&axis| axis != 2 || !self.is_flat).map(|axis| images[axis]).collect()
    }

    /// Declines the call unless it wins on all its `passes`: the convolution, or some of its gradients.
    fn check_it_wins(
        &self,
        call: &Call,
        x: &Tensor,
        weight: &Tensor,
        passes: &[Pass],
    ) -> Planned<()> {
        let (input, output) = (image_sizes(x), self.out);
        let (large, small) = if self.is_transposed { (output, input) } else { (input, output) };
        let shape = Shape {
            settings: self.settings,
            dtype: x.dtype(),
            large,
            small,
            weights: image_sizes(weight),
            is_channels_last: self.format == SymsumFormat::ChannelsLast,
            has_row_major_weights: weight.is_contiguous(),
        };
        call.wins_with_avx2(passes.iter().all(|&pass| shape.wins(call, pass)))
    }

    /// The pass that gives the output, and the one that gives the input's gradient.
    fn passes(&self) -> [Pass; 2] {
        if self.is_transposed {
            [Pass::Transposed, Pass::Plain]
        } else {
            [Pass::Plain, Pass::Transposed]
        }
    }
}

/// The layout that torch gives the results, unless that depends on which of its libraries it picks.
fn format_of(call: &Call, x: &Tensor, weight: &Tensor, out: [usize; 4]) -> Planned<SymsumFormat> {
    if x.sizes().len() == 3 {
        // Torch copies signals that are not contiguous, and then makes images of both tensors. Those may
        // look as if their channels were last.
        let is_row_major = |x: &Tensor| x.strides() == &layout::row_major(x.sizes())[..];
        let is_clear = (is_row_major(x) || !x.is_contiguous()) && is_row_major(weight);
        return require(is_clear, Declined::UnusualTensor).map(|()| SymsumFormat::Contiguous);
    }
    if [x, weight].iter().all(|tensor| tensor.suggested == SymsumFormat::Contiguous) {
        return Ok(SymsumFormat::Contiguous);
    }
    // With one channel or one pixel, either layout has the same order, and only oneDNN's strides are known.
    let has_one_layout =
        |[_, channels, height, width]: [usize; 4]| channels > 1 && height * width > 1;
    let is_clear = call.has_onednn()
        && [image_sizes(x), image_sizes(weight), out].into_iter().all(has_one_layout);
    require(is_clear, Declined::UnusualTensor).map(|()| SymsumFormat::ChannelsLast)
}

fn image_sizes(x: &View) -> [usize; 4] {
    let sizes = x.sizes();
    [sizes[0], sizes[1], if sizes.len() == 4 { sizes[2] } else { 1 }, sizes[sizes.len() - 1]]
}

/// Where the axes of images are, once a batch of signals has been given a first axis of length 1.
const SIGNALS_AS_IMAGES: [usize; 4] = [1, 2, 0, 3];

fn images<'a>(x: &View<'a>) -> View<'a> {
    if x.sizes().len() == 4 {
        return x.clone();
    }
    let wide = x.with_rank(4);
    wide.along(wide.sizes(), &SIGNALS_AS_IMAGES).expect("it has the same elements")
}

/// Has a `kernel` write to `out` as images.
fn write_images(
    mut out: ViewMut,
    kernel: impl FnOnce(&mut ViewMut) -> Result<bool>,
) -> Result<bool> {
    match out.as_view().sizes().len() {
        4 => kernel(&mut out),
        _ => kernel(&mut out.with_rank(4).permuted(&SIGNALS_AS_IMAGES)),
    }
}

pub(super) fn plan<'a>(
    call: &'a Call,
    [x, weight]: [Tensor<'a>; 2],
    bias: Option<Tensor<'a>>,
    arguments: Arguments,
) -> Plan<'a> {
    let mut layer = Layer::new(call, &x, &weight, &arguments)?;
    layer.check_it_wins(call, &x, &weight, &layer.passes()[..1])?;
    if call.allows_winograd() {
        layer.settings.winograd = Winograd::WithoutOutliers;
    }
    let dtype = x.dtype();
    if let Some(bias) = &bias {
        bias.expect_dtype("bias", dtype)?;
        bias.expect_shape("bias", &layer.out[1..2])?;
    }
    call.then(&[dtype], move |writer| {
        let kernel = if layer.is_transposed { convolve_transposed } else { convolve };
        let is_right = write_images(layer.result(writer, 0, dtype, layer.out)?, |out| {
            kernel(
                &writer.context,
                [&images(&x), &images(&weight)],
                bias.as_deref(),
                layer.settings,
                out,
            )
        })?;
        if is_right { Ok(()) } else { writer.use_torchs_kernel() }
    })
}

pub(super) fn plan_backward<'a>(call: &'a Call, backward: Backward<'a>) -> Plan<'a> {
    let Backward { grad, x, weight, settings, wanted: [of_input, of_weight, of_bias] } = backward;
    let layer = Layer::new(call, &x, &weight, &settings)?;
    let passes = [layer.passes()[1], Pass::Weights];
    layer.check_it_wins(
        call,
        &x,
        &weight,
        &passes[usize::from(!of_input)..1 + usize::from(of_weight)],
    )?;
    let dtype = x.dtype();
    grad.expect_dtype("grad", dtype)?;
    grad.expect_shape("grad", &layer.sizes_of(layer.out))?;
    call.then(&[dtype; 3], move |writer| {
        let (context, settings) = (&writer.context, layer.settings);
        let [grad, x, weight] = [&grad, &x, &weight].map(|tensor| images(tensor));
        let mut is_right = true;
        if of_input {
            let kernel = if layer.is_transposed { convolve } else { convolve_transposed };
            is_right &= write_images(layer.result(writer, 0, dtype, image_sizes(&x))?, |out| {
                kernel(context, [&grad, &weight], None, settings, out)
            })?;
        }
        if of_weight && is_right {
            let operands = if layer.is_transposed { [&grad, &x] } else { [&x, &grad] };
            is_right &=
                write_images(layer.result(writer, 1, dtype, image_sizes(&weight))?, |out| {
                    weight_gradient(context, operands, settings, out)
                })?;
        }
        if of_bias && is_right {
            sum(context, &grad, &[0, 2, 3], &mut writer.result(2, dtype, &layer.out[1..2])?)?;
        }
        if is_right { Ok(()) } else { writer.use_torchs_kernel() }
    })
}
