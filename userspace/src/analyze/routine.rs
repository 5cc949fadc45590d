//! A routine is a function as it exists in machine code, together with all that was inlined into
//! it. Tables by function have a row for each routine.

use crate::profile::Id;
use crate::profile::code::{Code, Function, Location};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Routine {
    Named(Id<Function>),
    /// The code is stripped, so only its binary and perhaps the start of its function are known.
    Unnamed(Option<Id<String>>, Option<u64>),
    Kernel,
}

impl Routine {
    pub fn at(code: &Code, location: Id<Location>) -> Self {
        if code.is_in_sonde(location) {
            return Self::Unnamed(code.locations[location].module, None);
        }
        let location = &code.locations[location];
        match location.frames.last().and_then(|frame| frame.function) {
            Some(function) => Self::Named(function),
            None => Self::Unnamed(location.module, location.function_offset),
        }
    }

    /// Returns the name that reports show. Stripped code is named after its binary, in brackets.
    pub fn name(self, code: &Code) -> String {
        let binary = |path: Id<String>| {
            code.paths[path].rsplit('/').next().unwrap_or_default().trim_matches(['[', ']'])
        };
        match self {
            Self::Named(function) => code.functions[function].name.clone(),
            Self::Unnamed(Some(path), Some(offset)) => format!("[{}+{offset:#x}]", binary(path)),
            Self::Unnamed(Some(path), None) => format!("[{}]", binary(path)),
            Self::Unnamed(None, _) => "[unknown]".into(),
            Self::Kernel => "[kernel]".into(),
        }
    }

    pub fn module(self, code: &Code) -> Option<&str> {
        match self {
            Self::Named(function) => Some(&code.paths[code.functions[function].module]),
            Self::Unnamed(path, _) => Some(&code.paths[path?]),
            Self::Kernel => None,
        }
    }

    pub fn file(self, code: &Code) -> Option<&str> {
        let Self::Named(function) = self else { return None };
        Some(&code.paths[code.functions[function].file?])
    }
}
