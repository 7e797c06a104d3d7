//! `max_pool2d`.

use super::support::abi::SymsumFormat;
use super::support::{
    Call, Declined, Dims, Override, Plan, Planned, Tensor, WindowArguments, count_windows, require,
    sides,
};
use symsum_base::tensor::dtype::DType;
use symsum_layers::pool::{LONGEST, Window, check_window, max_pool};

pub(super) const OVERRIDES: &[Override] =
    &[Override::exact(c"max_pool2d", &["max_pool2d_with_indices"], plan)];

/// On fewer elements, our fixed cost for a call outweighs the gain. Set on a Zen 4.
const FEWEST_ELEMENTS: usize = 8192;
/// With the channels last, torch's vectors run along the channels, and this many fill them. Set on
/// a Zen 4.
const TORCH_WINS_FROM_CHANNELS: usize = 8;
/// Our vectors run along a row of the output. The stride across the image may be at most this. Set
/// on a Zen 4.
const LONGEST_STRIDE: usize = 4;
/// The fewest elements in a row of the output that make our vectors pay, if the windows overlap
/// across the image, and if they do not. Set on a Zen 4.
const SHORTEST_ROW_WITH_OVERLAP: usize = 7;
const SHORTEST_ROW_WITHOUT_OVERLAP: usize = 12;
/// We pay a fixed cost for each plane of the output, so one must have this many elements. Set on an
/// Ice Lake.
const SMALLEST_PLANE: usize = 32;

fn plan<'a>(call: &'a Call) -> Plan<'a> {
    let (x,): (Tensor,) = call.arguments()?;
    let window = WindowArguments::read(call, 1)?;
    let (dilation, ceil_mode): (Dims, bool) = call.arguments_from(1 + WindowArguments::COUNT)?;
    call.at_least(x.len(), FEWEST_ELEMENTS)?;
    require(x.dtype().is_float(), Declined::DType)?;
    let window = window.check()?;
    let rank = x.sizes().len();
    let mut sizes = x.sizes().to_vec();
    require(sides(&dilation)? == [1, 1] && (rank == 3 || rank == 4), Declined::Arguments)?;
    let mut lengths = window.size.into_iter().chain(window.stride);
    require(lengths.all(|length| length <= LONGEST), Declined::Arguments)?;
    for (axis, len) in sizes[rank - 2..].iter_mut().enumerate() {
        *len = count_windows(window, axis, *len, ceil_mode)?;
    }
    let images = x.with_rank(4);
    let channels_last = x.suggested == SymsumFormat::ChannelsLast;
    let depth = if channels_last { sizes[1] } else { 1 };
    check_window(images.sizes(), depth, window)?;
    check_it_wins(call, window, depth, sizes[rank - 2], sizes[rank - 1])?;
    call.then(&[x.dtype(), DType::I64], move |writer| {
        let strides = x.suggested.strides(&sizes);
        let mut out = writer.strided_result(0, x.dtype(), &sizes, &strides)?;
        let mut indices = writer.strided_result(1, DType::I64, &sizes, &strides)?;
        let out = &mut out.with_rank(4);
        let indices = &mut indices.with_rank(4);
        max_pool(&writer.context, &images, window, out, indices)
    })
}

/// `rows` and `columns` are those of a pooled image, and `depth` is the number of elements in each
/// of its pixels: the channels if they are last, and otherwise 1.
fn check_it_wins(
    call: &Call,
    window: Window,
    depth: usize,
    rows: usize,
    columns: usize,
) -> Planned<()> {
    let overlaps = window.stride[1] < window.size[1];
    let shortest_row =
        if overlaps { SHORTEST_ROW_WITH_OVERLAP } else { SHORTEST_ROW_WITHOUT_OVERLAP };
    call.wins_if(
        depth < TORCH_WINS_FROM_CHANNELS
            && window.stride[1] <= LONGEST_STRIDE
            && depth * columns >= shortest_row,
    )?;
    // We gain on each comparison, and a window of one pixel makes none.
    call.wins_if(depth * rows * columns >= SMALLEST_PLANE && window.size != [1, 1])
}
