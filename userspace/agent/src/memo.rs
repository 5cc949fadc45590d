//! Remembers what the accounting made of a call, for the next one with the same site and arguments.
//!
//! Most calls are repeats, and working out their bytes, bin and peer again would take longer than
//! the rest of the agent's work. A memo has all that the result came from, so it is used only where
//! the accounting would come to the same.

use bytemuck::{Pod, Zeroable};
use sonde_common::mpi::accounting::Repeat;
use sonde_common::mpi::traffic::MessageTotals;
use sonde_common::mpi::{Call, MAX_ARGUMENTS, SiteSums};

use crate::frame::Frame;
use crate::host::Agent;

const MEMO_BITS: u32 = 6;

/// Enough to find the size of a type and of a communicator.
const MAX_READS: usize = 4;

/// The callers, the function, the arguments that decide the bytes and the peer, and whether the call
/// is counted. The rest is covered by [`Slot::changes`](sonde_common::agent::Slot::changes).
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Inputs([u64; 9]);

impl Inputs {
    #[inline(always)]
    pub fn of(agent: Agent, frame: &Frame, call: &Call) -> Self {
        let (recipe, function) =
            (&frame.function.recipe, core::ptr::from_ref(frame.function).addr() as u64);
        let at = |position: u8| frame.arguments[usize::from(position) % MAX_ARGUMENTS];
        let (count, datatype) = (at(recipe.amount.count_at), at(recipe.amount.type_at));
        let (buffer, peer, comm) = (at(recipe.buffer_at), at(recipe.peer_at), at(recipe.comm_at));
        let state = u64::from(agent.slot().changes) * 2 + call.counted;
        Self([
            call.site.return_address,
            call.site.callers,
            peer,
            count,
            function,
            datatype,
            comm,
            buffer,
            state,
        ])
    }

    #[inline(always)]
    fn index(&self) -> usize {
        let [return_address, callers, peer, count, ..] = self.0;
        let mixed =
            (return_address ^ callers ^ peer << 20 ^ count << 34).wrapping_mul(crate::trie::ODD);
        (mixed >> (u64::BITS - MEMO_BITS)) as usize
    }
}

/// What the accounting has looked at and written to for one call.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Trace {
    /// The addresses of the entries of its site, its bin and its peer, or 0.
    pub entries: [u64; 3],
    /// How many reads there were. It is more than [`MAX_READS`] if the call must not be repeated.
    length: u64,
    /// Each is an address, and the word that was there.
    reads: [[u64; 2]; MAX_READS],
}

impl Trace {
    pub fn start(&mut self) {
        (self.entries, self.length) = ([0; 3], 0);
    }

    #[inline(always)]
    pub fn add_read(&mut self, address: u64, bytes: &[u8]) {
        // Fewer bytes may be the last of their page, so they are read again as a word that ends there.
        let address = address.wrapping_add(bytes.len() as u64).wrapping_sub(8);
        let is_in_page =
            bytes.len() == 8 || address % crate::arch::PAGE_BYTES <= crate::arch::PAGE_BYTES - 8;
        match self.reads.get_mut(self.length as usize).filter(|_| is_in_page && bytes.len() <= 8) {
            // SAFETY: the word lies in a page that has just been read.
            Some(read) => {
                (*read, self.length) = ([address, unsafe { word_at(address) }], self.length + 1)
            }
            None => self.spoil(),
        }
    }

    pub fn spoil(&mut self) {
        self.length = MAX_READS as u64 + 1;
    }
}

/// # Safety
///
/// It can be read.
#[inline(always)]
unsafe fn word_at(address: u64) -> u64 {
    // SAFETY: the caller vouches for it.
    unsafe { (address as *const u64).read_unaligned() }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Memo {
    inputs: Inputs,
    bytes: i64,
    trace: Trace,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Memos([Memo; 1 << MEMO_BITS]);

impl Memos {
    /// After the accounting has dealt with a call that succeeded and was counted.
    pub fn keep(&mut self, inputs: &Inputs, bytes: i64, trace: &Trace) {
        if trace.length <= MAX_READS as u64 && trace.entries[0] != 0 {
            self.0[inputs.index()] = Memo { inputs: *inputs, bytes, trace: *trace };
        }
    }

    /// What the accounting would make of a call that has succeeded, if that is known.
    #[inline(always)]
    pub fn find(&self, inputs: &Inputs) -> Option<Repeat<'static>> {
        let Memo { inputs: known, bytes, trace } = &self.0[inputs.index()];
        if known.0.iter().zip(inputs.0).any(|(&known, own)| known != own) {
            return None;
        }
        // SAFETY: each read is the one that the accounting would make next, after a call with the
        // same arguments and with the same results so far. The entries are records of this thread.
        unsafe {
            for (index, &[address, word]) in (0..).zip(&trace.reads) {
                if index == trace.length {
                    break;
                }
                (word_at(address) == word).then_some(())?;
            }
            let ([site, size, peer], tally) =
                (trace.entries, |address| (address as *mut MessageTotals).as_mut());
            Some(Repeat {
                bytes: *bytes,
                site: (site as *mut SiteSums).as_mut()?,
                size: tally(size),
                peer: tally(peer),
            })
        }
    }
}
