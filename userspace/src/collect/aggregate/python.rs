//! Puts a thread's Python frames among its native ones.
//!
//! Each run of Python frames takes the place of the interpreter's loop that runs it. The interpreter's other
//! frames are left out, so that the time which it spends on a line is that line's own.

use bytemuck::Zeroable;
use sonde_common::mpi::frames::Part;
use sonde_common::python::{Cursor, Line, Mark, Reader};
use sonde_common::sample::PYTHON_MARKS;

use super::locations::Locations;
use crate::kernel::memory::Memory;
use crate::profile::Id;
use crate::profile::code::Location;
use crate::target::processes::TrackedProcess;

/// The Python frames of each call of the interpreter's loop. In both, the innermost comes first.
#[derive(Default)]
pub struct Runs {
    runs: Vec<Vec<Id<Location>>>,
    /// The thread has more frames than these.
    pub is_truncated: bool,
}

/// One level of a stack that has both kinds of frame.
#[derive(Clone, Copy)]
pub enum Level {
    /// This is the native frame with that index.
    Native(usize),
    Python(Id<Location>),
}

impl Runs {
    /// `locate` gives the location of a line, by its id.
    pub fn of(marks: &[Mark], mut locate: impl FnMut(u64) -> Id<Location>) -> Self {
        let end = marks.iter().position(|&mark| mark == Mark::NONE);
        let runs = marks[..end.unwrap_or(marks.len())].split_inclusive(|mark| mark.ends_run());
        let lines =
            |run: &[Mark]| run.iter().filter_map(|mark| mark.line()).map(&mut locate).collect();
        let mut runs: Vec<Vec<_>> = runs.map(lines).collect();
        // From 3.15 on, each thread has an outermost frame that no loop runs.
        while runs.pop_if(|run| run.is_empty()).is_some() {}
        Self { runs, is_truncated: end.is_none() && !marks.is_empty() }
    }

    /// Reads the frames of a thread that is not running Python code.
    pub fn read(
        process: &TrackedProcess,
        memory: &Memory,
        thread_pointer: u64,
        locations: &mut Locations,
    ) -> Self {
        let Some(python) = process.python() else { return Self::default() };
        let (mut cursor, mut marks, mut lines) = (Cursor::zeroed(), Vec::new(), Vec::new());
        cursor.start(memory, &python, thread_pointer);
        while marks.last() != Some(&Mark::NONE) && marks.len() < PYTHON_MARKS as usize {
            let (mark, mut line) = (cursor.advance(memory, &python.layout, 0), Line::zeroed());
            marks.push(mark);
            if mark.line().is_some() {
                let filled = line.fill(memory, &python.layout, &cursor);
                lines.push(locations.python(filled.map(|()| &line)));
            }
        }
        let mut lines = lines.into_iter();
        Self::of(&marks, |_| lines.next().unwrap_or_else(|| locations.python(None)))
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// `parts` says what each native frame is, from the innermost on. The runs that find no loop there go
    /// last, since those frames may end early.
    pub fn weave(self, parts: &[Part]) -> Vec<Level> {
        if self.is_empty() {
            return (0..parts.len()).map(Level::Native).collect();
        }
        // A loop that is just starting or ending has no frame.
        let loops = parts.iter().filter(|&&part| part == Part::PYTHON_LOOP).count();
        let is_idle = parts.first() == Some(&Part::PYTHON_LOOP) && loops == self.runs.len() + 1;
        let (mut runs, mut levels) = (self.runs.into_iter(), Vec::new());
        for (index, &part) in
            parts.iter().enumerate().skip(usize::from(is_idle && !self.is_truncated))
        {
            match part {
                Part::PYTHON_LOOP => {
                    levels.extend(runs.next().into_iter().flatten().map(Level::Python))
                }
                Part::BINDING => {}
                _ => levels.push(Level::Native(index)),
            }
        }
        levels.extend(runs.flatten().map(Level::Python));
        levels
    }
}

impl Reader for &Memory {
    fn word(self, address: u64) -> u64 {
        self.get(address).unwrap_or(0)
    }
}
