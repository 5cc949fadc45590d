//! What the wrapper keeps on the stack while a call runs.
//!
//! All that a call needs at its return is here. So it returns rightly even if a user-level thread has
//! run other calls meanwhile, or has moved to another thread.

use core::mem::MaybeUninit;

use sonde_common::agent::{Function, Library, SLOTS};
use sonde_common::mpi::accounting::CallView;
use sonde_common::mpi::{Arguments, Call};

use crate::host::Agent;

#[repr(C)]
pub struct Frame {
    pub arguments: Arguments,
    pub function: &'static Function,
    /// One bit for each slot whose entry in `calls` is set.
    pub slots: u64,
    pub thread_pointer: u64,
    calls: [MaybeUninit<RunningCall>; SLOTS],
}

/// A call, as one recording sees it.
#[derive(Clone, Copy)]
pub struct RunningCall {
    pub call: Call,
    pub agent: Agent,
    pub generation: u32,
    /// The time at which the agent began its work on the call, or 0 if it does not time that work.
    pub entered_ns: u64,
}

impl Frame {
    #[inline(always)]
    pub fn library(&self) -> &'static Library {
        // SAFETY: the collector wrote it before the function, into memory that is never unmapped.
        unsafe { &*(self.function.library as *const Library) }
    }

    #[inline(always)]
    pub fn view<'a>(&'a self, host: Agent, call: &'a Call) -> CallView<'a, Agent> {
        let (recipe, layout) = (&self.function.recipe, &self.library().layout);
        CallView { host, call, arguments: &self.arguments, recipe, layout }
    }

    /// Stores the call for one slot, field by field. A plain assignment goes by way of a copy,
    /// which is read in wider pieces than it was written in. The processor then stalls for longer
    /// than the rest of the entry takes.
    #[inline(always)]
    pub fn keep(&mut self, slot: usize, running: RunningCall) {
        let (to, Call { frame, start_ns, site, bias, counted }) =
            (self.calls[slot % SLOTS].as_mut_ptr(), running.call);
        // SAFETY: `to` has room for a `RunningCall`, and each of its fields is written.
        unsafe {
            let words = (&raw mut (*to).call.site).cast::<u64>();
            for (index, word) in bytemuck::cast::<_, [u64; 4]>(site).into_iter().enumerate() {
                words.add(index).write_volatile(word);
            }
            ((*to).call.frame, (*to).call.start_ns) = (frame, start_ns);
            ((*to).call.bias, (*to).call.counted) = (bias, counted);
            ((*to).agent, (*to).generation, (*to).entered_ns) =
                (running.agent, running.generation, running.entered_ns);
        }
        self.slots |= 1 << (slot % SLOTS);
    }

    #[inline(always)]
    pub fn running(&self, slot: usize) -> Option<&RunningCall> {
        // SAFETY: `keep` sets the bit after it has filled in the entry.
        (self.slots >> (slot % SLOTS) & 1 != 0)
            .then(|| unsafe { self.calls[slot % SLOTS].assume_init_ref() })
    }
}
