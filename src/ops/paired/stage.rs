//! Bringing rows into the form that the kernels read.

use std::ops::Range;

use super::kernel::Rows;
use super::plan::Strip;
use crate::View;
use crate::copy::{Grid, copy_grid};
use crate::dtype::with_width;
use crate::scratch::Scratch;
use crate::simd::{Reader, SHORT_ROW, VECTOR_BYTES};

/// A buffer for one input's rows.
#[derive(Default)]
pub(super) struct Stage {
    scratch: Scratch,
    /// The address, rows and columns of what it holds, which the next batch often needs again.
    holds: (usize, usize, usize),
}

impl Stage {
    /// Some `columns` of the rows of `input` that start at a strip of offsets.
    /// They are copied if they are strided, or short and not packed end to end.
    ///
    /// # Safety
    /// Those are elements of `input`, and every call on one stage has the same `input` and step.
    pub unsafe fn rows(
        &mut self,
        input: &View,
        Strip { first: offset, step: pitch, count }: Strip,
        columns: &Range<usize>,
    ) -> Rows {
        let (step, size, width) = (step(input), input.dtype().size(), columns.len());
        let first = input.data.wrapping_add((offset + columns.start * step) * size);
        let repeated = pitch == 0 && width > SHORT_ROW;
        let readable = match width {
            0 => true,
            1..=SHORT_ROW => pitch == width || count == 1,
            // A last vector that would overrun the tensor is slow to read, so not for every pair.
            _ => {
                let end = first.addr() + (width * size).next_multiple_of(VECTOR_BYTES);
                !repeated || end <= input.addresses().end
            }
        };
        if step == 1 && readable {
            return Rows { reader: Reader::new(input, 1), first, pitch: pitch * size };
        }

        let rows = if repeated { 1 } else { count };
        let buffer = self.scratch.reserve(rows * width * size + VECTOR_BYTES);
        if self.holds != (first.addr(), rows, width) {
            self.holds = (first.addr(), rows, width);
            // SAFETY: the caller vouches for the rows, and the buffer has room for them.
            with_width!(size, T => unsafe {
                let from = Grid { start: first.cast::<T>(), pitch, step };
                copy_grid(from, Grid { start: buffer.cast(), pitch: width, step: 1 }, rows, width);
            });
        }
        Rows {
            reader: Reader::PADDED,
            first: buffer,
            pitch: if repeated { 0 } else { width * size },
        }
    }
}

/// Elements from one column of `input` to the next.
pub(super) fn step(input: &View) -> usize {
    let last = input.sizes().len() - 1;
    if input.sizes()[last] > 1 { input.strides()[last] } else { 1 }
}
