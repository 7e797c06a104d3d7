//! A pool's window, from torch's arguments.

use super::{Call, Declined, Dims, Planned, require};
use symsum_layers::pool::Window;

/// A window as torch's pools are given it, before it has been checked.
pub(crate) struct WindowArguments {
    size: Dims,
    /// If this is empty, the windows lie side by side.
    stride: Dims,
    padding: Dims,
}

impl WindowArguments {
    /// How many of a call's arguments these are.
    pub const COUNT: usize = 3;

    /// Reads them from the argument with the number `first` on.
    pub fn read(call: &Call, first: usize) -> Planned<Self> {
        let (size, stride, padding) = call.arguments_from(first)?;
        Ok(Self { size, stride, padding })
    }

    /// The window, unless a list has the wrong length or a number is out of range.
    pub fn check(&self) -> Planned<Window> {
        let Self { size, stride, padding } = self;
        let stride = if stride.is_empty() { size } else { stride };
        Ok(Window { size: sides(size)?, stride: sides(stride)?, padding: sides(padding)? })
    }
}

/// A length down an image and one across it. Torch lets one number stand for both.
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
    let size = window.size[axis];
    let stride = window.stride[axis];
    let padding = window.padding[axis];
    require(size > 0 && stride > 0 && padding <= size / 2, Declined::Refused)?;
    let padded = len + 2 * padding + if ceil_mode { stride - 1 } else { 0 };
    let steps = padded.checked_sub(size).ok_or(Declined::Refused)? / stride;
    // The last window must start inside the image, or in the padding before it.
    Ok(steps + usize::from(steps * stride < len + padding))
}
