//! Divides ranks or buckets of time among the few rows or columns of a picture.

use serde::Serialize;

/// Ranges of numbers of equal width. If any number is unknown, one more bin after them holds those.
#[derive(Clone, Copy, Serialize)]
pub struct Bins {
    first: u64,
    last: u64,
    pub width: u64,
    known: usize,
    pub count: usize,
}

impl Bins {
    pub fn of(numbers: impl Iterator<Item = Option<u64>>, most: u64) -> Self {
        let (mut range, mut has_unknown) = (None::<(u64, u64)>, false);
        for number in numbers {
            match (number, range.unwrap_or((u64::MAX, 0))) {
                (Some(number), (low, high)) => range = Some((number.min(low), number.max(high))),
                (None, _) => has_unknown = true,
            }
        }
        let (first, last) = range.unwrap_or_default();
        // The width is a power of two, as the number of ranks on a host or in a process grid tends
        // to be.
        let width = ((last - first) / most + 1).next_power_of_two();
        let known = range.map_or(0, |_| ((last - first) / width + 1) as usize);
        Self { first, last, width, known, count: known + usize::from(has_unknown) }
    }

    /// Returns the bin of a number, which must be one of those that the bins were made from.
    pub fn index(&self, number: Option<u64>) -> usize {
        number
            .map_or(self.known, |number| (number.saturating_sub(self.first) / self.width) as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_share_a_bin_only_when_there_are_too_many() {
        let count = |numbers: std::ops::Range<u64>| Bins::of(numbers.map(Some), 128).count;
        assert_eq!([0..0, 0..1, 500..628, 0..129, 0..10_000].map(count), [0, 1, 128, 65, 79]);
    }

    #[test]
    fn the_extremes_and_the_unknown_have_their_bins() {
        let numbers = [Some(0), Some(u64::MAX), None];
        let bins = Bins::of(numbers.into_iter(), 128);
        assert_eq!((numbers.map(|number| bins.index(number)), bins.count), ([0, 127, 128], 129));
    }
}
