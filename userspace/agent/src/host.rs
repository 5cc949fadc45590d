//! Gives the MPI accounting a clock, the process's memory, and a slot of the shared file.

use core::ops::ControlFlow;
use core::sync::atomic::{AtomicI64, AtomicU64, Ordering};

use bytemuck::Pod;
use sonde_common::agent::{Claim, FIRST_RECORD, Header, KINDS, SLOTS, Slot, THREAD_KIND};
use sonde_common::loss::Loss;
use sonde_common::mpi::Options;
use sonde_common::mpi::accounting::Host;
use sonde_common::mpi::frames::{UnwindRequest, UnwindRule};
use sonde_common::mpi::layout::Memory;
use sonde_common::mpi::tables::Key;
use sonde_common::task::Pid;

use crate::arena::Arena;
use crate::setup::Root;
use crate::thread::{PRIVATE_TABLES, Thread};
use crate::trie::{Roots, Trie, atomic};
use crate::{arch, setup, system};

/// A collector that lives but does not answer, as when it is stopped, is waited for this long.
const PATIENCE_NS: u64 = 3_000_000_000;

/// No page below this is ever mapped. A handle that is a small constant, or a null pointer in an
/// object that the library has not set up, leads there.
const LOWEST_ADDRESS: u64 = 0x1_0000;

/// What lies before the records of a slot.
#[repr(C)]
struct Head {
    slot: Slot,
    roots: [Roots; KINDS],
}

const _: () = assert!(size_of::<Head>() <= FIRST_RECORD as usize);

/// A bit for each slot that may have a recording.
#[inline(always)]
pub fn open_slots(header: *mut Header) -> u32 {
    // SAFETY: the header is never unmapped.
    unsafe { atomic(&raw mut (*header).open) }.load(Ordering::Acquire) % (1 << SLOTS)
}

/// The generation of the recording that counts in a slot, or 0 if none does.
#[inline(always)]
pub fn generation(header: *mut Header, slot: usize) -> u32 {
    // SAFETY: the header is never unmapped, and a claim is an aligned word.
    let word = unsafe { AtomicU64::from_ptr((&raw mut (*header).claims[slot % SLOTS]).cast()) };
    let claim: Claim = bytemuck::cast(word.load(Ordering::Acquire));
    if claim.has_owner() { claim.generation } else { 0 }
}

/// One thread in one recording.
#[derive(Clone, Copy)]
pub struct Agent {
    arena: Arena,
    thread: *mut Thread,
}

impl Agent {
    /// For the calling thread.
    #[inline(always)]
    pub fn of(root: &'static Root, slot: usize) -> Option<Self> {
        let arena = root.views[slot % SLOTS].arena();
        let mut agent = Self { arena, thread: core::ptr::null_mut() };
        let key = arch::thread_pointer();
        agent.thread =
            agent.trie(THREAD_KIND).find(&key).or_else(|| Self::add_thread(arena, key))?;
        Some(agent)
    }

    /// The same, unless that takes a call.
    #[inline(always)]
    pub fn known(root: &'static Root, slot: usize) -> Option<Self> {
        let agent = Self { arena: root.views[slot % SLOTS].arena(), thread: core::ptr::null_mut() };
        let trie = Trie { is_near: true, ..agent.trie(THREAD_KIND) };
        Some(Self { thread: trie.find(&arch::thread_pointer())?, ..agent })
    }

