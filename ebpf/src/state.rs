//! What all programs share: settings, flags, losses and cookies.

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::generated::bpf_get_attach_cookie;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap};
use sonde_common::config::{Config, CookieKey, ROOT_PID_NAMESPACE, SHARED_COOKIE, State};
use sonde_common::loss::Loss;

use crate::helpers::{current_task, field};
use crate::maps::{self, Entries, fetch_add, growing, slot};

/// The loader overwrites this. It must not start as all zeroes: the linker merges equal constants, so
/// the empty value of any table with the same size would be overwritten with it.
#[unsafe(no_mangle)]
pub static CONFIG: Config = Config { pid_namespace: ROOT_PID_NAMESPACE, ..bytemuck::zeroed() };

/// Reads a field of `CONFIG`.
macro_rules! config {
    ($($field:ident).+) => {
        // SAFETY: a static is valid. The read is volatile because the loader overwrites it.
        unsafe { (&raw const $crate::state::CONFIG.$($field).+).read_volatile() }
    };
}
pub(crate) use config;

#[map]
static STATE: Array<u64> = Array::with_max_entries(State::SLOTS, 0);

#[map]
static LOSSES: Array<u64> = Array::with_max_entries(Loss::ALL.len() as u32, 0);

#[map]
static COOKIES: HashMap<CookieKey, u64> = growing();

#[inline(always)]
pub fn get(state: State) -> u64 {
    slot(&STATE, state as u32).map_or(0, |value| value.get())
}

#[inline(always)]
pub fn set(state: State) {
    if let Some(value) = slot(&STATE, state as u32) {
        value.set(1);
    }
}

#[inline(always)]
pub fn raise(state: State, least: u64) {
    if let Some(value) = slot(&STATE, state as u32) {
        maps::raise(value, least);
    }
}

/// Adds to a slot, and returns the sum.
#[inline(always)]
pub fn add(state: State, amount: u64) -> u64 {
    slot(&STATE, state as u32).map_or(0, |last| fetch_add(last, amount) + amount)
}

#[inline(always)]
pub fn count(state: State) -> u64 {
    add(state, 1)
}

/// Returns a number that no image or epoch has had.
#[inline(always)]
pub fn serial() -> u32 {
    count(State::Serial) as u32
}

#[inline(always)]
pub fn lose(loss: Loss) {
    lose_some(loss, 1);
}

/// Counts lost events. A negative number takes back what was no event after all.
#[inline(always)]
pub fn lose_some(loss: Loss, events: i64) {
    if let Some(count) = slot(&LOSSES, loss as u32) {
        fetch_add(count, events as u64);
    }
}

/// Counts a loss if a value is `None`.
pub trait OrLose {
    fn or_lose(self, loss: Loss) -> Self;
}

impl<T> OrLose for Option<T> {
    #[inline(always)]
    fn or_lose(self, loss: Loss) -> Self {
        if self.is_none() {
            lose(loss);
        }
        self
    }
}

#[inline(always)]
pub fn link_cookie(context: &impl EbpfContext) -> u64 {
    // SAFETY: the argument is the program's context.
    unsafe { bpf_get_attach_cookie(context.as_ptr()) }
}

/// Returns the cookie of the uprobe that was hit.
#[inline(always)]
pub fn cookie(context: &impl EbpfContext) -> Option<u64> {
    let link = link_cookie(context);
    if link & SHARED_COOKIE == 0 {
        return Some(link);
    }
    // While tracefs dispatches a hit, `utask->vaddr` points at a pointer to its `trace_uprobe`.
    let utask = field(current_task(), config!(offsets.task_utask));
    let probe = field(field(utask, config!(offsets.utask_vaddr)), 0);
    let file_offset = field(probe, config!(offsets.trace_uprobe_offset));
    COOKIES.entry(&CookieKey { link, file_offset }).map(|cookie| cookie.get())
}
