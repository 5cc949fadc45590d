//! The section that says where each site is, with a line for each level of its stack.

use std::io;

use super::job::Job;
use super::page::Style::*;
use super::page::{Column, Page, cells};
use crate::analyze::columns::Col;
use crate::analyze::table::{Cell, Row};
use crate::render::words::inert;

/// A stack is not shown beyond these functions.
const MAINS: [&str; 2] = ["main", "MAIN__"];

/// A column is at most this wide. One long name must not widen every line, and `write!` panics at a
/// width of 65,536.
const WIDEST: usize = 4096;

pub fn write(job: &Job, full_paths: bool, page: &mut Page) -> io::Result<()> {
    if job.depth() == 0 {
        return Ok(());
    }
    let mut lines = Vec::new();
    for site in job.sites() {
        let mut places = Vec::new();
        for frame in job.frames_of(site) {
            places.push(place(frame, full_paths));
            if frame.text(Col::Function).is_some_and(|name| MAINS.contains(&&*name)) {
                break;
            }
        }
        if places.is_empty() {
            places.push(cells![Cell::Null, "", Cell::Null]);
        }
        for (level, [file, line, function]) in places.into_iter().enumerate() {
            let op = if level == 0 { site.cell(Col::Op) } else { "".into() };
            lines.push(cells![site.cell(Col::Site), level, file, line, function, op]);
        }
    }
    let width = |index: usize, least| {
        let widths = lines.iter().map(|line| match &line[index] {
            Cell::Text(text) => inert(text).chars().count(),
            _ => 0,
        });
        widths.fold(least, usize::max).min(WIDEST)
    };
    let columns = [
        Column(0, "ID", 3, Integer),
        Column(1, "Lev", 3, Integer),
        Column(1, "File/Address", width(2, 18), Name),
        Column(1, "Line", 5, Integer),
        Column(1, "Parent_Funct", width(4, 24), Name),
        Column(1, "MPI_Call", 0, Name),
    ];
    page.table(&format!("Callsites: {}", job.sites().count()), &columns)?;
    lines.iter().try_for_each(|line| page.row(line))
}

/// Returns the cells of a frame: its file or else its address, its line, and its function.
fn place<'a>(frame: Row<'_, 'a>, full_paths: bool) -> [Cell<'a>; 3] {
    let function = frame.cell(Col::Function);
    match frame.text(Col::File).zip(frame.integer(Col::Line)) {
        Some((path, line)) => {
            let name = path.rsplit('/').next().filter(|_| !full_paths);
            cells![name.unwrap_or(&path).to_owned(), line, function]
        }
        None => {
            cells![frame.integer(Col::Offset).map(|offset| format!("{offset:#x}")), "", function]
        }
    }
}