    /// Like [`Host::find`], unless that takes a call.
    #[inline(always)]
    pub fn find_near<K: Key>(self, key: &K) -> Option<&'static mut K::Value> {
        Trie { is_near: true, ..self.trie(K::TABLE as usize) }.find(key)
    }

    /// The agent's own work on a call has taken this long. It times a thread's first calls, and then
    /// few. A far longer time was an interruption or a page fault, and is not that of every call.
    #[cold]
    pub fn measured(self, time_ns: u64) {
        const EVERY: u64 = 251;
        let thread = self.thread();
        let meter = &mut thread.shared.activity.meter;
        let weight = if meter.calls + meter.polls < EVERY { 1 } else { EVERY };
        thread.until_measured = weight - 1;
        if time_ns < 2000 + 100 * self.slot().clock.reading_ns {
            (meter.measured, meter.measured_ns) =
                (meter.measured + weight, meter.measured_ns + time_ns * weight);
        }
    }

    #[cold]
    #[inline(never)]
    fn add_thread(arena: Arena, key: u64) -> Option<&'static mut Thread> {
        let agent = Self { arena, thread: core::ptr::null_mut() };
        let Some(thread): Option<&mut Thread> = agent.trie(THREAD_KIND).insert(&key, None) else {
            agent.lose(Loss::MpiThread);
            return None;
        };
        let activity = &mut thread.shared.activity;
        (activity.tid, activity.image) = (Pid(system::thread_id()), agent.slot().process.image);
        activity.id = increment(&mut agent.slot().newcomers);
        Some(thread)
    }

    #[inline(always)]
    pub fn slot(self) -> &'static mut Slot {
        // SAFETY: the first view is never unmapped, and any bytes make a `Slot`. Threads change its
        // words one at a time, as they do those of an eBPF map's value.
        unsafe { &mut *(self.arena.base() as *mut Slot) }
    }

    #[inline(always)]
    pub fn thread(self) -> &'static mut Thread {
        // SAFETY: records never move, and no other thread of the target uses this one.
        unsafe { &mut *self.thread }
    }

    #[inline(always)]
    fn trie(self, kind: usize) -> Trie {
        let is_private = kind < PRIVATE_TABLES;
        let roots = if is_private {
            &raw mut self.thread().roots[kind % PRIVATE_TABLES]
        } else {
            // SAFETY: the first view starts with a `Head`.
            unsafe { &raw mut (*(self.arena.base() as *mut Head)).roots[kind % KINDS] }
        };
        Trie { arena: self.arena, roots, kind, is_private, is_near: false }
    }

    /// No memo from before now is used.
    pub fn note_change(self) {
        increment(&mut self.slot().changes);
    }

    /// A negative number takes back what was no loss after all.
    #[cold]
    pub fn lose_some(self, loss: Loss, events: i64) {
        if let Some(count) = self.slot().losses.get_mut(loss as usize) {
            // SAFETY: a reference is valid and aligned.
            unsafe { AtomicI64::from_ptr(count) }.fetch_add(events, Ordering::Relaxed);
        }
    }

    /// Whether the answer came while the recording lasted.
    fn wait_for_answer(self) -> Option<()> {
        let (header, slot) = (setup::root()?.1, self.arena.slot()? % SLOTS);
        let thread = &mut self.thread().shared;
        // SAFETY: all four are in shared memory.
        let [asked, answered, questions, answers] = unsafe {
            let (questions, answers) =
                (&raw mut (*header).questions[slot], &raw mut (*header).answers[slot]);
            [&raw mut thread.asked, &raw mut thread.answered, questions, answers]
                .map(|at| atomic(at))
        };
        let (recording, start_ns) = (generation(header, slot), thread.question.time_ns);
        let number = asked.fetch_add(1, Ordering::AcqRel).wrapping_add(1);
        questions.fetch_add(1, Ordering::AcqRel);
        system::wake(questions);
        while recording != 0 && generation(header, slot) == recording {
            let (seen, waited_ns) =
                (answers.load(Ordering::Acquire), self.now_ns().saturating_sub(start_ns));
            let is_answered = answered.load(Ordering::Acquire) == number;
            if is_answered || waited_ns > PATIENCE_NS {
                self.slot().no_answers |= u32::from(!is_answered);
                self.slot().waits += 1;
                self.slot().waited_ns += waited_ns;
                return is_answered.then_some(());
            }
            system::wait(answers, seen, 10_000_000);
        }
        None
    }
}

/// Gives the new value.
fn increment(counter: &mut u32) -> u32 {
    // SAFETY: every counter is in shared memory.
    unsafe { atomic(counter) }.fetch_add(1, Ordering::AcqRel).wrapping_add(1)
}

impl Memory for Agent {
    #[inline(always)]
    fn read<T: Pod>(self, address: u64) -> Option<T> {
        let is_readable = address >= LOWEST_ADDRESS
            && (self.thread().trusts_library != 0
                || self.thread().pages.cover(address, size_of::<T>() as u64));
        // SAFETY: either the kernel or the library has read there, and any bytes make a `T`.
        let value = is_readable.then(|| unsafe { (address as *const T).read_unaligned() });
        match &value {
            Some(value) => self.thread().trace.add_read(address, bytemuck::bytes_of(value)),
            None => self.thread().trace.spoil(),
        }
        value
    }
}

impl Host for Agent {
    #[inline(always)]
    fn now_ns(self) -> u64 {
        self.thread().anchor.now_ns(&self.slot().clock)
    }

    #[inline(always)]
    fn options(self) -> Options {
        self.slot().options
    }

    #[inline(always)]
    fn repeat(rounds: u32, body: impl FnMut(u32) -> ControlFlow<()>) -> bool {
        let _ = (0..rounds).try_for_each(body);
        true
    }

    #[inline(always)]
    fn find<K: Key>(self, key: &K) -> Option<&'static mut K::Value> {
        self.trie(K::TABLE as usize).find(key)
    }

    #[inline(always)]
    fn find_or<K: Key>(self, key: &K, fresh: &K::Value) -> Option<&'static mut K::Value> {
        let value = self
            .find(key)
            .or_else(|| self.trie(K::TABLE as usize).insert(&{ *key }, Some(fresh)))?;
        if let Some(entry) = self.thread().trace.entries.get_mut(K::TABLE as usize) {
            *entry = core::ptr::from_mut(value) as u64;
        }
        Some(value)
    }

    #[inline(always)]
    fn add(figure: &mut u64, amount: u64) {
        *figure = figure.wrapping_add(amount);
    }

    #[cold]
    #[inline(never)]
    fn ask(self, question: &UnwindRequest, _: u64) -> Option<&'static mut UnwindRule> {
        if self.slot().no_answers != 0 {
            return None;
        }
        self.thread().shared.question = UnwindRequest { time_ns: self.now_ns(), ..*question };
        self.wait_for_answer()?;
        let step = self.find_or(&question.key, &self.thread().shared.answer);
        self.slot().no_answers |= u32::from(step.is_none());
        step
    }

    fn new_epoch(self) -> u32 {
        self.note_change();
        increment(&mut self.slot().last_epoch)
    }

    fn announce_rank(self) {
        increment(&mut self.slot().newcomers);
    }

    fn lose(self, loss: Loss) {
        self.lose_some(loss, 1);
        if !self.thread.is_null() {
            self.thread().trace.spoil();
        }
    }

    #[inline(always)]
    fn has_own_fortran_sizes(self) -> bool {
        self.slot().own_fortran_sizes != 0
    }
}
