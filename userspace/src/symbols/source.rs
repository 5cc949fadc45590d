//! Turns addresses into functions, files and lines.

use std::rc::Rc;

use gimli::{Dwarf, EndianRcSlice, LittleEndian};

use super::elf::Elf;
use super::names::readable;
use super::table::{Symbol, Symbols};

type Reader = EndianRcSlice<LittleEndian>;

/// Deeper inlining than this is taken for damage.
const MAX_INLINED: usize = 256;

#[derive(Clone, Debug, Default)]
pub struct Line {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

/// The DWARF of one binary.
pub struct Source(Option<addr2line::Context<Reader>>);

impl Source {
    pub fn read(debug: &Elf, supplement: Option<&Elf>) -> Self {
        let load = |elf: &Elf| {
            Dwarf::load(|id| {
                // These are large, and say where variables are.
                let unused =
                    matches!(id, gimli::SectionId::DebugLoc | gimli::SectionId::DebugLocLists);
                let bytes = if unused { None } else { elf.section(id.name()) };
                Ok::<_, ()>(Reader::new(Rc::from(bytes.unwrap_or_default()), LittleEndian))
            })
        };
        Self(load(debug).ok().and_then(|mut dwarf| {
            if let Some(Ok(supplement)) = supplement.map(load) {
                dwarf.set_sup(supplement);
            }
            addr2line::Context::from_dwarf(dwarf).ok()
        }))
    }

    /// The inlined functions at `address`, innermost first, and last the one that holds them.
    /// That one is named after `symbol`, so it reads the same with and without DWARF.
    pub fn lines(&self, address: u64, symbols: &Symbols, symbol: Option<&Symbol>) -> Vec<Line> {
        let mut lines = self.described(address).unwrap_or_default();
        if let Some(symbol) = symbol {
            let outer = lines.pop().unwrap_or_default();
            lines.push(Line { function: Some(readable(symbols.name(symbol))), ..outer });
        }
        lines
    }

    /// The line of the outermost function at `address`.
    pub fn outer_line(&self, address: u64) -> Option<Line> {
        self.described(address)?.pop()
    }

    fn described(&self, address: u64) -> Option<Vec<Line>> {
        let mut frames = self.0.as_ref()?.find_frames(address).skip_all_loads().ok()?;
        let frames = std::iter::from_fn(|| frames.next().ok()?).take(MAX_INLINED);
        let lines = frames.map(|frame| Line {
            function: frame.function.map(|function| readable(function.name.bytes())),
            file: frame.location.as_ref().and_then(|at| at.file).map(str::to_owned),
            line: frame.location.and_then(|at| at.line),
        });
        Some(lines.collect())
    }
}
