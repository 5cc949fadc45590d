//! Adds the running thread's Python frames to its records.

use core::ops::ControlFlow;

use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, RingBuf};
use bytemuck::Zeroable;
use sonde_common::digest::digest;
use sonde_common::python::{Cursor, Interpreter, Line, Mark, Reader};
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
    #[inline(never)]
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

/// Writes up to `room` marks from `offset` on. A shorter list ends in [`Mark::NONE`].
#[inline(never)]
pub fn write_marks(process: &Shared<Process>, record: &mut RingRecord, offset: u32, room: u32) {
    let Some(python) = interpreter(process) else {
        record.part(offset).into_iter().for_each(|first| *first = Mark::NONE);
        return;
    };
    let hash = digest(process.image.get().0.into(), thread_pointer());
    let Some(known) = slot(&PYTHON_STATES, (hash >> (64 - STATE_BITS)) as u32) else { return };
    let mut cursor = Cursor::zeroed();
    cursor.state = known.get();
    cursor.start(Peeker, python, thread_pointer());
    known.set(cursor.state);
    repeat(room, move |index| {
        let mark = cursor.advance(Peeker, &python.layout, process.image.get().0.into());
        if let Some(own) = record.part(offset + index * size_of::<Mark>() as u32) {
            *own = mark;
        }
        if let Some(id) = mark.line() {
            send_once(id, process, python, &cursor);
        }
        if mark == Mark::NONE { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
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
