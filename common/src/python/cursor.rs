//! Finds a thread's innermost Python frame, and goes from each frame to its caller.

use core::ops::ControlFlow;

use bytemuck::{Pod, Zeroable};

use super::{Interpreter, Layout, Mark, Reader, field};
use crate::digest::digest;

/// The search for a thread's state passes at most this many states and interpreters.
const MAX_STATES: u32 = 1 << 13;

/// A thread's `pthread_t` is its thread pointer, or lies less than this below.
const CONTROL_BLOCK_BYTES: u64 = 4096;

/// From 3.12 on, a frame with this owner or a higher one is the interpreter's, and ends a run.
const FIRST_OWN_KIND: u8 = 3;

/// From 3.14 on, the lowest bits of a frame's reference to its code are flags.
const REFERENCE_FLAGS: u64 = 3;

/// A place among the frames of one thread.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Cursor {
    /// The thread's `PyThreadState`. A host keeps it from one walk to the next, which saves a search.
    pub state: u64,
    /// The frame that comes next, or 0 past the outermost.
    pub next: u64,
    /// The frame that was passed last.
    pub(super) passed: u64,
}

impl Cursor {
    /// Goes to the innermost frame of the thread that has this thread pointer.
    ///
    /// A thread that has released the global lock, as one that waits has, is no longer the interpreter's
    /// current one. So its state is looked for in the list of all.
    #[inline(always)]
    pub fn start<R: Reader>(&mut self, reader: R, python: &Interpreter, thread_pointer: u64) {
        let layout = &python.layout;
        // This borrows `passed` for the interpreter whose states come next, since eBPF has little stack.
        self.passed = reader.word(python.list);
        // The newest state is certain to be there still.
        let newest = field(reader, self.passed, layout.interpreter_threads);
        self.next = 0;
        if self.state != 0 {
            let at = self.state.wrapping_add(layout.thread_id.into());
            let id = if self.state == newest { reader.word(at) } else { reader.doubtful_word(at) };
            self.take_if_own(reader, layout, thread_pointer.wrapping_sub(id));
        }
        if self.next == 0 {
            self.state = newest;
            R::repeat(MAX_STATES, move |_| self.search(reader, layout, thread_pointer));
        }
    }

    /// Looks at one state. It is another thread's, which may be ending just now.
    #[inline(always)]
    fn search(
        &mut self,
        reader: impl Reader,
        layout: &Layout,
        thread_pointer: u64,
    ) -> ControlFlow<()> {
        let read = |object: u64, at: u16| reader.doubtful_word(object.wrapping_add(at.into()));
        if self.passed == 0 {
            return ControlFlow::Break(());
        }
        if self.state == 0 {
            self.passed = read(self.passed, layout.interpreter_next);
            self.state = read(self.passed, layout.interpreter_threads);
            return ControlFlow::Continue(());
        }
        let id = read(self.state, layout.thread_id);
        self.take_if_own(reader, layout, thread_pointer.wrapping_sub(id));
        // Before 3.12, the state of a thread that has yet to start has its creator's id, and no frame.
        if self.next != 0 {
            return ControlFlow::Break(());
        }
        self.state = read(self.state, layout.thread_next);
        ControlFlow::Continue(())
    }

    /// `distance` is how far the state's thread id lies below the thread pointer.
    #[inline(always)]
    fn take_if_own(&mut self, reader: impl Reader, layout: &Layout, distance: u64) {
        if distance < CONTROL_BLOCK_BYTES {
            self.next = field(reader, self.state, layout.thread_frame);
            if matches!(layout.minor, 11 | 12) {
                self.next = field(reader, self.next, layout.cframe_frame);
            }
        }
    }

    /// Passes one frame, and returns its mark. Processes with different `salt` share no mark.
    #[inline(always)]
    pub fn advance(&mut self, reader: impl Reader, layout: &Layout, salt: u64) -> Mark {
        let frame = self.next;
        if frame == 0 {
            return Mark::NONE;
        }
        (self.passed, self.next) = (frame, field(reader, frame, layout.frame_previous));
        let kind =
            if layout.minor < 11 { 1 } else { field(reader, frame, layout.frame_kind) as u8 };
        if layout.minor > 11 && kind >= FIRST_OWN_KIND {
            return Mark(Mark::IS_MARK | Mark::ENDS_RUN);
        }
        let flags = Mark::IS_MARK | u64::from(layout.minor <= 11 && kind != 0);
        let code = self.code(reader, layout);
        let file = field(reader, code, layout.code_file);
        let name = field(reader, code, layout.code_name);
        // The code by which the interpreter gets back from an `__init__` has its name for a file.
        if file == name {
            return Mark(flags);
        }
        // The code of a module is freed once it has run, and the next one's may get the same addresses.
        // Its globals stay.
        let mut id = digest(digest(digest(salt, code), file), name);
        id = digest(id, field(reader, frame, layout.frame_globals));
        id = digest(id, self.instruction(reader, layout));
        Mark(id & !Mark::ENDS_RUN | Mark::HAS_LINE | flags)
    }

    #[inline(always)]
    pub(super) fn code(&self, reader: impl Reader, layout: &Layout) -> u64 {
        field(reader, self.passed, layout.frame_code) & !REFERENCE_FLAGS
    }

    /// Before 3.11 this is an index, and from then on an address.
    #[inline(always)]
    pub(super) fn instruction(&self, reader: impl Reader, layout: &Layout) -> u64 {
        let word = field(reader, self.passed, layout.frame_instruction);
        if layout.minor < 11 { i64::from(word as i32) as u64 } else { word }
    }
}
