//! Learns which pages of a large stack hold what unwinding needs, and asks for them in later samples.
//!
//! A sample that stops at a large frame, or at a signal handler's own stack, shows one more such page. A program comes back to the same
//! depths again and again, so after a few samples its stacks are whole.

use bytemuck::Zeroable;
use hashbrown::HashMap;
use sonde_common::sample::{FAR_PAGE_BYTES, INTERRUPTED_PAGE, LEARNED_PAGES, LearnedPages};
use sonde_common::task::Pid;

use crate::kernel::map::Map;

/// The address of a word for want of which a walk has stopped.
#[derive(Clone, Copy)]
pub enum Missed {
    PastLargeFrame(u64),
    /// The word is on the stack that a signal has interrupted, and the handler may have another.
    PastSignal(u64),
}

pub struct LargeFrames {
    /// The eBPF programs read this, if there are any.
    requests: Option<Map<Pid, LearnedPages>>,
    /// The key is a process and one of its threads. The count goes on once the oldest pages make room.
    learned: HashMap<(Pid, Pid), LearnedPages>,
    has_learned: bool,
}

impl LargeFrames {
    pub fn new(requests: Option<Map<Pid, LearnedPages>>) -> Self {
        Self { requests, learned: HashMap::new(), has_learned: false }
    }

    pub(super) fn learn(&mut self, thread: (Pid, Pid), missed: Missed) {
        let page = |address: u64| address - address % FAR_PAGE_BYTES as u64;
        match missed {
            Missed::PastLargeFrame(address) => self.request(thread, page(address)),
            Missed::PastSignal(address) => self.request(thread, page(address) | INTERRUPTED_PAGE),
        }
    }

    fn request(&mut self, thread: (Pid, Pid), page: u64) {
        let pages = self.learned.entry(thread).or_insert_with(LearnedPages::zeroed);
        if pages.addresses.contains(&page) {
            return;
        }
        pages.addresses[pages.count as usize % LEARNED_PAGES] = page;
        pages.count += 1;
        self.has_learned |= pages.count <= LEARNED_PAGES as u64;
        // If the map is full, the thread's stacks stay truncated, and the report says so.
        let _ = self.requests.as_ref().map(|requests| requests.insert(thread.1, *pages));
    }

    /// Tells whether a page has been learned since the last call, so that the next may soon be.
    pub(super) fn has_learned(&mut self) -> bool {
        std::mem::take(&mut self.has_learned)
    }

    pub(super) fn retain(&mut self, is_alive: impl Fn(&(Pid, Pid)) -> bool) {
        for ((_, thread), _) in self.learned.extract_if(|thread, _| !is_alive(thread)) {
            self.requests.iter().for_each(|requests| requests.remove(thread));
        }
    }
}
