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
//!
//! A *gap*, which is free memory that shares its huge page with a block, cannot move. So whenever the
//! pool would hold much more than was ever in use, it gives some free memory back, gaps first.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Instant;

use super::extents::Extents;
use super::promotion::Promotions;
use super::system::{self, HUGE_PAGE, pages_touching};

/// Idle pages that Linux cannot take back. Blocks that come and go within them need no system call.
const MOST_WITHHELD: usize = 16;
/// Bytes after each block, since some of torch's kernels read a vector past a tensor's end.
const PADDING: usize = 64;
/// Each page that moves may become a mapping of its own, and Linux allows a process 65,530. So above
/// this many bytes in use, idle pages are released instead.
const MOVING_LIMIT: usize = 16384 * HUGE_PAGE;
/// From this size, glibc gives every block a new mapping, whatever has been freed before.
const ALWAYS_MAPPED: usize = 32 << 20;
/// To give back a gap breaks up its huge page. For a narrower one, that is the last resort.
const WIDE_GAP: usize = HUGE_PAGE / 8;

/// How many bytes more than its `peak` use the pool may hold. Blocks never pack perfectly, and with
/// no slack each step of a program would fault in what the step before gave back.
fn slack(peak: usize) -> usize {
    peak / 16 + (16 << 20)
}

/// A new block.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Allocated {
    pub address: usize,
    /// Whether [`Pool::declare`] could do anything for it.
    pub needs_purpose: bool,
}

/// What the pool holds, in bytes. A block counts in full, even if little of it has been written.
#[derive(Debug, Default, PartialEq)]
#[repr(C)]
pub struct SymsumPoolUsage {
    /// The blocks that are allocated now.
    pub in_use: usize,
    /// Freed memory that is kept for reuse.
    pub idle: usize,
    /// The most that has been in use at once.
    pub peak: usize,
}

struct Block {
    end: usize,
    /// Whether it is a mapping of its own, which is never reused.
    is_fresh: bool,
    /// Whether it has memory that was resident already, and is larger than any block that has been
    /// recycled. If it is a buffer that stays mostly empty, it must not keep that memory.
    is_suspect: bool,
}

pub(super) struct Pool {
    /// Each block, by its start.
    blocks: BTreeMap<usize, Block>,
    /// That of all but the fresh blocks.
    bytes_in_use: usize,
    /// That of the fresh ones.
    fresh_bytes: usize,
    /// The peak that [`SymsumPoolUsage`] reports. It counts fresh blocks too, and no release lowers it.
    reported_peak: usize,
    /// The longest block under [`ALWAYS_MAPPED`] that has been freed. As glibc does, the pool takes
    /// that for a sign that blocks of such sizes come and go, and are worth recycling.
    largest_recycled: usize,
    /// The most that has been in use at once, since all free memory was last released.
    peak: usize,
    /// All that is mapped, and in no block.
    free: Extents,
    /// The part of that which a block may have made resident.
    dirty: Extents,
    /// Each huge page that is wholly free, and since when.
    idle: BTreeMap<usize, Instant>,
    /// Those of them that have not been offered back to Linux.
    withheld: BTreeSet<usize>,
    promotions: Promotions,
}

impl Pool {
    pub const fn new() -> Self {
        Self {
            blocks: BTreeMap::new(),
            bytes_in_use: 0,
            fresh_bytes: 0,
            reported_peak: 0,
            largest_recycled: 128 << 10,
            peak: 0,
            free: Extents::new(),
            dirty: Extents::new(),
            idle: BTreeMap::new(),
            withheld: BTreeSet::new(),
            promotions: Promotions::new(),
        }
    }

    pub fn usage(&self) -> SymsumPoolUsage {
        let in_use = self.bytes_in_use + self.fresh_bytes;
        SymsumPoolUsage { in_use, idle: self.dirty.bytes(), peak: self.reported_peak.max(in_use) }
    }

    /// Makes the reported peak start again from what is in use now.
    pub fn forget_reported_peak(&mut self) {
        self.reported_peak = 0;
    }

    pub fn allocate(&mut self, bytes: usize, is_fresh: bool) -> Option<Allocated> {
        let len = bytes.checked_add(PADDING)?.checked_next_multiple_of(system::page_size())?;
        if is_fresh {
            let block = system::map(len.checked_next_multiple_of(HUGE_PAGE)?)?;
            self.blocks.insert(block.start, Block { end: block.end, is_fresh, is_suspect: false });
            self.fresh_bytes += block.len();
            // It may never be written, so it raises no peak. But it may, so the pool makes room.
            self.stay_near_peak(block.len());
            return Some(Allocated { address: block.start, needs_purpose: false });
        }
        let block = self.free.take_best_fit(len).or_else(|| self.grow(len))?;
        for page in pages_touching(&block) {
            self.idle.remove(&page);
            self.withheld.remove(&page);
        }
        let is_suspect = self.dirty.remove(block.clone()) && len > self.largest_recycled;
        self.blocks.insert(block.start, Block { end: block.end, is_fresh, is_suspect });
        self.bytes_in_use += len;
        self.peak = self.peak.max(self.bytes_in_use);
        self.promotions.promote_full(&block);
        self.stay_near_peak(0);
        let lacks_huge_pages = self.promotions.awaited_within(&block).next().is_some();
        Some(Allocated { address: block.start, needs_purpose: is_suspect || lacks_huge_pages })
    }

    /// Readies a new block, which either `will_be_filled` or may be written only here and there.
    ///
    /// # Safety
    /// Nothing has been written to it yet.
    pub unsafe fn declare(&mut self, address: usize, will_be_filled: bool) {
        let Some(&Block { end, is_suspect, .. }) = self.blocks.get(&address) else { return };
        if will_be_filled {
            self.promotions.promote_within(&(address..end));
        } else if is_suspect {
            self.promotions.demote(&(address..end));
            // SAFETY: promised by the caller.
            unsafe { system::discard(address..end) };
        }
    }

