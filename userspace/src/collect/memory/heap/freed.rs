//! The blocks that a process has freed since the samples that are still to be read.

use std::time::{Duration, Instant};

use sonde_common::heap::{Block, FreedBlock, MAX_RING_CAPACITY};

use crate::target::agent::heap::table::Table;

/// Most blocks that are freed have lived no longer, so a search for one need look only so far ahead.
const SHORT_LIFE_NS: u64 = 1_000_000;

/// The rings are read again no sooner than after this many times what it took to find them unchanged.
const REST_FACTOR: u32 = 8;

#[derive(Default)]
pub struct Freed {
    /// These are in the order of the table's threads.
    threads: Vec<FreedByThread>,
    long_lived: Vec<FreedBlock>,
    /// No sample is older than this.
    since_ns: u64,
    rests_until: Option<Instant>,
    /// Some blocks that were freed before this time have been overwritten unread.
    pub forgotten_ns: u64,
    /// A ring is filling so fast that it should be read more often.
    pub is_filling: bool,
}

#[derive(Default)]
struct FreedByThread {
    /// This many of the thread's blocks have been read.
    read: u64,
    /// These are in the order in which they were freed.
    short_lived: Vec<FreedBlock>,
}

pub fn holds(block: &Block, address: u64, time_ns: u64) -> bool {
    address.wrapping_sub(block.address) < block.bytes && block.born_ns <= time_ns
}

impl Freed {
    /// The next samples are from this time on.
    pub fn forget_before(&mut self, time_ns: u64) {
        (self.since_ns, self.rests_until) = (time_ns, None);
        let lists = self.threads.iter_mut().map(|own| &mut own.short_lived);
        lists
            .chain([&mut self.long_lived])
            .for_each(|list| list.retain(|own| own.freed_ns >= time_ns));
    }

    pub fn find(&mut self, table: &Table, address: u64, time_ns: u64) -> Option<Block> {
        self.search(address, time_ns).or_else(|| {
            self.rests_until.is_none_or(|end| Instant::now() >= end).then(|| self.read(table))?;
            self.search(address, time_ns)
        })
    }

    fn search(&self, address: u64, time_ns: u64) -> Option<Block> {
        let soon = self.threads.iter().flat_map(|FreedByThread { short_lived, .. }| {
            let later = &short_lived[short_lived.partition_point(|own| own.freed_ns < time_ns)..];
            later.iter().take_while(|own| own.freed_ns <= time_ns.saturating_add(SHORT_LIFE_NS))
        });
        let mut all = soon.chain(&self.long_lived).filter(|own| own.freed_ns >= time_ns);
        all.find(|own| holds(&own.block, address, time_ns)).map(|own| own.block)
    }

    fn read(&mut self, table: &Table) {
        let start = Instant::now();
        let heads: Vec<_> = table.threads.iter().map(|&node| table.thread(node)).collect();
        let rest: Duration = start.elapsed() * REST_FACTOR;
        self.threads.resize_with(heads.len(), FreedByThread::default);
        for (own, head) in self.threads.iter_mut().zip(heads) {
            let Some(head) = head.filter(|head| head.freed != own.read) else { continue };
            let new = table.freed(&head, own.read);
            let unread = head.freed.saturating_sub(std::mem::replace(&mut own.read, head.freed));
            if let Some(oldest) = new.first().filter(|_| unread > new.len() as u64) {
                self.forgotten_ns = self.forgotten_ns.max(oldest.freed_ns);
            }
            self.is_filling |= new.iter().filter(|own| own.freed_ns >= self.since_ns).count()
                > MAX_RING_CAPACITY as usize / 16;
            for freed in new.into_iter().filter(|own| own.freed_ns >= self.since_ns) {
                match freed.freed_ns.saturating_sub(freed.block.born_ns) {
                    ..=SHORT_LIFE_NS => own.short_lived.push(freed),
                    _ => self.long_lived.push(freed),
                }
            }
            // The thread may have overwritten the oldest while they were being read.
            own.short_lived.sort_by_key(|own| own.freed_ns);
        }
        self.rests_until = Some(Instant::now() + rest);
    }
}
