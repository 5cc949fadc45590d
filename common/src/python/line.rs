//! Copies the names of a frame's function and file, and works out its line.

use core::ops::ControlFlow;

use bytemuck::{Pod, Zeroable};

use super::{Cursor, Layout, Reader, field};
use crate::task::Pid;

/// The two names share this many words, of which the function's may take [`FUNCTION_WORDS`].
const TEXT_WORDS: usize = 52;
const FUNCTION_WORDS: u64 = 16;

/// No more of a table of lines is read. That is enough for a function of some 20,000 lines.
const MAX_TABLE_BYTES: u64 = 1 << 19;

const INSTRUCTION_BYTES: u32 = 2;

/// What a [`Mark`](super::Mark) stands for.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Line {
    pub id: u64,
    pub pid: Pid,
    /// This is 0 if the line is not known.
    pub number: u32,
    scan: Scan,
    function: Span,
    file: Span,
    text: [u64; TEXT_WORDS],
}

/// The state of a pass over a table of lines. It is here since eBPF's verifier would follow each value
/// that a variable on the stack can take.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
struct Scan {
    /// These bytes have been read, and come next.
    word: u64,
    /// These are offsets in the bytecode: the one that is wanted, and the end of the entries so far.
    wanted: u32,
    reached: u32,
    /// The lowest bits of a number that is being read, and the bit above those, which is 0 between numbers.
    partial: u32,
    next_bit: u32,
}

/// Where a name is in the text.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
struct Span {
    first_word: u16,
    bytes: u16,
    /// Each character takes this many bytes.
    width: u16,
    /// This is non-zero if the name's start has been left out.
    is_cut: u16,
}

/// A name, as the interpreter stores it.
pub struct Text<'a> {
    bytes: &'a [u8],
    width: usize,
    pub is_cut: bool,
}

impl Text<'_> {
    pub fn characters(&self) -> impl Iterator<Item = char> {
        self.bytes.chunks_exact(self.width).map(|bytes| {
            let code = bytes.iter().rev().fold(0, |code, &byte| code << 8 | u32::from(byte));
            char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER)
        })
    }
}

