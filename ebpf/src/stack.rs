//! Copies the running thread's registers and stack into a record.

use core::ops::ControlFlow;

use aya_ebpf::macros::map;
use aya_ebpf::maps::HashMap;
use sonde_common::python::Mark;
use sonde_common::sample::{
    FAR_PAGE_BYTES, FarPage, INTERRUPTED_PAGE, LEARNED_PAGES, LearnedPages, NEAR_PYTHON_MARKS,
    PYTHON_MARKS, STACK_PIECE, UserContext, near_pieces,
};
use sonde_common::shared::Shared;
use sonde_common::task::{Pid, Process};

use crate::arch::{RED_ZONE, saved_frame_pointer, saved_stack_pointer};
use crate::helpers::{
    RingRecord, current_task, field, peek_user, read_kernel, repeat, user_registers,
};
use crate::maps::{growing, read_word};
use crate::state::config;
use crate::{python, returns, tasks};

/// A coroutine's stack has no known end, and looks at least this large.
const LARGEST_STACK: u64 = 1 << 36;

/// These far pages need no learning: two at the stack's end, and the one at the frame pointer.
const USUAL_PAGES: u32 = 3;

#[map]
static STACK_PAGES: HashMap<Pid, LearnedPages> = growing();

/// How much of the stack a record takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Nothing,
    /// It takes enough to get from a library to the program's own line.
    Near,
    Whole,
}

/// What will be copied.
pub struct Plan {
    /// This is the lowest address in use. It is 0 if the thread has no memory of its own.
    pub start: u64,
    end: u64,
    pieces: u32,
    marks: u32,
    far_pages: u32,
}

impl Plan {
    /// The first thread's stack ends where its arguments begin, and another thread's at its control
    /// block.
    #[inline(always)]
    pub fn new(process: &Shared<Process>, reach: Reach) -> Self {
        let task = current_task();
        let memory: u64 = field(task, config!(offsets.task_mm));
        let sp = if memory == 0 { 0 } else { saved_stack_pointer(user_registers()) };
        let start = sp.saturating_sub(RED_ZONE) & !u64::from(STACK_PIECE - 1);
        let mut plan = Self { start, end: start, pieces: 0, marks: 0, far_pages: 0 };
        if reach == Reach::Nothing || start == 0 {
            return plan;
        }
        let first: u64 = field(memory, config!(offsets.mm_start_stack));
        let other: u64 = field(task, config!(offsets.task_thread_pointer));
        let (bytes, limit) =
            (first.wrapping_sub(start).min(other.wrapping_sub(start)), config!(stack_pieces));
        let most = u64::from(if reach == Reach::Near { near_pieces(limit) } else { limit });
        let used = match bytes {
            ..LARGEST_STACK => bytes / u64::from(STACK_PIECE) + 1,
            _ => u64::from(limit / 4),
        };
        (plan.end, plan.pieces) = (start.wrapping_add(bytes), used.min(most) as u32);
        if python::interpreter(process).is_some() {
            plan.marks = if reach == Reach::Near { NEAR_PYTHON_MARKS } else { PYTHON_MARKS };
        }
        if reach == Reach::Whole {
            let count = (learned(0) as u32).min(LEARNED_PAGES as u32);
            if used > most || count > 0 {
                plan.far_pages = USUAL_PAGES + count;
            }
        }
        plan
    }

    /// The copy takes this much room, with its [`UserContext`].
    #[inline(always)]
    pub fn bytes(&self) -> u32 {
        self.pieces_offset() + self.pieces * STACK_PIECE
    }

    #[inline(always)]
    fn pages_offset(&self) -> u32 {
        size_of::<UserContext>() as u32 + self.marks * size_of::<Mark>() as u32
    }

    #[inline(always)]
    fn pieces_offset(&self) -> u32 {
        self.pages_offset() + self.far_pages * size_of::<FarPage>() as u32
    }

    #[inline(always)]
    pub fn copy(
        &self,
        process: &Shared<Process>,
        record: &mut RingRecord,
        offset: u32,
    ) -> Option<()> {
        let (task, user): (_, &mut UserContext) = (current_task(), record.part(offset)?);
        read_kernel(&mut user.registers, user_registers());
        if self.start == 0 {
            user.registers = [0; _];
        }
        user.thread_pointer = field(task, config!(offsets.task_thread_pointer));
        let utask = field(task, config!(offsets.task_utask));
        user.stepped = field(utask, config!(offsets.utask_vaddr));
        returns::list(utask, &mut user.pending_returns);
        (user.marks, user.far_pages) = (self.marks, self.far_pages);

        if self.marks != 0 {
            python::start(process, &mut user.cursor);
            python::write_marks(process, record, offset, self.marks);
        }
        repeat(self.far_pages, |index| {
            let at = self.pages_offset() + index * size_of::<FarPage>() as u32;
            let address = self.far_page(index);
            if let Some(page) = record.part::<FarPage>(offset + at) {
                page.address = address;
                if address != 0 {
                    peek_user(&mut page.bytes, address);
                }
            }
            ControlFlow::Continue(())
        });
        repeat(self.pieces, |index| {
            let at = index * STACK_PIECE;
            if let Some(piece) = record.part(offset + self.pieces_offset() + at) {
                peek_user::<[u8; STACK_PIECE as usize]>(piece, self.start + u64::from(at));
            }
            ControlFlow::Continue(())
        });
        Some(())
    }

    /// Returns the address of a far page, or 0 if the stack has none there that the pieces lack.
    #[inline(always)]
    fn far_page(&self, index: u32) -> u64 {
        const PAGE: u64 = FAR_PAGE_BYTES as u64;
        let wanted = match index {
            0 => self.end,
            1 => self.end - PAGE,
            2 => saved_frame_pointer(user_registers()),
            _ => learned(1 + index - USUAL_PAGES),
        };
        let address = wanted & !(PAGE - 1);
        if index >= USUAL_PAGES && wanted & INTERRUPTED_PAGE != 0 {
            return address;
        }
        let copied_end = self.start + u64::from(self.pieces * STACK_PIECE);
        if address + PAGE > copied_end && address <= self.end { address } else { 0 }
    }
}

/// Reads a word of the running thread's [`LearnedPages`], or 0.
#[inline(always)]
fn learned(word: u32) -> u64 {
    read_word(&STACK_PAGES, &tasks::current_thread(), word)
}
