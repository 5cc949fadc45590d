//! How far a thread's accesses to an object stray within a short time, which tells how much of the
//! object it is working on.

use hashbrown::HashMap;

use crate::profile::memory::Object;
use crate::profile::{Id, Thread};

/// In this time, a loop that runs at the speed of memory gets through more than a cache holds.
const WINDOW_NS: u64 = 100_000_000;

const MAX_WINDOWS: usize = 1 << 16;

/// Each window has the address and the time of its first sample.
#[derive(Default)]
pub struct Distances(HashMap<(Id<Thread>, Id<Object>), (u64, u64)>);

impl Distances {
    /// Gives the distance of an access from the first of its window, unless it starts a window.
    pub fn of(
        &mut self,
        thread: Id<Thread>,
        object: Id<Object>,
        address: u64,
        time_ns: u64,
    ) -> Option<u64> {
        match self.0.get(&(thread, object)) {
            Some(&(first, since_ns)) if time_ns.saturating_sub(since_ns) < WINDOW_NS => {
                return Some(first.abs_diff(address));
            }
            None if self.0.len() >= MAX_WINDOWS => self.0.clear(),
            _ => {}
        }
        self.0.insert((thread, object), (address, time_ns));
        None
    }
}
