//! The padding between functions that no patch has taken yet.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::arch::patch::{JUMP_BYTES, SHORT_JUMP_REACH, Site, is_in_one_line};

/// The key is the start of a gap, and the value its end.
pub struct Gaps(BTreeMap<u64, u64>);

impl Gaps {
    pub fn new(gaps: &[Range<u64>]) -> Self {
        Self(gaps.iter().map(|gap| (gap.start, gap.end)).collect())
    }

    /// Returns the end of the free padding that follows a function's last instruction, or else 0.
    pub fn end_after(&self, function: &Range<u64>) -> u64 {
        self.0.get(&function.end).copied().unwrap_or(0)
    }

    /// Finds room for a long jump that a short one at `address` reaches. The gaps after later functions are
    /// left to those.
    pub fn near(&self, address: u64, function: &Range<u64>) -> Option<u64> {
        let from = address.checked_add(2)?;
        let reach = from.saturating_sub(SHORT_JUMP_REACH)..from.saturating_add(SHORT_JUMP_REACH);
        let gaps = self.0.range(reach.start.saturating_sub(SHORT_JUMP_REACH)..=function.end);
        let mut starts = gaps.flat_map(|(&start, &end)| {
            start.max(reach.start)..end.saturating_sub(JUMP_BYTES - 1).min(reach.end)
        });
        starts.find(|&start| is_in_one_line(start, JUMP_BYTES))
    }

    pub fn take_for(&mut self, site: &Site) {
        self.take(site.address..site.end());
        self.take(site.jump_address..site.jump_address.saturating_add(JUMP_BYTES));
    }

    fn take(&mut self, taken: Range<u64>) {
        let last = self.0.range(..taken.end).next_back();
        if let Some((&start, &end)) = last.filter(|&(_, &end)| end > taken.start) {
            self.0.remove(&start);
            self.0.extend(
                [(start, taken.start), (taken.end, end)]
                    .into_iter()
                    .filter(|(start, end)| start < end),
            );
        }
    }
}
