//! Places in the target's code.

use serde::{Deserialize, Serialize};

use super::{Id, List};

/// This is the path of the module that stands for sonde's own code in the target.
pub const SONDE_MODULE: &str = "[sonde]";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Code {
    /// These are the paths of binaries and of source files.
    pub paths: List<String>,
    pub functions: List<Function>,
    pub locations: List<Location>,
    /// These are the source files that could be read during the recording.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<SourceFile>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceFile {
    pub path: Id<String>,
    /// This is the SHA-256 of the file in Base64, or `None` if the file was newer than its code.
    pub digest: Option<String>,
    /// A stored profile has this only if the user has asked for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// This says why a report could not get the text.
    #[serde(skip)]
    pub problem: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Function {
    pub name: String,
    pub module: Id<String>,
    pub file: Option<Id<String>>,
    /// The address is set only where no debug information tells the function from another of its
    /// name.
    pub address: Option<u64>,
    /// Several functions share this code, and the name lists them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_folded: bool,
}

/// One instruction.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Location {
    /// This is `None` if no file was mapped at the address.
    pub module: Option<Id<String>>,
    /// This is a link-time address, as `addr2line` takes it. For a caller it lies inside the call
    /// instruction.
    pub offset: u64,
    /// In stripped code, the function that holds the instruction starts here.
    #[serde(default)]
    pub function_offset: Option<u64>,
    /// The inlined functions come first, from the innermost, and then the function that holds them.
    /// Stripped code has no frames.
    pub frames: Vec<Frame>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    pub function: Option<Id<Function>>,
    pub file: Option<Id<String>>,
    pub line: Option<u32>,
}

impl Code {
    /// Tells whether a location is in sonde's own code, which reports show as one function.
    pub fn is_in_sonde(&self, location: Id<Location>) -> bool {
        self.locations[location].module.is_some_and(|path| self.paths[path] == SONDE_MODULE)
    }

    pub(super) fn ids_are_valid(&self) -> bool {
        let path = |id: Option<Id<String>>| id.is_none_or(|id| self.paths.has(id));
        let frame =
            |at: &Frame| path(at.file) && at.function.is_none_or(|id| self.functions.has(id));
        self.functions.iter().all(|function| path(Some(function.module)) && path(function.file))
            && self.locations.iter().all(|at| path(at.module) && at.frames.iter().all(frame))
            && self.sources.iter().all(|source| self.paths.has(source.path))
    }
}
