//! Looks addresses up in DWARF. This runs in a process of its own: see [`super::source`].

use std::rc::Rc;

use gimli::{Dwarf, EndianRcSlice, LittleEndian};
use serde::{Deserialize, Serialize};

use super::elf::{Elf, MAX_NAME_BYTES};
use super::names::readable;

type Reader = EndianRcSlice<LittleEndian>;

/// Deeper inlining than this is taken for damage.
const MAX_INLINED: usize = 256;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Line {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

pub struct DwarfContext(addr2line::Context<Reader>);

impl DwarfContext {
    pub fn read(debug: &Elf, supplement: Option<&Elf>) -> Option<Self> {
        let load = |elf: &Elf| {
            Dwarf::load(|id| {
                // The location lists are large, and only say where variables are.
                let unused =
                    matches!(id, gimli::SectionId::DebugLoc | gimli::SectionId::DebugLocLists);
                let bytes = match elf.section_range(id.name()) {
                    Some(_) if !unused => elf.section(id.name()).ok_or(())?,
                    _ => Vec::new(),
                };
                Ok::<_, ()>(Reader::new(Rc::from(bytes), LittleEndian))
            })
        };
        let mut dwarf = load(debug).ok()?;
        if let Some(Ok(supplement)) = supplement.map(load) {
            dwarf.set_sup(supplement);
        }
        addr2line::Context::from_dwarf(dwarf).ok().map(Self)
    }

    /// Returns the inlined functions at `address`, innermost first, and last the function that
    /// holds them.
    pub fn lines(&self, address: u64) -> Vec<Line> {
        let Ok(mut frames) = self.0.find_frames(address).skip_all_loads() else {
            return Vec::new();
        };
        let frames = std::iter::from_fn(|| frames.next().ok()?).take(MAX_INLINED);
        let name = |symbol: &[u8]| readable(&symbol[..symbol.len().min(MAX_NAME_BYTES)]);
        let lines = frames.map(|frame| {
            let file = frame.location.as_ref().and_then(|at| at.file);
            Line {
                function: frame.function.map(|function| name(function.name.bytes())),
                file: file.filter(|path| path.len() <= MAX_NAME_BYTES).map(str::to_owned),
                line: frame.location.and_then(|at| at.line),
            }
        });
        lines.collect()
    }
}
