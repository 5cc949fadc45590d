//! Reads the frames that a thread has in CPython. The eBPF programs, the agent and the collector all run
//! this code.
//!
//! A [`Cursor`] turns each frame into a [`Mark`], which takes a few loads. By the time that the collector
//! reads a mark, its code object may have been freed and its process may have ended. So a host that meets a
//! mark for the first time fills in a [`Line`] there and then, and hands that over too.

mod cursor;
mod line;

use core::ops::ControlFlow;

use bytemuck::{Pod, Zeroable};

pub use self::cursor::Cursor;
pub use self::line::{Line, Text};
use crate::shared::shareable_as_whole;

/// The memory of a process that runs Python.
pub trait Reader: Copy {
    /// Returns the word at an aligned address, or 0 if there is none.
    fn word(self, address: u64) -> u64;

    /// Like [`Self::word`], for memory that may have been unmapped since it was last read.
    #[inline(always)]
    fn doubtful_word(self, address: u64) -> u64 {
        self.word(address)
    }

    /// Runs a loop whose length is not known beforehand.
    #[inline(always)]
    fn repeat(rounds: u32, body: impl FnMut(u32) -> ControlFlow<()>) {
        let _ = (0..rounds).try_for_each(body);
    }
}

/// Returns the bytes from a field of a structure up to the end of their word. The field is in the lowest.
#[inline(always)]
fn field(reader: impl Reader, structure: u64, offset: u16) -> u64 {
    let address = structure.wrapping_add(offset.into());
    reader.word(address & !7) >> (8 * (address & 7))
}

/// Where a process has CPython. It is the value of `PYTHON_PROCESSES`, whose key is a process id.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Interpreter {
    /// The address of the pointer to the newest `PyInterpreterState`, or 0 in a process without Python.
    pub list: u64,
    /// These are the start and the end of the binary.
    pub extent: [u64; 2],
    pub layout: Layout,
}

/// Where one build of CPython keeps its fields. Each name starts with that of the structure.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Layout {
    /// This is the 12 of 3.12.
    pub minor: u16,
    pub interpreter_next: u16,
    pub interpreter_threads: u16,
    pub thread_next: u16,
    pub thread_id: u16,
    /// In 3.11 and 3.12 this leads to a `_PyCFrame`, and `cframe_frame` from there.
    pub thread_frame: u16,
    pub cframe_frame: u16,
    pub frame_previous: u16,
    pub frame_code: u16,
    pub frame_globals: u16,
    pub frame_instruction: u16,
    /// This is `is_entry` in 3.11, and `owner` from then on.
    pub frame_kind: u16,
    /// Without the global lock, each thread may run a copy of the bytecode. The frame has the index of its
    /// own, and the code object lists them. Other builds have zeroes here.
    pub frame_copy: u16,
    pub code_copies: u16,
    pub code_file: u16,
    /// From 3.11 on this is the qualified name.
    pub code_name: u16,
    pub code_first_line: u16,
    pub code_lines: u16,
    pub code_bytecode: u16,
    /// These hold for strings and for `bytes`.
    pub object_length: u16,
    pub bytes_data: u16,
    pub string_state: u16,
    /// The state has the string's kind from this bit on, and then whether it is compact and ASCII.
    pub string_kind_bit: u16,
    pub ascii_data: u16,
    pub unicode_data: u16,
    pub reserved: [u16; 3],
}

/// Stands for a Python frame among return addresses, none of which has its highest bit.
///
/// A *run* is the frames that one call of the interpreter's loop is running, and so share a native frame.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Mark(pub u64);

impl Mark {
    const IS_MARK: u64 = 1 << 63;
    const ENDS_RUN: u64 = 1;
    const HAS_LINE: u64 = 2;

    /// This ends a list of marks.
    pub const NONE: Self = Self(0);

    /// Returns `None` if the word is an address.
    #[inline(always)]
    pub fn of(word: u64) -> Option<Self> {
        (word & Self::IS_MARK != 0).then_some(Self(word))
    }

    /// Returns the [`Line::id`] of the frame, or `None` for a frame of the interpreter's own.
    #[inline(always)]
    pub fn line(self) -> Option<u64> {
        (self.0 & Self::HAS_LINE != 0).then_some(self.0 & !Self::ENDS_RUN)
    }

    /// Tells whether the frame is the outermost of its run.
    #[inline(always)]
    pub fn ends_run(self) -> bool {
        self.0 & Self::ENDS_RUN != 0
    }
}

shareable_as_whole!(Interpreter, Line, Mark);
