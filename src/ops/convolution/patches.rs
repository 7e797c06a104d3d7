//! Cutting a batch of images into patches: several small images, some rows of one, or part of a
//! few long rows. The cut depends on the shape alone.

use std::ops::Range;

use crate::geometry::{Slide, inside};
use symsum_base::driver::TASKS;
use symsum_product::{Input, Strided};

/// The most elements in the parts of a weight gradient, all together: 4 MiB.
const MOST_IN_PARTS: usize = 1 << 20;

/// The items, rows and columns of one patch.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Patch(pub [Range<usize>; 3]);

impl Patch {
    pub fn sizes(&self) -> [usize; 3] {
        self.0.each_ref().map(Range::len)
    }

    pub fn len(&self) -> usize {
        self.sizes().iter().product()
    }

    /// Its part of some `channels` of a batch of images.
    #[inline(always)]
    pub fn of<M: Copy>(&self, images: Strided<M, 4>, channels: Range<usize>) -> Strided<M, 4> {
        let [items, rows, columns] = self.0.clone();
        images.narrow(0, items).narrow(1, channels).narrow(2, rows).narrow(3, columns)
    }

    /// The part of some `channels` of `x` that its taps fall on.
    pub fn read_of<'a>(
        &self,
        x: Input<'a, 4>,
        slides: [Slide; 2],
        channels: Range<usize>,
    ) -> Input<'a, 4> {
        let read = |axis: usize| {
            let (slide, outputs) = (slides[axis], &self.0[1 + axis]);
            inside(
                -slide.first_place(outputs.start),
                slide.spread,
                x.sizes[2 + axis],
                slide.places(outputs.len()),
            )
            .0
        };
        Self([self.0[0].clone(), read(0), read(1)]).of(x, channels)
    }
}

pub(crate) struct Patches {
    /// The items, rows and columns of the whole.
    sizes: [usize; 3],
    /// The pieces that each of those is cut into.
    counts: [usize; 3],
    /// A row is cut only at multiples of this.
    unit: usize,
}

impl Patches {
    /// Patches of at most about `area` pixels and `widest` columns.
    pub fn new(sizes: [usize; 3], area: usize, widest: usize, unit: usize) -> Self {
        let [batch, height, width] = sizes;
        let across = width.div_ceil(widest.max(area / height).min(area).max(unit));
        let rows = (area / width.div_ceil(across)).max(1);
        let items = if across == 1 { (rows / height).max(1) } else { 1 };
        let mut counts = [batch.div_ceil(items), height.div_ceil(rows), across];
        // An even number of patches is shared out better among a few threads.
        let most = [batch, height, width.div_ceil(unit)];
        if counts.iter().all(|count| count % 2 == 1) {
            let can_grow = |&axis: &usize| counts[axis] > 1 && counts[axis] < most[axis];
            if let Some(axis) = (0..3).find(can_grow) {
                counts[axis] += 1;
            }
        }
        Self { sizes, counts, unit }
    }

    pub fn count(&self) -> usize {
        self.counts.iter().product()
    }

    /// The mean number of pixels in a patch.
    pub fn area(&self) -> usize {
        self.sizes.iter().product::<usize>().div_ceil(self.count())
    }

    /// The most items, rows and columns that any patch has.
    pub fn largest(&self) -> [usize; 3] {
        let units = [1, 1, self.unit];
        [0, 1, 2].map(|axis| {
            let (len, unit) = (self.sizes[axis], units[axis]);
            len.min(len.div_ceil(unit).div_ceil(self.counts[axis]) * unit)
        })
    }

    pub fn get(&self, number: usize) -> Patch {
        let [_, down, across] = self.counts;
        let place = [number / (down * across), number / across % down, number % across];
        let units = [1, 1, self.unit];
        Patch([0, 1, 2].map(|axis| {
            let (len, unit) = (self.sizes[axis], units[axis]);
            let start = |piece: usize| piece * len.div_ceil(unit) / self.counts[axis] * unit;
            start(place[axis])..len.min(start(place[axis] + 1))
        }))
    }

    /// For a gradient of so many `weights`, which is cut into `blocks`: how many parts should share
    /// the patches, so that there are tasks for all threads.
    pub fn parts(&self, blocks: usize, weights: usize) -> usize {
        let most = (TASKS / blocks).min(MOST_IN_PARTS / weights).max(1);
        // With an odd number of blocks, two parts keep two threads equally busy.
        let least = if blocks % 2 == 1 && blocks < 8 { 2 } else { 1 };
        (1 << most.min(self.count() / 2).max(1).ilog2()).max(least).min(self.count())
    }

    /// The patches of one of so many `parts`.
    pub fn of_part(&self, part: usize, parts: usize) -> impl Iterator<Item = Patch> {
        (part * self.count() / parts..(part + 1) * self.count() / parts).map(|at| self.get(at))
    }
}