    /// Gives free memory back if, with so many bytes more in use, it would be far above the peak.
    fn stay_near_peak(&mut self, more: usize) {
        let unused = (self.peak - self.bytes_in_use).saturating_sub(more);
        if self.dirty.bytes() > unused + slack(self.peak) {
            self.trim(unused + slack(self.peak) / 2);
        }
    }

    /// Gives free memory back until no more than `most` bytes of it may be resident.
    fn trim(&mut self, most: usize) {
        let mut pieces = Vec::new();
        for extent in self.dirty.iter() {
            let within = |page: usize| extent.start.max(page)..extent.end.min(page + HUGE_PAGE);
            pieces.extend(pages_touching(&extent).map(|page| (page, within(page))));
        }
        pieces.sort_by_cached_key(|(page, piece)| {
            let is_idle = self.idle.contains_key(page);
            (!is_idle && piece.len() < WIDE_GAP, is_idle, Reverse(piece.len()))
        });
        for (page, piece) in pieces {
            if self.dirty.bytes() <= most {
                break;
            } else if self.idle.contains_key(&page) {
                self.release(&[page]);
            } else if self.dirty.remove(piece.clone()) {
                self.promotions.demote(&piece);
                // SAFETY: it is a gap, so no block lies there.
                unsafe { system::discard(piece) };
            }
        }
    }

    /// Maps room for a block of `len` bytes, and takes that from it.
    fn grow(&mut self, len: usize) -> Option<Range<usize>> {
        let mapped = system::map(len.checked_next_multiple_of(HUGE_PAGE)?)?;
        self.promotions.demote(&mapped);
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
                    pages_touching(&mapped).for_each(|page| self.forget(page));
                    return None;
                }
                if self.dirty.remove(*from..*from + HUGE_PAGE) {
                    self.dirty.insert(to..to + HUGE_PAGE);
                }
                self.promotions.follow(*from, to);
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
        let Some(Block { end, is_fresh, .. }) = self.blocks.remove(&address) else { return false };
        self.reported_peak = self.usage().peak;
        if is_fresh {
            self.fresh_bytes -= end - address;
            // SAFETY: the block was a mapping of its own, and the caller has done with it.
            unsafe { system::unmap(address..end) };
            return true;
        }
        let len = end - address;
        self.bytes_in_use -= len;
        if len < ALWAYS_MAPPED {
            self.largest_recycled = self.largest_recycled.max(len);
        }
        self.dirty.insert(address..end);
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

    /// Gives back the memory that [`Self::release_idle_since`] would, or with no `time` that of
    /// [`Self::release_all`]. It keeps the addresses and the records, and so does not use the heap.
    pub fn discard_idle_since(&self, time: Option<Instant>) {
        let discard = |range: Range<usize>| {
            system::forbid_huge_pages(&range);
            // SAFETY: it is free, so no block lies there.
            unsafe { system::discard(range) };
        };
        let Some(time) = time else { return self.dirty.iter().for_each(discard) };
        let old = self.idle.iter().filter(|&(_, &since)| since <= time);
        old.for_each(|(&page, _)| discard(page..page + HUGE_PAGE));
    }

    /// Gives back all free memory, even that which shares a huge page with a block.
    pub fn release_all(&mut self) {
        self.release_idle_since(Instant::now());
        self.trim(0);
        self.peak = self.bytes_in_use;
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
        self.dirty.remove(idle_page..idle_page + HUGE_PAGE);
        self.promotions.forget(idle_page);
    }
}

/// Ascending huge pages, with neighbours joined.
fn runs(pages: &[usize]) -> impl Iterator<Item = Range<usize>> {
    pages.chunk_by(|a, b| a + HUGE_PAGE == *b).map(|run| run[0]..run[0] + run.len() * HUGE_PAGE)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mapped(pool: &Pool) -> usize {
        pool.bytes_in_use + pool.free.bytes()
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
                let address = pool.allocate(bytes, false).unwrap().address;
                // SAFETY: it is new.
                unsafe { pool.declare(address, rng.bool()) };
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
            assert!(pool.bytes_in_use + pool.dirty.bytes() <= pool.peak + slack(pool.peak));
        }
        // SAFETY: the blocks are not used again.
        assert!(blocks.iter().all(|block| unsafe { pool.free(block.0, Instant::now()) }));
        pool.release_all();
        assert_eq!((mapped(&pool), pool.idle.len(), pool.withheld.len()), (0, 0, 0));
    }

    #[test]
    fn usage_counts_both_kinds_of_block_and_keeps_its_peak() {
        let (mut pool, len) = (Pool::new(), 2 * HUGE_PAGE);
        let blocks = [false, true].map(|is_fresh| pool.allocate(len - PADDING, is_fresh).unwrap());
        assert_eq!(pool.usage(), SymsumPoolUsage { in_use: 2 * len, idle: 0, peak: 2 * len });
        // SAFETY: the blocks are never used.
        assert!(blocks.iter().all(|block| unsafe { pool.free(block.address, Instant::now()) }));
        assert_eq!(pool.usage(), SymsumPoolUsage { in_use: 0, idle: len, peak: 2 * len });
        pool.release_all();
        assert_eq!(pool.usage(), SymsumPoolUsage { in_use: 0, idle: 0, peak: 2 * len });
    }

    #[test]
    fn too_much_is_refused() {
        for bytes in [1 << 60, usize::MAX - HUGE_PAGE, usize::MAX] {
            assert_eq!(Pool::new().allocate(bytes, false), None);
            assert_eq!(Pool::new().allocate(bytes, true), None);
        }
    }
}
