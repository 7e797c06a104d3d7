//! The runs that a row is made of, and where each one's partner lies.
//!
//! A row is its near end, the middle channel of an odd count, and its far end. Forward, an element
//! takes its partner from `shift` behind it, round the row; backward, from `shift` ahead.

use super::kernel::Shape;
use super::plan::Plan;

/// Runs of equal length that one loop walks side by side.
#[derive(Clone, Copy)]
pub(super) struct Runs {
    pub shape: Shape<'static>,
    /// Elements in each run.
    pub len: usize,
    /// Where in the row each run starts, numbered as `shape` numbers them.
    pub starts: [usize; 4],
    /// How many of the runs the loop reads, counting from the first.
    pub read: usize,
    /// How many it writes, likewise.
    pub written: usize,
    /// The byte at which their bits start, within the row's share of the mask.
    pub mask: usize,
}

impl Runs {
    /// The two ends of a row whose partners are `behind` elements back.
    pub fn ends(plan: &Plan, behind: usize) -> Self {
        let (shape, read) = if plan.middle > 0 { (Shape::Ends, 4) } else { (Shape::Pairs, 2) };
        let far = plan.row - plan.shift;
        let starts = [0, far, plan.row - behind, far - behind];
        Self { shape, len: plan.shift, starts, read, written: 2, mask: 0 }
    }

    /// The middle channel of such a row, which is empty if the count of channels is even.
    pub fn middle(plan: &Plan, behind: usize) -> Self {
        let starts = [plan.shift, (plan.row + plan.shift - behind) % plan.row, 0, 0];
        let mask = 2 * plan.run_bytes(plan.shift);
        Self { shape: Shape::Straight, len: plan.middle, starts, read: 2, written: 1, mask }
    }
}

/// For a blended job: a bit for each element, set where its partner lies ahead.
#[derive(Default)]
pub(super) struct FirstBits(Vec<u8>);

impl FirstBits {
    /// At least `len` bits, with bit `i` set where `i % row < leading`. They are kept, so every
    /// call must have the same `row` and `leading`.
    pub fn get(&mut self, len: usize, row: usize, leading: usize) -> &[u8] {
        let bits = &mut self.0;
        if bits.is_empty() {
            // Eight rows fill exactly `row` bytes, after which the bytes repeat.
            bits.resize(row, 0);
            for from in (0..8 * row).step_by(row).filter(|_| leading > 0) {
                let last = from + leading - 1;
                let earlier = bits[from / 8];
                bits[from / 8..=last / 8].fill(0xff);
                bits[from / 8] = earlier | 0xff << (from % 8);
                bits[last / 8] &= 0xff >> (7 - last % 8);
            }
        }
        while bits.len() < len / 8 {
            bits.extend_from_within(..);
        }
        bits
    }
}
