//! `avg_pool2d` and its backward pass, which `avg_pool1d` reaches too.

use super::support::abi::SymsumFormat;
use super::support::{
    Call, Declined, Override, Plan, Planned, Tensor, WindowArguments, count_windows, require,
};
use symsum_base::tensor::dtype::DType;
use symsum_layers::pool::{Averaging, Window, average_pool, average_pool_backward};

pub(super) const OVERRIDES: &[Override] = &[
    Override::exact(c"avg_pool2d", &["avg_pool2d"], |call| plan(call, None)),
    Override::exact(c"avg_pool2d", &["avg_pool2d_backward"], |call| {
        let (grad,) = call.arguments()?;
        plan(call, Some(grad))
    }),
];

/// On fewer elements, our fixed cost for a call outweighs the gain. Set on a Zen 3.
const FEWEST_ELEMENTS: usize = 40_000;
/// We pay a fixed cost for each image and for each row, so a pooled image must have this many
/// pixels, and this many columns. Set on an Ice Lake.
const FEWEST_PIXELS: usize = 32;
const FEWEST_COLUMNS: usize = 6;
/// Our cost grows with the stride. We win up to the first of these strides if a pooled image has
/// [`WIDE_FROM_COLUMNS`] columns, and otherwise up to the second. Set on an Ice Lake.
const LONGEST_STRIDE_IF_WIDE: usize = 4;
const LONGEST_STRIDE_IF_NARROW: usize = 2;
const WIDE_FROM_COLUMNS: usize = 32;

/// The widest image and the longest side of a window, which bound the working memory.
const WIDEST: usize = 1 << 16;
const LONGEST_WINDOW: usize = 256;

/// The arguments that follow the input.
struct Settings {
    window: WindowArguments,
    /// Whether a last window that overhangs the image is kept.
    ceil_mode: bool,
    /// Torch's `count_include_pad`: whether padding counts towards the divisor.
    counts_padding: bool,
    /// Torch's `divisor_override`.
    divisor: Option<i64>,
}

impl Settings {
    /// Reads them from the argument with the number `first` on.
    fn read(call: &Call, first: usize) -> Planned<Self> {
        let window = WindowArguments::read(call, first)?;
        let (ceil_mode, counts_padding, divisor) =
            call.arguments_from(first + WindowArguments::COUNT)?;
        Ok(Self { window, ceil_mode, counts_padding, divisor })
    }
}

/// The backward pass has the same arguments, after its `grad`.
fn plan<'a>(call: &'a Call, grad: Option<Tensor<'a>>) -> Plan<'a> {
    let first = usize::from(grad.is_some());
    let (x,): (Tensor,) = call.arguments_from(first)?;
    let settings = Settings::read(call, first + 1)?;
    let Settings { ceil_mode, counts_padding, divisor, .. } = settings;
    call.at_least(x.len(), FEWEST_ELEMENTS)?;
    require(x.dtype() == DType::F32, Declined::DType)?;
    // With the channels last, torch has vectors.
    require(x.suggested == SymsumFormat::Contiguous, Declined::TorchIsFast)?;
    let window = settings.window.check()?;
    let rank = x.sizes().len();
    require(divisor.is_none() && (rank == 3 || rank == 4), Declined::Arguments)?;
    let (outer, &[height, width]) = x.sizes().split_at(rank - 2) else { unreachable!() };
    let mut sides = window.size.into_iter().chain(window.stride);
    require(width <= WIDEST && sides.all(|side| side <= LONGEST_WINDOW), Declined::Arguments)?;
    let rows = count_windows(window, 0, height, ceil_mode)?;
    let columns = count_windows(window, 1, width, ceil_mode)?;
    require(rows > 0 && columns > 0, Declined::Refused)?;
    let count = outer.iter().product();
    let pooled = [outer, &[rows, columns]].concat();
    if let Some(grad) = &grad {
        grad.expect_dtype("grad", DType::F32)?;
        grad.expect_shape("grad", &pooled)?;
    }
    check_it_wins(call, window, rows, columns)?;
    call.then(&[DType::F32], move |writer| {
        let how = Averaging { window, counts_padding };
        let context = &writer.context;
        let images = [count, height, width];
        let means = [count, rows, columns];
        if let Some(grad) = grad {
            let mut out = writer.result(0, DType::F32, x.sizes())?;
            let grad = writer.contiguous(&grad)?.reshape(&means);
            return average_pool_backward(context, &grad, how, &mut out.reshape(&images));
        }
        let mut out = writer.result(0, DType::F32, &pooled)?;
        average_pool(
            context,
            &writer.contiguous(&x)?.reshape(&images),
            how,
            &mut out.reshape(&means),
        )
    })
}

/// `rows` and `columns` are those of a pooled image.
fn check_it_wins(call: &Call, window: Window, rows: usize, columns: usize) -> Planned<()> {
    // If the windows leave gaps, torch reads only the pixels that they cover.
    let covers = (0..2).all(|axis| window.stride[axis] <= window.size[axis]);
    call.wins_with_avx2(covers && rows * columns >= FEWEST_PIXELS && columns >= FEWEST_COLUMNS)?;
    let longest_stride = if columns >= WIDE_FROM_COLUMNS {
        LONGEST_STRIDE_IF_WIDE
    } else {
        LONGEST_STRIDE_IF_NARROW
    };
    call.wins_if(window.stride.iter().all(|&stride| stride <= longest_stride))
}
