//! Adds the running thread's Python frames to its records.

use core::ops::ControlFlow;

use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, RingBuf};
use sonde_common::digest::digest;
use sonde_common::python::{Cursor, Interpreter, Line, Mark, Reader};
use sonde_common::sample::UserContext;
use sonde_common::shared::Shared;
use sonde_common::task::{Pid, Process};

use crate::helpers::{RingRecord, current_task, peek_user, repeat, typed_field};
use crate::maps::{growing, slot};
use crate::state::config;

const SENT_BITS: u32 = 16;
const STATE_BITS: u32 = 12;

#[map]
static PYTHON_PROCESSES: HashMap<Pid, Interpreter> = growing();

/// The lines have a ring of their own, so that each is there before the record that needs it. The loader
/// sets its size.
#[map]
static PYTHON_LINES: RingBuf = RingBuf::with_byte_size(4096, 0);

/// The ids of the lines that were sent lately.
#[map]
static PYTHON_SENT: Array<u64> = Array::with_max_entries(1 << SENT_BITS, 0);

/// The state that was last found for a thread with each hash. It is only a guess.
#[map]
static PYTHON_STATES: Array<u64> = Array::with_max_entries(1 << STATE_BITS, 0);

/// Reads memory without sleeping.
#[derive(Clone, Copy)]
struct Peeker;

impl Reader for Peeker {
    #[inline(always)]
    fn word(self, address: u64) -> u64 {
        let mut word = 0;
        peek_user(&mut word, address);
        word
    }

    #[inline(always)]
    fn repeat(rounds: u32, body: impl FnMut(u32) -> ControlFlow<()>) {
        repeat(rounds, body);
    }
}

#[inline(always)]
pub fn interpreter(process: &Shared<Process>) -> Option<&'static Interpreter> {
    // SAFETY: the kernel keeps an entry's memory until the program ends, and the collector replaces an entry
    // without changing it.
    unsafe { PYTHON_PROCESSES.get(process.pid.get()) }
}

#[inline(always)]
pub fn thread_pointer() -> u64 {
    typed_field(current_task(), config!(offsets.task_thread_pointer))
}

/// Goes to the running thread's innermost frame.
#[inline(never)]
pub fn start(process: &Shared<Process>, cursor: &mut Cursor) {
    cursor.next = 0;
    let Some(python) = interpreter(process) else { return };
    let hash = digest(process.image.get().0.into(), thread_pointer());
    let Some(known) = slot(&PYTHON_STATES, (hash >> (64 - STATE_BITS)) as u32) else { return };
    cursor.state = known.get();
    cursor.start(Peeker, python, thread_pointer());
    known.set(cursor.state);
}

/// Writes up to `room` marks after the [`UserContext`] at `offset`, whose cursor has been [started](start).
/// A shorter list ends in [`Mark::NONE`].
///
/// All frames of a program share 512 bytes of stack, and some of the callers need 320. So
/// this keeps next to nothing there.
#[inline(never)]
pub fn write_marks(process: &Shared<Process>, record: &mut RingRecord, offset: u32, room: u32) {
    repeat(room, move |index| {
        let python = interpreter(process);
        let user = record.part::<UserContext>(offset).map(|user| &raw mut user.cursor);
        // SAFETY: the cursor lasts as long as the record, and no other part of that overlaps it.
        let walk = python.zip(user.map(|cursor| unsafe { &mut *cursor }));
        let at = offset + size_of::<UserContext>() as u32 + index * size_of::<Mark>() as u32;
        let Some(own) = record.part::<Mark>(at) else { return ControlFlow::Break(()) };
        *own = Mark::NONE;
        let Some((python, cursor)) = walk else { return ControlFlow::Break(()) };
        *own = cursor.advance(Peeker, &python.layout, process.image.get().0.into());
        if let Some(id) = own.line() {
            send_once(id, process, python, cursor);
        }
        if *own == Mark::NONE { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
}

/// A line that cannot be sent now is tried again at the next record that has it.
#[inline(always)]
fn send_once(id: u64, process: &Shared<Process>, python: &Interpreter, at: &Cursor) -> Option<()> {
    let index = (id >> 32) as u32 % (1 << SENT_BITS);
    let sent = slot(&PYTHON_SENT, index).filter(|sent| sent.get() != id)?;
    RingRecord::submit(
        &PYTHON_LINES,
        size_of::<Line>() as u32,
        BPF_RB_NO_WAKEUP.into(),
        |record| {
            let line: &mut Line = record.part(0)?;
            (line.id, line.pid) = (id, process.pid.get());
            line.fill(Peeker, &python.layout, at)
        },
    )?;
    sent.set(id);
    Some(())
}
