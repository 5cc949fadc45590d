//! A place in the source, as the tables name it.

use super::columns::Col;
use super::table::TableBuilder;
use crate::profile::code::{Code, Location, SONDE_MODULE};
use crate::profile::{Id, Profile, Thread};

/// A line of source code. All addresses on one line have the same key; an address that has no line
/// is a key of its own.
#[derive(Clone, Copy, Debug, Default)]
pub struct SourceLine<'a> {
    pub function: Option<&'a str>,
    pub file: Option<&'a str>,
    pub line: Option<u32>,
    pub module: Option<&'a str>,
    pub offset: Option<u64>,
}

pub type SourceLineKey<'a> = (Option<&'a str>, Option<&'a str>, u64);

impl<'a> SourceLine<'a> {
    /// Returns the line of a location's innermost frame.
    pub fn of(code: &'a Code, location: Id<Location>) -> Self {
        Self::all(code, location).next().unwrap_or_default()
    }

    /// Returns the line of each of a location's frames, innermost first.
    pub fn all(code: &'a Code, location: Id<Location>) -> impl Iterator<Item = Self> {
        let is_in_sonde = code.is_in_sonde(location);
        let (location, path) = (&code.locations[location], |id| &*code.paths[id]);
        let depths = if is_in_sonde { 1 } else { location.frames.len().max(1) };
        (0..depths).map(move |depth| {
            if is_in_sonde {
                let name = Some(SONDE_MODULE);
                return Self { function: name, module: name, ..Self::default() };
            }
            let frame = location.frames.get(depth);
            Self {
                function: frame.and_then(|frame| Some(&*code.functions[frame.function?].name)),
                file: frame.and_then(|frame| frame.file.map(path)),
                line: frame.and_then(|frame| frame.line),
                module: location.module.map(path),
                offset: location.module.map(|_| location.offset),
            }
        })
    }

    /// Returns a short name such as `solver.c:12`, or else the function or the offset.
    pub fn brief(&self) -> String {
        let last_part = |path: &'a str| path.rsplit('/').next().unwrap_or(path);
        match *self {
            Self { file: Some(file), line: Some(line), .. } => {
                format!("{}:{line}", last_part(file))
            }
            Self { function: Some(function), .. } => function.into(),
            Self { module: Some(module), offset: Some(offset), .. } => {
                format!("{}+{offset:#x}", last_part(module))
            }
            _ => "[unknown]".into(),
        }
    }

    pub fn key(&self) -> SourceLineKey<'a> {
        // DWARF gives an inlined copy of a static function no parameter list.
        let name = self.function.and_then(|name| name.split('(').next());
        match self.line {
            Some(line) => (name, self.file, line.into()),
            None => (None, self.module, self.offset.unwrap_or(0)),
        }
    }
}

impl<'a, R: Clone + 'a> TableBuilder<'a, R> {
    pub fn thread(self, profile: &'a Profile, of: impl Fn(R) -> Id<Thread> + Copy + 'a) -> Self {
        let process = move |row| &profile.processes[profile.threads[of(row)].process];
        self.column(Col::Host, move |row| &profile.runs[process(row).run].host)
            .column(Col::Pid, move |row| process(row).pid)
            .column(Col::Tid, move |row| profile.threads[of(row)].tid)
            .column(Col::Name, move |row| &profile.threads[of(row)].name)
    }

    pub fn source_line(self, source_line: impl Fn(R) -> SourceLine<'a> + Copy + 'a) -> Self {
        self.column(Col::Function, move |row| source_line(row).function)
            .column(Col::File, move |row| source_line(row).file)
            .column(Col::Line, move |row| source_line(row).line)
            .column(Col::Module, move |row| source_line(row).module)
            .column(Col::Offset, move |row| source_line(row).offset)
    }
}
