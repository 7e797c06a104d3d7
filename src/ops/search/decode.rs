//! From a block's bits to indices, with no branch an element and no division an index.

use fearless_simd::u16x8;

use super::scan::BLOCK;
use crate::simd::{Simd, SimdBase, store};
use crate::layout::Axis;

/// Room for a block's offsets, and for the spare ones that decoding writes past the last.
pub(super) type Offsets = [u16; BLOCK + 8];

/// For each byte, the positions of its set bits.
static POSITIONS: [[u16; 8]; 256] = {
    let mut table = [[0; 8]; 256];
    let mut byte = 0;
    while byte < 256 {
        let (mut bits, mut found): (usize, usize) = (byte, 0);
        while bits != 0 {
            table[byte][found] = bits.trailing_zeros() as u16;
            (bits, found) = (bits & (bits - 1), found + 1);
        }
        byte += 1;
    }
    table
};

/// Set bits taken from a sparse word before asking whether it has more.
const UNROLLED: usize = 4;

/// Writes the positions of the `count` set bits in a block's `words`.
#[inline(always)]
pub(super) fn positions<S: Simd>(simd: S, words: &[u64], count: usize, offsets: &mut Offsets) {
    assert!(words.len() * 64 <= BLOCK);
    let mut to = offsets.as_mut_ptr();
    // SAFETY: `to` advances by one for each set bit, at most `BLOCK`, and at most 8 are written past it.
    unsafe {
        if count * 2 > words.len() * UNROLLED {
            let mut base = u16x8::splat(simd, 0);
            for word in words {
                for byte in word.to_le_bytes() {
                    store(base + u16x8::load_array(simd, POSITIONS[usize::from(byte)]), to);
                    base += 8;
                    to = to.add(byte.count_ones() as usize);
                }
            }
            return;
        }
        for (i, &word) in words.iter().enumerate() {
            let (mut bits, mut next) = (word, to);
            to = to.add(word.count_ones() as usize);
            loop {
                for k in 0..UNROLLED {
                    next.add(k).write((i * 64) as u16 + bits.trailing_zeros() as u16);
                    bits &= bits.wrapping_sub(1);
                }
                if bits == 0 {
                    break;
                }
                next = next.add(UNROLLED);
            }
        }
    }
}

/// Writes `start` plus each offset to every `step`th element from `to`.
///
/// # Safety
/// Those elements are writable.
#[inline(always)]
pub(super) unsafe fn write(offsets: &[u16], start: usize, to: *mut i64, step: usize) {
    // SAFETY: passed on from the caller.
    unsafe { write_with(offsets, to, step, |offset| start as i64 + i64::from(offset)) }
}

#[inline(always)]
unsafe fn write_with(offsets: &[u16], to: *mut i64, step: usize, index: impl Fn(u16) -> i64) {
    // SAFETY: passed on from the caller.
    unsafe {
        if step == 1 {
            offsets.iter().enumerate().for_each(|(i, &offset)| to.add(i).write_unaligned(index(offset)));
        } else {
            offsets.iter().enumerate().for_each(|(i, &offset)| to.add(i * step).write_unaligned(index(offset)));
        }
    }
}

/// Writes the coordinates of `start` plus each offset, along axes whose strides say where in the
/// output each one's column lies. Axes are peeled off from the innermost, leaving quotients in
/// `offsets`.
///
/// # Safety
/// For each axis, every `step`th element from `to` plus its stride is writable.
#[inline(always)]
pub(super) unsafe fn write_coordinates(
    offsets: &mut [u16],
    mut start: usize,
    axes: &[Axis<1>],
    to: *mut i64,
    step: usize,
) {
    let Some((outermost, inner)) = axes.split_first() else { return };
    let mut rests = [0u16; CHUNK];
    for &Axis { size, strides: [column] } in inner.iter().rev() {
        let first = start % size;
        start /= size;
        // SAFETY: passed on from the caller.
        unsafe {
            let to = to.add(column);
            if size > BLOCK {
                // A block crosses the end of so long an axis at most once.
                let wraps = (size - first).min(BLOCK) as u16;
                write_with(offsets, to, step, |offset| {
                    first as i64 + i64::from(offset) - if offset >= wraps { size as i64 } else { 0 }
                });
                offsets.iter_mut().for_each(|offset| *offset = u16::from(*offset >= wraps));
            } else {
                // For numerators under 2^15, this product and shift are an exact division.
                let shift = 15 + size.next_power_of_two().ilog2();
                let reciprocal = (1u32 << shift).div_ceil(size as u32);
                for (offset, rest) in offsets.iter_mut().zip(&mut rests) {
                    let position = offset.wrapping_add(first as u16);
                    *offset = (u32::from(position).wrapping_mul(reciprocal) >> shift) as u16;
                    *rest = position.wrapping_sub(offset.wrapping_mul(size as u16));
                }
                write(&rests[..offsets.len()], 0, to, step);
            }
        }
    }
    // SAFETY: passed on from the caller.
    unsafe { write(offsets, start, to.add(outermost.strides[0]), step) };
}

/// The most offsets that [`write_coordinates`] takes: few, so that its columns fill side by side.
pub(super) const CHUNK: usize = 512;
