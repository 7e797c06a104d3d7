//! From a block's bits to indices, with no branch an element and no division an index.

use fearless_simd::u16x8;

use super::scan::{BLOCK, WORDS};
use crate::layout::Axis;
use crate::simd::{Simd, SimdBase, store};

/// The most offsets decoded at a time: few, so that decoding overlaps the stores of the last lot.
const CHUNK: usize = 1024;
/// Room for them, and for the spare ones that decoding writes past the last.
pub(super) type Offsets = [u16; CHUNK + 8];
pub(super) const NO_OFFSETS: Offsets = [0; CHUNK + 8];
/// The words that [`dense`] takes.
pub(super) const DENSE_WORDS: usize = CHUNK / 64;
/// The most matches in a block that [`sparse`] takes, and is the faster for.
pub(super) const SPARSE_MATCHES: usize = 2 * WORDS;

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
const UNROLLED: usize = 3;

/// The positions of the set bits in a few words, a byte at a time.
#[inline(always)]
pub(super) fn dense<'a, S: Simd>(
    simd: S,
    words: &[u64],
    offsets: &'a mut Offsets,
) -> &'a mut [u16] {
    assert!(words.len() <= DENSE_WORDS);
    let (mut base, mut found) = (u16x8::splat(simd, 0), 0);
    for word in words {
        for byte in word.to_le_bytes() {
            // SAFETY: `found` is at most `CHUNK`, and there are 8 more.
            unsafe {
                store(
                    base + u16x8::load_array(simd, POSITIONS[usize::from(byte)]),
                    offsets.as_mut_ptr().add(found),
                )
            };
            (base, found) = (base + 8, found + byte.count_ones() as usize);
        }
    }
    &mut offsets[..found]
}

/// The positions of the few set bits in a block.
#[inline(always)]
pub(super) fn sparse<'a>(words: &[u64], offsets: &'a mut Offsets) -> &'a mut [u16] {
    let (mut occupied, mut count) = ([0u8; WORDS], 0);
    for (i, &word) in words.iter().enumerate() {
        occupied[count % WORDS] = i as u8;
        count += usize::from(word != 0);
    }
    let mut found = 0;
    for &i in &occupied[..count] {
        let (mut bits, mut next) = (words[usize::from(i)], found);
        found += bits.count_ones() as usize;
        while bits != 0 {
            for slot in &mut offsets[next..next + UNROLLED] {
                *slot = u16::from(i) * 64 + bits.trailing_zeros() as u16;
                bits &= bits.wrapping_sub(1);
            }
            next += UNROLLED;
        }
    }
    &mut offsets[..found]
}

/// Writes `start` plus each offset to every `step`th element from `to`.
///
/// # Safety
/// One such element is writable for each offset.
#[inline(always)]
unsafe fn write(offsets: &[u16], start: usize, to: *mut i64, step: usize) {
    // SAFETY: passed on from the caller.
    unsafe { write_with(offsets, to, step, |offset| start as i64 + i64::from(offset)) }
}

/// # Safety
/// As for [`write`].
#[inline(always)]
unsafe fn write_with(offsets: &[u16], to: *mut i64, step: usize, index: impl Fn(u16) -> i64) {
    let indices = offsets.iter().map(|&offset| index(offset)).enumerate();
    // SAFETY: the caller provides every `step`th element.
    unsafe {
        // The first loop, with no step, is the one that the compiler can vectorise.
        if step == 1 {
            indices.for_each(|(i, index)| to.add(i).write_unaligned(index));
        } else {
            indices.for_each(|(i, index)| to.add(i * step).write_unaligned(index));
        }
    }
}

/// Writes the coordinates of `start` plus each offset, along axes whose strides say where in the
/// output each one's column lies. Axes are peeled off from the innermost, leaving quotients in
/// `offsets` and remainders in `rests`.
///
/// # Safety
/// For each axis, every `step`th element from `to` plus its stride is writable, one for each
/// offset. With no offsets, `to` may be anything.
#[inline(always)]
pub(super) unsafe fn write_coordinates(
    offsets: &mut [u16],
    rests: &mut Offsets,
    mut start: usize,
    axes: &[Axis<1>],
    to: *mut i64,
    step: usize,
) {
    let Some((outermost, inner)) = axes.split_first() else { return };
    for &Axis { size, strides: [column] } in inner.iter().rev() {
        let first = start % size;
        start /= size;
        // SAFETY: passed on from the caller.
        unsafe {
            let to = to.wrapping_add(column);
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
                for (offset, rest) in offsets.iter_mut().zip(&mut *rests) {
                    let position = offset.wrapping_add(first as u16);
                    *offset = (u32::from(position).wrapping_mul(reciprocal) >> shift) as u16;
                    *rest = position.wrapping_sub(offset.wrapping_mul(size as u16));
                }
                write(&rests[..offsets.len()], 0, to, step);
            }
        }
    }
    // SAFETY: passed on from the caller.
    unsafe { write(offsets, start, to.wrapping_add(outermost.strides[0]), step) };
}
