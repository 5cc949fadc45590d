//! What was mapped where in one process, now and a short while ago.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

#[derive(Clone, Debug)]
pub struct Region<T> {
    pub range: Range<u64>,
    pub file_offset: u64,
    pub since_ns: u64,
    pub contents: T,
}

/// The kernel does not report unmapping, so a region lasts until another takes its place.
#[derive(Debug)]
pub struct Layout<T> {
    /// The key is a region's start. A child shares the map with its parent until either changes it.
    current: Arc<BTreeMap<u64, Region<T>>>,
    /// Each region comes with the time at which it was replaced, and they are in that order.
    replaced: Vec<(Region<T>, u64)>,
}

impl<T> Default for Layout<T> {
    fn default() -> Self {
        Self { current: Arc::default(), replaced: Vec::new() }
    }
}

impl<T: Clone> Layout<T> {
    pub fn fork(&self) -> Self {
        Self { current: self.current.clone(), replaced: Vec::new() }
    }

    pub fn clear(&mut self, time_ns: u64) {
        let old = std::mem::take(&mut self.current);
        self.replaced.extend(old.values().map(|region| (region.clone(), time_ns)));
    }

    pub fn map(&mut self, new: Region<T>) {
        let Range { start, end } = new.range;
        let keys: Vec<_> = self.within(start..end).map(|old| old.range.start).collect();
        let current = Arc::make_mut(&mut self.current);
        for key in keys {
            let Some(old) = current.remove(&key) else { continue };
            for range in [old.range.start..start, end..old.range.end] {
                if !range.is_empty() {
                    let file_offset = old.file_offset.wrapping_add(range.start - old.range.start);
                    current.insert(range.start, Region { range, file_offset, ..old.clone() });
                }
            }
            self.replaced.push((old, new.since_ns));
        }
        current.insert(start, new);
    }

    /// Lists the regions that overlap `range` now, from the highest down.
    pub fn within(&self, range: Range<u64>) -> impl Iterator<Item = &Region<T>> {
        let below = self.current.range(..range.end).rev().map(|(_, region)| region);
        below.take_while(move |region| region.range.end > range.start)
    }

    pub fn at(&self, address: u64, time_ns: u64) -> Option<&Region<T>> {
        let current = self.current.range(..=address).next_back().map(|(_, region)| region);
        let later = &self.replaced[self.replaced.partition_point(|&(_, until)| until <= time_ns)..];
        let mut regions = current.into_iter().chain(later.iter().map(|(region, _)| region));
        regions.find(|region| region.range.contains(&address) && region.since_ns <= time_ns)
    }

    /// Lists the regions that are now on either side of `address`.
    pub fn around(&self, address: u64) -> impl Iterator<Item = &Region<T>> {
        let (below, above) =
            (self.current.range(..=address).next_back(), self.current.range(address..).next());
        below.into_iter().chain(above).map(|(_, region)| region)
    }

    /// Nobody will ask about a time before this one.
    pub fn forget_before(&mut self, time_ns: u64) {
        self.replaced.retain(|&(_, until)| until > time_ns);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(layout: &Layout<char>, address: u64, time_ns: u64) -> Option<(char, u64)> {
        let region = layout.at(address, time_ns)?;
        Some((region.contents, address - region.range.start + region.file_offset))
    }

    #[test]
    fn an_address_means_what_was_there_at_the_time() {
        let mut layout = Layout::default();
        layout.map(Region { range: 100..400, file_offset: 0, since_ns: 10, contents: 'a' });
        layout.map(Region { range: 200..300, file_offset: 7, since_ns: 20, contents: 'b' });
        let child = layout.fork();
        layout.clear(30);
        assert_eq!(at(&layout, 250, 5), None);
        assert_eq!(at(&layout, 250, 15), Some(('a', 150)));
        assert_eq!(at(&layout, 250, 25), Some(('b', 57)));
        assert_eq!(at(&layout, 350, 25), Some(('a', 250)));
        assert_eq!(at(&layout, 350, 35), None);
        assert_eq!(at(&child, 150, 35), Some(('a', 50)));
    }
}
