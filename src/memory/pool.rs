//! Which memory the pool keeps, and for whom.
//!
//! The pool maps whole huge pages, and cuts blocks of any size from them. It has no size classes:
//! freed neighbours coalesce, and a block takes the shortest free extent that fits. If none does,
//! it gets new addresses, and the *idle* pages, those that no block touches, are moved there. So the
//! pool grows only when it has no idle page, and holds little more than the most that was ever in
//! use at once, however the sizes change.
//!
//! For example, blocks of 10, 4 and 10 MiB are allocated, and the outer two freed. One of 16 MiB
//! fits in neither gap, so eight of the ten idle pages move to a new mapping, and nothing faults.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Instant;

use super::extents::Extents;
use super::system::{self, HUGE_PAGE};

/// Idle pages that Linux cannot take back. Blocks that come and go within them need no system call.
const MOST_WITHHELD: usize = 16;
/// Bytes after each block, since some of torch's kernels read a vector past a tensor's end.
const PADDING: usize = 64;
/// Each page that moves may become a mapping of its own, and Linux allows a process 65,530. So above
/// this many bytes in use, idle pages are released instead.
const MOVING_LIMIT: usize = 16384 * HUGE_PAGE;

pub(super) struct Pool {
    /// Each block's end, by its start.
    blocks: BTreeMap<usize, usize>,
    bytes_in_use: usize,
    /// All that is mapped, and in no block.
    free: Extents,
    /// Each huge page that is wholly free, and since when.
    idle: BTreeMap<usize, Instant>,
    /// Those of them that have not been offered back to Linux.
    withheld: BTreeSet<usize>,
}

impl Pool {
    pub const fn new() -> Self {
        Self {
            blocks: BTreeMap::new(),
            bytes_in_use: 0,
            free: Extents::new(),
            idle: BTreeMap::new(),
            withheld: BTreeSet::new(),
        }
    }

    /// The address of a new block.
    pub fn allocate(&mut self, bytes: usize) -> Option<usize> {
        let len = bytes.checked_add(PADDING)?.checked_next_multiple_of(system::page_size())?;
        let block = self.free.take_best_fit(len).or_else(|| self.grow(len))?;
        for page in pages_touching(&block) {
            self.idle.remove(&page);
            self.withheld.remove(&page);
        }
        self.blocks.insert(block.start, block.end);
        self.bytes_in_use += len;
        Some(block.start)
    }

    /// Maps room for a block of `len` bytes, and takes that from it.
    fn grow(&mut self, len: usize) -> Option<Range<usize>> {
        let mapped = system::map(len.checked_next_multiple_of(HUGE_PAGE)?)?;
        let spare: Vec<usize> = self.idle.keys().copied().take(mapped.len() / HUGE_PAGE).collect();
        if self.bytes_in_use > MOVING_LIMIT {
            self.release(&spare);
        } else {
            for (from, to) in spare
                .iter()
                .zip(pages_touching(&mapped).skip(mapped.len() / HUGE_PAGE - spare.len()))
            {
                // SAFETY: the first page is idle, and the second was mapped just now.
                if !unsafe { system::move_huge_page(*from, to) } {
                    // SAFETY: all of that mapping but this page is still ours, and in no block.
                    unsafe {
                        system::unmap(mapped.start..to);
                        system::unmap(to + HUGE_PAGE..mapped.end);
                    }
                    return None;
                }
                self.forget(*from);
            }
        }
        // The block starts at the top, so that it takes in whatever is free above the mapping.
        let end = self.add_free(mapped, Instant::now()).end;
        self.free.remove(end - len..end);
        Some(end - len..end)
    }

    /// Frees the block at `address`, if there is one.
    ///
    /// # Safety
    /// Nothing uses that block again.
    pub unsafe fn free(&mut self, address: usize, now: Instant) -> bool {
        let Some(end) = self.blocks.remove(&address) else { return false };
        self.bytes_in_use -= end - address;
        self.add_free(address..end, now);
        if self.withheld.len() > MOST_WITHHELD {
            self.offer_back();
        }
        true
    }

    /// Returns the extent that `range` becomes part of.
    fn add_free(&mut self, range: Range<usize>, now: Instant) -> Range<usize> {
        let extent = self.free.insert(range.clone());
        let is_idle = |&page: &usize| extent.start <= page && page + HUGE_PAGE <= extent.end;
        for page in pages_touching(&range).filter(is_idle) {
            self.idle.insert(page, now);
            self.withheld.insert(page);
        }
        extent
    }

