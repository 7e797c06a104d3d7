//! From a segment's bits to indices, with no branch for each element and no division for each index.
//!
//! It stands for this loop:
//!
//! ```text
//! for each i with bits[i] set:
//!     append unravel_index(i, shape)
//! ```
//!
//! - Where matches are many, a table gives the positions of all the set bits of a byte at once.
//! - Where they are few, the words that have any are listed first, and only those are visited.
//! - Positions are 16-bit offsets into the segment, so a multiplication and a shift can divide them.
//!
//! In a 480 × 640 image, the second segment starts at row 25, column 384. A bit at offset 300 in it
//! is at 384 + 300 = 684 along that row, which one multiplication splits into row 26, column 44.

use fearless_simd::u16x8;

use super::scan::{SEGMENT, WORDS};
use symsum_base::driver::{Span, SpanMut};
use symsum_base::simd::{Simd, SimdBase};
use symsum_base::tensor::layout::Axis;

/// The most offsets decoded at a time: few, so that decoding overlaps the stores of the last chunk.
pub(crate) const CHUNK: usize = 1024;
/// Room for them, and for the spare ones that decoding writes past the last.
pub(crate) type Offsets = [u16; CHUNK + 8];
pub(crate) const NO_OFFSETS: Offsets = [0; CHUNK + 8];
/// The words that [`dense`] takes.
const DENSE_WORDS: usize = CHUNK / 64;
/// The most matches in a segment that [`sparse`] takes, and is the faster for.
const SPARSE_MATCHES: usize = 2 * WORDS;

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

/// What a search found in one segment.
#[derive(Clone, Copy)]
pub(crate) struct Segment<'a> {
    /// A bit for each element.
    pub words: &'a [u64],
    /// How many are set.
    pub count: usize,
}

/// Visits the positions of the set bits in a segment, a chunk at a time, with the position
/// that they are counted from.
#[inline(always)]
pub(crate) fn each_chunk<S: Simd>(
    simd: S,
    Segment { words, count }: Segment,
    offsets: &mut Offsets,
    mut visit: impl FnMut(usize, &mut [u16]),
) {
    let few = count <= SPARSE_MATCHES;
    let chunk = if few { WORDS } else { DENSE_WORDS };
    for (i, words) in words.chunks(chunk).enumerate().take_while(|_| count > 0) {
        visit(
            i * chunk * 64,
            if few { sparse(words, offsets) } else { dense(simd, words, offsets) },
        );
    }
}

/// The positions of the set bits in a few words, a byte at a time.
#[inline(always)]
fn dense<'a, S: Simd>(simd: S, words: &[u64], offsets: &'a mut Offsets) -> &'a mut [u16] {
    let mut base = u16x8::splat(simd, 0);
    let mut found = 0;
    let to = SpanMut::of_mut(offsets);
    for word in words {
        // A word sets at most 64 offsets, so the remainder changes nothing, but spares the checks.
        let to = to.part(found, 64 + 8);
        let start = found;
        for byte in word.to_le_bytes() {
            to.store(
                (found - start) % 64,
                base + u16x8::load_array(simd, POSITIONS[usize::from(byte)]),
            );
            (base, found) = (base + 8, found + byte.count_ones() as usize);
        }
    }
    &mut offsets[..found]
}

/// The positions of the few set bits in a segment.
#[inline(always)]
fn sparse<'a>(words: &[u64], offsets: &'a mut Offsets) -> &'a mut [u16] {
    let mut occupied = [0u8; WORDS];
    let mut count = 0;
    for (i, &word) in words.iter().enumerate() {
        occupied[count % WORDS] = i as u8;
        count += usize::from(word != 0);
    }
    let mut found = 0;
    for &i in &occupied[..count] {
        let mut bits = words[usize::from(i)];
        let mut next = found;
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

/// Where coordinates go, an axis at a time.
pub(crate) trait Coordinates {
    /// Takes what `coordinate` makes of each item, for the axis that has `stride`.
    fn take(&mut self, stride: usize, items: &[u16], coordinate: impl Fn(u16) -> i64);
}

/// A matrix with a row for each match and a column for each axis. The stride that is given for an
/// axis says where its column starts.
pub(crate) struct Table<'a> {
    pub span: SpanMut<'a, i64>,
    pub pitch: usize,
}

impl Coordinates for Table<'_> {
    #[inline(always)]
    fn take(&mut self, column: usize, items: &[u16], coordinate: impl Fn(u16) -> i64) {
        self.span.skip(column).set_each(self.pitch, Span::of(items), coordinate);
    }
}

/// Offsets in a tensor, to which each coordinate adds its strides.
impl Coordinates for [usize] {
    #[inline(always)]
    fn take(&mut self, stride: usize, items: &[u16], coordinate: impl Fn(u16) -> i64) {
        let each =
            self.iter_mut().zip(items).map(|(place, &item)| (place, coordinate(item) as usize));
        // Vectors multiply 64-bit integers slowly.
        if stride == 1 {
            each.for_each(|(place, at)| *place = place.wrapping_add(at));
        } else {
            each.for_each(|(place, at)| *place = place.wrapping_add(at.wrapping_mul(stride)));
        }
    }
}

/// Finds the coordinates of `start` plus each offset. Axes are peeled off from the innermost,
/// leaving quotients in `offsets` and remainders in `remainders`.
#[inline(always)]
pub(crate) fn coordinates(
    offsets: &mut [u16],
    remainders: &mut Offsets,
    mut start: usize,
    axes: &[Axis<1>],
    to: &mut (impl Coordinates + ?Sized),
) {
    let Some((outermost, inner)) = axes.split_first() else { return };
    for &Axis { size, strides: [stride] } in inner.iter().rev() {
        let first = start % size;
        start /= size;
        if size > SEGMENT {
            // A segment crosses the end of so long an axis at most once.
            let wraps = (size - first).min(SEGMENT) as u16;
            to.take(stride, offsets, |offset| {
                first as i64 + i64::from(offset) - if offset >= wraps { size as i64 } else { 0 }
            });
            offsets.iter_mut().for_each(|offset| *offset = u16::from(*offset >= wraps));
        } else {
            // For numerators under 2^15, this product and shift are an exact division.
            let shift = 15 + size.next_power_of_two().ilog2();
            let reciprocal = (1u32 << shift).div_ceil(size as u32);
            for (offset, remainder) in offsets.iter_mut().zip(&mut *remainders) {
                let position = offset.wrapping_add(first as u16);
                *offset = (u32::from(position).wrapping_mul(reciprocal) >> shift) as u16;
                *remainder = position.wrapping_sub(offset.wrapping_mul(size as u16));
            }
            to.take(stride, &remainders[..offsets.len()], i64::from);
        }
    }
    to.take(outermost.strides[0], offsets, |offset| start as i64 + i64::from(offset));
}
