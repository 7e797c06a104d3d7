//! Which of the pool's memory lies on huge pages.
//!
//! A huge page makes memory quicker to fill and to read, but one write makes all 2 MiB of it
//! resident. That would blow up a cache or a replay buffer of which only a few rows are written. So
//! memory starts on ordinary pages, and each 2 MiB is *promoted* once it has been seen full, or
//! when a kernel is about to fill it.

use std::collections::BTreeMap;
use std::ops::Range;

use super::system::{self, HUGE_PAGE, pages_touching};

/// The share of a huge page that must be resident for it to count as full. The padding between
/// blocks is never written.
const FULL: f64 = 0.875;

/// The huge pages' worth of the pool that have not been promoted.
pub(super) struct Promotions {
    /// For each, how many blocks it has held a part of.
    uses: BTreeMap<usize, u32>,
}

impl Promotions {
    pub const fn new() -> Self {
        Self { uses: BTreeMap::new() }
    }

    /// Keeps the pages that a range touches from becoming huge, or from becoming so again. Linux
    /// would otherwise fill the holes in them by itself, in the background.
    pub fn demote(&mut self, range: &Range<usize>) {
        system::forbid_huge_pages(range);
        self.uses.extend(pages_touching(range).map(|page| (page, 0)));
    }

    /// Counts a new block's use of the pages that it touches, and promotes those that are full.
    pub fn promote_full(&mut self, block: &Range<usize>) {
        let mut full = Vec::new();
        for (&page, uses) in self.uses.range_mut(block.start - block.start % HUGE_PAGE..block.end) {
            *uses = uses.wrapping_add(1);
            // To look takes a system call, so a page that never fills is looked at ever more rarely.
            if *uses > 1 && uses.is_power_of_two() && system::resident_share(page) >= FULL {
                full.push(page);
            }
        }
        full.into_iter().for_each(|page| self.promote(page));
    }

    /// The pages that lie wholly in a block, and have not been promoted.
    pub fn awaited_within(&self, block: &Range<usize>) -> impl Iterator<Item = usize> {
        let pages = self.uses.range(block.clone()).map(|(&page, _)| page);
        pages.filter(|page| page + HUGE_PAGE <= block.end)
    }

    pub fn promote_within(&mut self, block: &Range<usize>) {
        let pages: Vec<usize> = self.awaited_within(block).collect();
        pages.into_iter().for_each(|page| self.promote(page));
    }

    fn promote(&mut self, page: usize) {
        let may_be_resident = self.uses.remove(&page) > Some(1);
        system::make_huge(page, may_be_resident);
    }

    /// Follows a page's memory to another address.
    pub fn follow(&mut self, from: usize, to: usize) {
        match self.uses.remove(&from) {
            Some(uses) => self.uses.insert(to, uses),
            None => self.uses.remove(&to),
        };
    }

    pub fn forget(&mut self, page: usize) {
        self.uses.remove(&page);
    }
}
