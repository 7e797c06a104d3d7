//! A pool's window, from torch's arguments.

use super::{Declined, Planned, require};
use symsum_layers::pool::Window;

/// With no stride, windows lie side by side.
pub(crate) fn read_window(size: &[isize], stride: &[isize], padding: &[isize]) -> Planned<Window> {
    let stride = if stride.is_empty() { size } else { stride };
    Ok(Window { size: sides(size)?, stride: sides(stride)?, padding: sides(padding)? })
}

/// Down and across, from one number or two.
pub(crate) fn sides(numbers: &[isize]) -> Planned<[usize; 2]> {
    let side = |number: isize| i32::try_from(number).ok().and_then(|side| side.try_into().ok());
    let both = match *numbers {
        [both] => side(both).zip(side(both)),
        [down, across] => side(down).zip(side(across)),
        _ => None,
    };
    both.map(Into::into).ok_or(Declined::Refused)
}

/// How many windows torch fits along an axis of length `len`, if it takes these arguments.
pub(crate) fn count_windows(
    window: Window,
    axis: usize,
    len: usize,
    ceil_mode: bool,
) -> Planned<usize> {
    let (size, stride, padding) = (window.size[axis], window.stride[axis], window.padding[axis]);
    require(size > 0 && stride > 0 && padding <= size / 2, Declined::Refused)?;
    let padded = len + 2 * padding + if ceil_mode { stride - 1 } else { 0 };
    let steps = padded.checked_sub(size).ok_or(Declined::Refused)? / stride;
    // The last window must start inside the image, or in the padding before it.
    Ok(steps + usize::from(steps * stride < len + padding))
}
