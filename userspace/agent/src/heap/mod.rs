//! Tracks heap blocks in a [table](sonde_common::heap).
//!
//! The collector copies the agent into the process for this, with no help from the dynamic loader. So
//! the process's heap, descriptors and list of libraries stay as they would be without sonde. The price
//! is that its unwinder does not know the agent's frames, so no exception may pass through them.

mod blocks;
mod memo;
mod python;
mod setup;
mod sites;
mod table;
mod thread;

use sonde_common::arch::{FRAME_REGISTERS, restricts_process};
use sonde_common::heap::{Block, Function, Signature};

use self::table::Table;
use self::thread::Thread;

/// A call this far down the stack from a running one is inside it.
const MAX_NESTING_BYTES: u64 = 64 << 10;

/// The agent times its own work at one allocation in this many.
const TIMED_EVERY: u64 = 64;

/// A thread that took longer than this has lost its CPU meanwhile.
const MAX_OWN_NS: u64 = 30_000;

pub struct Call<'a> {
    pub function: &'a Function,
    /// No allocator takes more.
    pub arguments: [u64; 3],
    /// The registers with which a walk up the stack starts.
    pub registers: [u64; FRAME_REGISTERS],
}

/// Returns the call's result, or `None` if the wrapper must pass the call on.
#[inline(always)]
pub fn handle(call: &Call) -> Option<u64> {
    let [first, second, third] = call.arguments;
    let (bytes, old_address) = match call.function.signature {
        Signature::MALLOC | Signature::NEW => (first, 0),
        Signature::CALLOC => (first.checked_mul(second)?, 0),
        Signature::REALLOC => (second, first),
        Signature::MEMALIGN => (second, 0),
        Signature::POSIX_MEMALIGN => (third, 0),
        Signature::FREE => return free(first).and(None),
        signature => {
            let number = (signature == Signature::SYSCALL).then_some(first);
            let option = if number.is_some() { second } else { first };
            return restricts_process(number, option).then(setup::bar).and(None);
        }
    };
    let is_tracked = bytes >= setup::settings().least_bytes.get();
    let table = if is_tracked { setup::table_for(bytes) } else { setup::table() }?;
    (is_tracked || blocks::find(table, old_address).is_some()).then_some(())?;
    allocate(table, call, is_tracked.then_some(bytes), old_address)
}

#[inline(always)]
fn free(address: u64) -> Option<()> {
    let table = setup::table()?;
    let block = blocks::take(table, address)?;
    blocks::release(table, Thread::current(table)?, block);
    Some(())
}

/// Makes the call. `bytes` is `None` if the new block is too small to track.
#[inline(never)]
fn allocate(table: Table, call: &Call, bytes: Option<u64>, old_address: u64) -> Option<u64> {
    let (thread, frame) = (Thread::current(table).or_else(|| table.lose())?, call.registers[0]);
    // Allocators call each other, and the outermost call is the program's.
    if (1..MAX_NESTING_BYTES).contains(&thread.running.get().wrapping_sub(frame)) {
        return None;
    }
    thread.shared.allocations.add(1);
    let is_timed = thread.shared.allocations.get().is_multiple_of(TIMED_EVERY);
    let lap_ns = || if is_timed { thread.now_ns() } else { 0 };

    let born_ns = thread.now_ns();
    let site = bytes.and_then(|bytes| sites::find(table, thread, call.registers, bytes));
    // Another thread can get the old block's address before `realloc` has returned.
    let old = blocks::take(table, old_address);
    thread.running.set(frame);
    let called_ns = lap_ns();
    let (result, address) = call.make();
    let returned_ns = lap_ns();
    thread.running.set(0);

    match old {
        Some(old) if address == 0 && call.arguments[1] != 0 => {
            blocks::put(table, thread, old);
        }
        Some(old) => blocks::release(table, thread, old),
        None => {}
    }
    if let Some(bytes) = bytes.filter(|_| address != 0) {
        let add = |site| blocks::add(table, thread, Block { address, bytes, born_ns, site });
        site.and_then(add).or_else(|| table.lose());
    }
    if is_timed {
        let own_ns = called_ns.saturating_sub(born_ns) + lap_ns().saturating_sub(returned_ns);
        thread.shared.own_ns.add(own_ns.min(MAX_OWN_NS) * TIMED_EVERY);
    }
    // An `operator new` that has failed runs once more, and throws with the agent off the stack.
    (address != 0 || call.function.signature != Signature::NEW).then_some(result)
}

impl Call<'_> {
    /// Returns the function's result, and the address of the new block or 0.
    #[inline(always)]
    fn make(&self) -> (u64, u64) {
        let (Function { original, signature, without_throw, .. }, [first, second, third]) =
            (*self.function, self.arguments);
        let code = if signature == Signature::NEW { without_throw } else { original };
        // SAFETY: the function takes up to three words and does not unwind. `operator new` never reads
        // its `nothrow_t`.
        let result = unsafe {
            core::mem::transmute::<u64, extern "C" fn(u64, u64, u64) -> u64>(code)(
                first, second, third,
            )
        };
        let address = match signature {
            // SAFETY: the function has just stored the address there.
            Signature::POSIX_MEMALIGN if result as u32 == 0 => unsafe {
                (first as *const u64).read_unaligned()
            },
            Signature::POSIX_MEMALIGN => 0,
            _ => result,
        };
        (result, address)
    }
}
