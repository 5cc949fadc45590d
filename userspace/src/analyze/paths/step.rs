//! One step of a call path, and the functions and lines that it stands for.

use std::borrow::Cow;

use hashbrown::HashMap;

use crate::analyze::routine::Routine;
use crate::profile::code::{Code, Location};
use crate::profile::waits::WaitKind;
use crate::profile::{Id, Profile};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum PathStep<'a> {
    At(Id<Location>),
    /// The step is on an unknown line of the function that holds this location.
    Within(Id<Location>),
    /// The step is the first instruction of a function. What was inlined there is left out.
    Entry(Id<Location>),
    Mpi(&'a str),
    Kernel,
    /// The thread was off its CPU, in a wait of this kind.
    Wait(WaitKind),
    Unknown,
    /// The step stands for the callers that a truncated stack lacks.
    Truncated,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Function<'a> {
    pub name: Cow<'a, str>,
    pub file: Option<&'a str>,
    pub module: Option<&'a str>,
    /// The address tells apart two functions that have the same name and no file.
    address: Option<u64>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Line<'a> {
    pub file: Option<&'a str>,
    pub number: Option<u32>,
}

/// Names functions as the tables do.
pub struct FrameNamer<'a> {
    code: &'a Code,
    aliases: HashMap<Routine, &'a str>,
}

impl<'a> FrameNamer<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let aliases = profile.calls.callees.iter().filter_map(|callee| {
            Some((Routine::at(&profile.code, callee.entry), callee.alias.as_deref()?))
        });
        Self { code: &profile.code, aliases: aliases.collect() }
    }

    /// Returns a step's location. A step in sonde's own code has none, so that it shows no address
    /// and no lines.
    pub fn location(&self, step: PathStep) -> Option<&'a Location> {
        match step {
            PathStep::At(id) | PathStep::Within(id) | PathStep::Entry(id) => {
                (!self.code.is_in_sonde(id)).then(|| &self.code.locations[id])
            }
            _ => None,
        }
    }

    /// Returns the function that holds a step's machine code, whatever was inlined into it.
    pub fn function(&self, step: PathStep) -> Function<'a> {
        let nowhere = |name| Function { name, file: None, module: None, address: None };
        match step {
            PathStep::At(id) | PathStep::Within(id) | PathStep::Entry(id) => {
                self.routine(Routine::at(self.code, id))
            }
            PathStep::Kernel => self.routine(Routine::Kernel),
            PathStep::Unknown => self.routine(Routine::Unnamed(None, None)),
            PathStep::Mpi(op) => nowhere(format!("[MPI_{op}]").into()),
            PathStep::Wait(kind) => nowhere(format!("[{}]", kind.name()).into()),
            PathStep::Truncated => nowhere("[truncated]".into()),
        }
    }

    /// Returns a step's inlined functions, innermost first, and then the function that holds them.
    pub fn frames(&self, step: PathStep) -> Vec<(Function<'a>, Line<'a>)> {
        let all = self.location(step).map_or(&[][..], |location| &location.frames);
        let (outermost, inlined) = all.split_last().unzip();
        let line = |frame: &crate::profile::code::Frame| Line {
            file: frame.file.map(|file| &*self.code.paths[file]),
            number: frame.line,
        };
        let inlined = inlined.filter(|_| matches!(step, PathStep::At(_))).unwrap_or_default();
        let inlined = inlined.iter().map(|frame| {
            let routine = frame.function.map_or(Routine::Unnamed(None, None), Routine::Named);
            (self.routine(routine), line(frame))
        });
        let outermost = outermost.filter(|_| !matches!(step, PathStep::Within(_)));
        inlined.chain([(self.function(step), outermost.map(line).unwrap_or_default())]).collect()
    }

    fn routine(&self, routine: Routine) -> Function<'a> {
        let (code, alias) = (self.code, self.aliases.get(&routine));
        Function {
            name: alias.map_or_else(|| routine.name(code).into(), |&alias| alias.into()),
            file: routine.file(code),
            module: routine.module(code),
            address: match routine {
                Routine::Named(function) => code.functions[function].address,
                _ => None,
            },
        }
    }
}
