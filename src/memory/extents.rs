//! A set of free addresses, in which neighbours coalesce.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// Ranges of addresses, no two of which touch.
pub(super) struct Extents {
    /// Each one's end, by its start.
    ends: BTreeMap<usize, usize>,
    /// Each one's length and start.
    by_len: BTreeSet<(usize, usize)>,
    bytes: usize,
}

impl Extents {
    pub const fn new() -> Self {
        Self { ends: BTreeMap::new(), by_len: BTreeSet::new(), bytes: 0 }
    }

    /// The length of them all.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn iter(&self) -> impl Iterator<Item = Range<usize>> {
        self.ends.iter().map(|(&start, &end)| start..end)
    }

    /// Adds a range that is not in the set, and returns the extent that it is now part of.
    pub fn insert(&mut self, mut range: Range<usize>) -> Range<usize> {
        if let Some(below) = self.last_before(range.start).filter(|below| below.end == range.start)
        {
            range.start = self.unlink(below).start;
        }
        if let Some(&end) = self.ends.get(&range.end) {
            range.end = self.unlink(range.end..end).end;
        }
        self.link(range.clone());
        range
    }

    /// Removes whatever the set has of a range, and returns whether that was anything.
    pub fn remove(&mut self, range: Range<usize>) -> bool {
        let before = self.bytes;
        while let Some(extent) = self.last_before(range.end).filter(|last| last.end > range.start) {
            let extent = self.unlink(extent);
            self.link(extent.start..range.start);
            self.link(range.end..extent.end);
        }
        self.bytes < before
    }

    /// Removes `len` addresses from the top of the shortest extent that has so many. Linux maps new
    /// memory downwards, so what is left at the bottom can join the next mapping.
    pub fn take_best_fit(&mut self, len: usize) -> Option<Range<usize>> {
        let &(room, start) = self.by_len.range((len, 0)..).next()?;
        let taken = start + room - len..start + room;
        self.remove(taken.clone());
        Some(taken)
    }

    fn last_before(&self, address: usize) -> Option<Range<usize>> {
        self.ends.range(..address).next_back().map(|(&start, &end)| start..end)
    }

    fn link(&mut self, extent: Range<usize>) {
        if !extent.is_empty() {
            self.bytes += extent.len();
            self.ends.insert(extent.start, extent.end);
            self.by_len.insert((extent.len(), extent.start));
        }
    }

    fn unlink(&mut self, extent: Range<usize>) -> Range<usize> {
        self.bytes -= extent.len();
        self.ends.remove(&extent.start);
        self.by_len.remove(&(extent.len(), extent.start));
        extent
    }
}
