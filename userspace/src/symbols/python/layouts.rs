//! Where each version of CPython keeps the fields that sonde reads, on a 64-bit machine.
//!
//! From 3.13 on, `_PyRuntime` starts with a table of offsets for debuggers. Those differ from build to
//! build, but the table's own layout is fixed for each version.

use sonde_common::python::Layout;

/// No more of the table is needed.
pub const TABLE_BYTES: u64 = 1024;

/// Gives the offset in `_PyRuntime` of the list of interpreters, and the layout of CPython 3.`minor`.
/// `runtime` is what the binary has at the start of `_PyRuntime`.
pub fn of(minor: u8, runtime: &[u8]) -> Option<(u16, Layout)> {
    match minor {
        9..=12 => Some((if minor < 11 { 32 } else { 40 }, fixed(minor))),
        13 => from_table(minor, runtime, [21, 24, 23, 29, 35, 65]),
        14 => from_table(minor, runtime, [24, 27, 26, 32, 40, 75]),
        15 => from_table(minor, runtime, [24, 30, 26, 40, 48, 87]),
        _ => None,
    }
}

fn fixed(minor: u8) -> Layout {
    let of = |offsets: [u16; 4]| offsets[usize::from(minor) - 9];
    Layout {
        minor: minor.into(),
        interpreter_next: 0,
        interpreter_threads: of([8, 8, 16, 72]),
        thread_next: 8,
        thread_id: of([176, 176, 152, 136]),
        thread_frame: of([24, 24, 56, 56]),
        cframe_frame: of([0, 0, 8, 0]),
        frame_previous: of([24, 24, 48, 8]),
        frame_code: of([32, 32, 32, 0]),
        frame_globals: of([48, 48, 8, 24]),
        frame_instruction: of([104, 96, 56, 56]),
        frame_kind: of([0, 0, 68, 70]),
        code_file: of([104, 104, 112, 112]),
        code_name: of([112, 112, 128, 128]),
        code_first_line: of([40, 40, 72, 68]),
        code_lines: of([120, 120, 136, 136]),
        code_bytecode: of([0, 0, 184, 192]),
        object_length: 16,
        bytes_data: 32,
        string_state: 32,
        string_kind_bit: 2,
        ascii_data: of([48, 48, 48, 40]),
        unicode_data: of([72, 72, 72, 56]),
        ..Layout::default()
    }
}

/// The numbers are the indexes in the table of a thread's next, id and frame, of a frame's previous, of a
/// code object's file, and of the length of `bytes`. The others follow those.
fn from_table(minor: u8, runtime: &[u8], indexes: [usize; 6]) -> Option<(u16, Layout)> {
    let [next, id, current, frame, code, bytes] = indexes;
    let table: Vec<u64> = runtime.chunks_exact(8).map(bytemuck::pod_read_unaligned).collect();
    let at = |index: usize| u16::try_from(*table.get(index)?).ok();
    runtime.starts_with(b"xdebugpy").then_some(())?;
    let has_copies = at(2)? != 0 && minor >= 14;
    let layout = Layout {
        minor: minor.into(),
        interpreter_next: at(8)?,
        interpreter_threads: at(9)?,
        thread_next: at(next)?,
        thread_id: at(id)?,
        thread_frame: at(current)?,
        frame_previous: at(frame)?,
        frame_code: at(frame + 1)?,
        frame_globals: 24,
        frame_instruction: at(frame + 2)?,
        frame_kind: at(frame + 4)?,
        frame_copy: if has_copies { at(frame + 6)? } else { 0 },
        code_copies: if has_copies { at(code + 9)? } else { 0 },
        code_file: at(code)?,
        code_name: at(code + 2)?,
        code_lines: at(code + 3)?,
        code_first_line: at(code + 4)?,
        code_bytecode: at(code + 8)?,
        object_length: at(bytes)?,
        bytes_data: at(bytes + 1)?,
        string_state: at(bytes + 3)?,
        string_kind_bit: if has_copies { 8 } else { 2 },
        ascii_data: at(bytes + 5)?,
        unicode_data: at(bytes + 5)?.checked_add(16)?,
        ..Layout::default()
    };
    Some((at(5)?, layout))
}