impl Line {
    pub fn function(&self) -> Option<Text<'_>> {
        self.text(self.function)
    }

    pub fn file(&self) -> Option<Text<'_>> {
        self.text(self.file)
    }

    fn text(&self, Span { first_word, bytes, width, is_cut }: Span) -> Option<Text<'_>> {
        let rest: &[u8] = bytemuck::cast_slice(self.text.get(first_word.into()..)?);
        let (bytes, is_cut) = (rest.get(..bytes.into())?, is_cut != 0);
        matches!(width, 1 | 2 | 4).then_some(Text { bytes, width: width.into(), is_cut })
    }

    /// Describes the frame that the cursor has just passed. It fails if the names cannot be read.
    #[inline(always)]
    pub fn fill(&mut self, reader: impl Reader, layout: &Layout, cursor: &Cursor) -> Option<()> {
        let code = cursor.code(reader, layout);
        (self.function.first_word, self.file.first_word) = (0, 0);
        self.copy::<_, false>(reader, layout, field(reader, code, layout.code_name))?;
        self.file.first_word = self.function.bytes.div_ceil(8);
        self.copy::<_, true>(reader, layout, field(reader, code, layout.code_file))?;
        let wanted = bytecode_offset(reader, layout, cursor, code).max(0) as u32;
        self.scan = Scan { wanted, ..Scan::zeroed() };
        self.number = field(reader, code, layout.code_first_line) as u32;
        self.find_number(reader, layout, field(reader, code, layout.code_lines));
        Some(())
    }

    /// Copies the end of a string, or all of it if there is room.
    #[inline(always)]
    fn copy<R: Reader, const IS_FILE: bool>(
        &mut self,
        reader: R,
        layout: &Layout,
        string: u64,
    ) -> Option<()> {
        const COMPACT: u64 = 1 << 3;
        const ASCII: u64 = 1 << 4;
        let state = field(reader, string, layout.string_state) >> (layout.string_kind_bit % 32);
        let width = state & 7;
        (state & COMPACT != 0 && width.is_power_of_two()).then_some(())?;
        let data = if state & ASCII != 0 { layout.ascii_data } else { layout.unicode_data };
        let bytes = field(reader, string, layout.object_length).wrapping_mul(width) & 0xffff_ffff;
        let span = if IS_FILE { &mut self.file } else { &mut self.function };
        let first = usize::from(span.first_word);
        let room = if IS_FILE { TEXT_WORDS.saturating_sub(first) as u64 } else { FUNCTION_WORDS };
        let skipped = bytes.div_ceil(8).saturating_sub(room) * 8;
        let kept = bytes.wrapping_sub(skipped);
        (span.bytes, span.width, span.is_cut) = (kept as u16, width as u16, (skipped != 0).into());
        let start = string.wrapping_add(data.into()).wrapping_add(skipped);
        R::repeat(kept.div_ceil(8) as u32, move |index| {
            let word = reader.word(start.wrapping_add(8 * u64::from(index)));
            let first = if IS_FILE { self.file.first_word } else { 0 };
            // The verifier of older kernels must see the bounds check on the very value that is the index.
            let place = core::hint::black_box(usize::from(first) + index as usize);
            let Some(own) = self.text.get_mut(place) else { return ControlFlow::Break(()) };
            *own = word;
            ControlFlow::Continue(())
        });
        Some(())
    }

    #[inline(always)]
    fn find_number<R: Reader>(&mut self, reader: R, layout: &Layout, table: u64) {
        let bytes = field(reader, table, layout.object_length);
        let start = table.wrapping_add(layout.bytes_data.into());
        let line = &mut *self;
        R::repeat(bytes.min(MAX_TABLE_BYTES) as u32, move |index| {
            if index.is_multiple_of(8) {
                line.scan.word = reader.word(start.wrapping_add(index.into()));
            }
            let byte = line.scan.word as u8;
            line.scan.word >>= 8;
            match layout.minor {
                ..=10 => line.read_pair(byte, index.is_multiple_of(2), layout.minor == 9),
                _ => line.read_location(byte),
            }
        });
        // The table of 3.9 has no entry for the last line's end.
        let may_fall_short = layout.minor == 9 && bytes <= MAX_TABLE_BYTES && table != 0;
        if self.scan.reached <= self.scan.wanted && !may_fall_short {
            self.number = 0;
        }
    }

    /// Before 3.11 a table has pairs of steps, in the bytecode and in the lines. In 3.9 a pair leads to the
    /// start of a line, and in 3.10 to its end.
    #[inline(always)]
    fn read_pair(&mut self, byte: u8, is_first: bool, leads_to_start: bool) -> ControlFlow<()> {
        const NO_LINE: i8 = i8::MIN;
        if is_first {
            self.scan.reached = self.scan.reached.wrapping_add(byte.into());
        } else if leads_to_start || byte as i8 != NO_LINE {
            self.number = self.number.wrapping_add_signed((byte as i8).into());
        }
        let is_done = is_first == leads_to_start && self.scan.reached > self.scan.wanted;
        if is_done { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    /// From 3.11 on an entry starts with the only byte that has its highest bit set. That has its form, and
    /// how many instructions it covers.
    #[inline(always)]
    fn read_location(&mut self, byte: u8) -> ControlFlow<()> {
        const STARTS_ENTRY: u8 = 0x80;
        const GOES_ON: u8 = 0x40;
        let scan = &mut self.scan;
        if byte & STARTS_ENTRY != 0 {
            if scan.reached > scan.wanted {
                return ControlFlow::Break(());
            }
            scan.reached = scan.reached.wrapping_add(u32::from(byte % 8 + 1) * INSTRUCTION_BYTES);
            let form = u32::from(byte >> 3 & 15);
            // The forms 10 to 12 have the step in the lines in themselves, and 13 and 14 after them.
            self.number =
                self.number.wrapping_add(if form < 13 { form.saturating_sub(10) } else { 0 });
            (scan.partial, scan.next_bit) = (0, matches!(form, 13 | 14).into());
        } else if scan.next_bit != 0 {
            scan.partial |= u32::from(byte % GOES_ON).wrapping_mul(scan.next_bit);
            scan.next_bit = scan.next_bit.wrapping_mul((byte & GOES_ON).into());
            if scan.next_bit == 0 {
                let (step, is_back) = (scan.partial / 2, scan.partial % 2 == 1);
                self.number =
                    self.number.wrapping_add(if is_back { step.wrapping_neg() } else { step });
            }
        }
        ControlFlow::Continue(())
    }
}

/// The result is negative in a frame that has yet to run its first instruction.
#[inline(always)]
fn bytecode_offset(reader: impl Reader, layout: &Layout, cursor: &Cursor, code: u64) -> i32 {
    let instruction = cursor.instruction(reader, layout);
    let start = match layout.minor {
        9 => 0,
        10 => return (instruction as u32).wrapping_mul(INSTRUCTION_BYTES) as i32,
        _ if layout.code_copies == 0 => code.wrapping_add(layout.code_bytecode.into()),
        _ => {
            // The list has its length, and then the addresses.
            let index = u64::from(field(reader, cursor.passed, layout.frame_copy) as u32);
            reader.word(field(reader, code, layout.code_copies).wrapping_add(8 + 8 * index))
        }
    };
    instruction.wrapping_sub(start) as i32
}
