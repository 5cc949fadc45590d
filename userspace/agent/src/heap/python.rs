//! Tells apart the blocks that one native stack allocates for different lines of Python.

use bytemuck::Zeroable;
use sonde_common::digest::digest;
use sonde_common::heap::{Kind, MAX_MARKS, Site};
use sonde_common::python::{Cursor, Layout, Line, Mark};
use sonde_common::shared::Shared;

use super::setup::settings;
use super::table::Table;
use super::thread::Thread;
use crate::arch;

/// Returns the offset of the site that has the callers of the site `native`, and up to `wanted` of the
/// thread's Python frames.
#[inline(never)]
pub fn site(table: Table, thread: &Thread, native: u64, wanted: usize) -> Option<u64> {
    let (python, mut cursor) = (settings().python.get(), Cursor::zeroed());
    cursor.state = thread.python_state.get();
    cursor.start(&thread.python, &python, arch::thread_pointer());
    thread.python_state.set(cursor.state);
    let (mut marks, mut key) = ([Mark::NONE; MAX_MARKS], native);
    for mark in marks.iter_mut().take(wanted) {
        *mark = cursor.advance(&thread.python, &python.layout, 0);
        if *mark == Mark::NONE {
            break;
        }
        key = digest(key, mark.0);
        if let Some(id) = mark.line()
            && table.find::<Shared<Line>>(Kind::PythonLine, id).is_none()
        {
            add_line(table, thread, id, &python.layout, &cursor);
        }
    }
    let fill = |site: &Shared<Site>| {
        let native: &Shared<Site> = table.value(native as u32)?;
        site.callers.iter().zip(&native.callers).for_each(|(own, caller)| own.set(caller.get()));
        site.marks.iter().zip(marks).for_each(|(own, mark)| own.set(mark));
        site.first_ns.set(thread.now_ns());
        site.is_small.set(native.is_small.get());
        Some(())
    };
    Some(table.find_or_add(Kind::Site, key, fill)?.0.into())
}

#[cold]
#[inline(never)]
fn add_line(table: Table, thread: &Thread, id: u64, layout: &Layout, at: &Cursor) -> Option<()> {
    let mut line = Line::zeroed();
    line.fill(&thread.python, layout, at)?;
    let fill = |own: &Shared<Line>| {
        own.set(line);
        Some(())
    };
    table.add(Kind::PythonLine, id, fill).map(drop)
}