    /// Makes sure that no idle page can keep memory from anyone else.
    fn offer_back(&mut self) {
        let pages: Vec<usize> = std::mem::take(&mut self.withheld).into_iter().collect();
        // SAFETY: the pages are idle.
        let offer = |run| unsafe { system::offer_back(run) };
        if system::mappings_are_limited() || !runs(&pages).all(offer) {
            self.release(&pages);
        }
    }

    /// Unmaps the pages that have been idle since `time`, or longer.
    pub fn release_idle_since(&mut self, time: Instant) {
        let old = self.idle.iter().filter(|&(_, &since)| since <= time).map(|(&page, _)| page);
        self.release(&old.collect::<Vec<_>>());
    }

    /// Gives back all free memory, even that which shares a huge page with a block.
    pub fn release_all(&mut self) {
        self.release_idle_since(Instant::now());
        // SAFETY: no block lies there.
        self.free.iter().for_each(|extent| unsafe { system::discard(extent) });
    }

    /// Unmaps some idle pages, given in ascending order.
    fn release(&mut self, pages: &[usize]) {
        pages.iter().for_each(|&page| self.forget(page));
        // SAFETY: no block lies there, and the pool has just forgotten them.
        runs(pages).for_each(|run| unsafe { system::unmap(run) });
    }

    fn forget(&mut self, idle_page: usize) {
        self.idle.remove(&idle_page);
        self.withheld.remove(&idle_page);
        self.free.remove(idle_page..idle_page + HUGE_PAGE);
    }
}

fn pages_touching(range: &Range<usize>) -> impl Iterator<Item = usize> + use<> {
    (range.start - range.start % HUGE_PAGE..range.end).step_by(HUGE_PAGE)
}

/// Ascending huge pages, with neighbours joined.
fn runs(pages: &[usize]) -> impl Iterator<Item = Range<usize>> {
    pages.chunk_by(|a, b| a + HUGE_PAGE == *b).map(|run| run[0]..run[0] + run.len() * HUGE_PAGE)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mapped(pool: &Pool) -> usize {
        pool.bytes_in_use + pool.free.iter().map(|extent| extent.len()).sum::<usize>()
    }

    /// One word in each 64 KiB of a block.
    fn samples(address: usize, bytes: usize) -> impl Iterator<Item = *mut usize> {
        (address..address + bytes).step_by(1 << 16).map(std::ptr::with_exposed_provenance_mut)
    }

    #[test]
    fn blocks_keep_their_contents_and_the_pool_stays_near_their_peak() {
        let (mut rng, mut pool) = (fastrand::Rng::with_seed(1), Pool::new());
        let (mut blocks, mut peak) = (Vec::new(), 0);
        for stamp in 0..3000 {
            if blocks.len() < rng.usize(4..24) {
                let bytes = 2f64.powf(16.0 + 8.5 * rng.f64()) as usize;
                let address = pool.allocate(bytes).unwrap();
                // SAFETY: they lie in the block.
                samples(address, bytes).for_each(|word| unsafe { word.write(stamp) });
                blocks.push((address, bytes, stamp));
            } else {
                let (address, bytes, stamp) = blocks.swap_remove(rng.usize(..blocks.len()));
                // SAFETY: they lie in the block, which is not used after it is freed.
                unsafe {
                    assert!(samples(address, bytes).all(|word| word.read() == stamp));
                    assert!(!pool.free(address + 4096, Instant::now()));
                    assert!(pool.free(address, Instant::now()));
                }
            }
            if stamp % 500 == 499 {
                pool.release_all();
            }
            // A block has a partly used page at each end.
            peak = peak.max(pool.bytes_in_use + 2 * HUGE_PAGE * blocks.len());
            assert!(mapped(&pool) <= peak);
        }
        // SAFETY: the blocks are not used again.
        assert!(blocks.iter().all(|block| unsafe { pool.free(block.0, Instant::now()) }));
        pool.release_all();
        assert_eq!((mapped(&pool), pool.idle.len(), pool.withheld.len()), (0, 0, 0));
    }

    #[test]
    fn too_much_is_refused() {
        for bytes in [1 << 60, usize::MAX - HUGE_PAGE, usize::MAX] {
            assert_eq!(Pool::new().allocate(bytes), None);
        }
    }
}
