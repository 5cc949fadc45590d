//! Remembers a thread's last walks up its stack. To see that the same return addresses are in the same
//! places takes a fraction of the time of a walk, each step of which waits for the one before.

use bytemuck::Zeroable;
use sonde_common::heap::MAX_CALLERS;
use sonde_common::shared::Field;

#[repr(C)]
#[derive(Zeroable)]
pub struct Memos([Memo; 8]);

#[repr(C)]
#[derive(Zeroable)]
pub struct Memo {
    /// The walk started at this frame, and with this seed for its digest.
    frame: Field<u64>,
    seed: Field<u64>,
    site: Field<u64>,
    /// Each is an address on the stack, and the return address that was there. The list ends at a 0.
    slots: [[Field<u64>; 2]; MAX_CALLERS],
}

impl Memos {
    #[inline(always)]
    pub fn of(&self, frame: u64, return_address: u64) -> &Memo {
        let hash = (frame ^ return_address).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        &self.0[(hash >> 61) as usize % self.0.len()]
    }
}

impl Memo {
    /// Returns the site, if a walk from `frame` would find what this one did.
    #[inline(always)]
    pub fn site(&self, frame: u64, seed: u64, read: impl Fn(u64) -> Option<u64>) -> Option<u64> {
        (self.frame.get() == frame && self.seed.get() == seed).then_some(())?;
        let mut slots = self.slots.iter().take_while(|[address, _]| address.get() != 0);
        slots
            .all(|[address, word]| read(address.get()) == Some(word.get()))
            .then(|| self.site.get())
    }

    /// Notes the step with this index of a new walk. The memo is void until that is finished.
    #[inline(always)]
    pub fn note(&self, index: usize, address: u64, return_address: u64) {
        self.frame.set(0);
        for (slot, words) in self.slots.iter().skip(index).zip([[address, return_address], [0; 2]])
        {
            slot.iter().zip(words).for_each(|(field, word)| field.set(word));
        }
    }

    #[inline(always)]
    pub fn finish(&self, frame: u64, seed: u64, site: u64) {
        self.frame.set(frame);
        self.seed.set(seed);
        self.site.set(site);
    }
}
