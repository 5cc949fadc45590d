//! Places in the target's code.

use serde::{Deserialize, Serialize};

use super::{Id, List};

/// The path of the module that stands for sonde's own code in the target.
pub const SONDE_MODULE: &str = "[sonde]";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Code {
    /// Of binaries and of source files.
    pub paths: List<String>,
    pub functions: List<Function>,
    pub locations: List<Location>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Function {
    pub name: String,
    pub module: Id<String>,
    pub file: Option<Id<String>>,
    /// Only where no debug information tells it from another of its name.
    pub address: Option<u64>,
}

/// One instruction.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Location {
    /// `None` if no file was mapped there.
    pub module: Option<Id<String>>,
    /// As `addr2line` takes it: a link-time address, and for a caller, one inside the call.
    pub offset: u64,
    /// In stripped code: where its function starts.
    #[serde(default)]
    pub function_offset: Option<u64>,
    /// Inlined functions, innermost first, then the one that holds them. Empty for stripped code.
    pub frames: Vec<Frame>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    pub function: Option<Id<Function>>,
    pub file: Option<Id<String>>,
    pub line: Option<u32>,
}

impl Code {
    /// Whether it is in sonde's own code, which reports do not take apart.
    pub fn is_in_sonde(&self, location: Id<Location>) -> bool {
        self.locations[location].module.is_some_and(|path| self.paths[path] == SONDE_MODULE)
    }

    pub(super) fn is_whole(&self) -> bool {
        let path = |id: Option<Id<String>>| id.is_none_or(|id| self.paths.has(id));
        let frame =
            |at: &Frame| path(at.file) && at.function.is_none_or(|id| self.functions.has(id));
        self.functions.iter().all(|function| path(Some(function.module)) && path(function.file))
            && self.locations.iter().all(|at| path(at.module) && at.frames.iter().all(frame))
    }
}
