//! Loads DWARF's sections, and hides what they say of code that the linker has discarded.
//!
//! `--gc-sections` leaves the description of a discarded function in place, at the address 0 or 1. A long
//! one then overlaps real code. So each address below the first code is read as DWARF's *tombstone*, which
//! marks what is not there.

use std::cell::Cell;
use std::rc::Rc;

use gimli::{EndianRcSlice, LittleEndian, Relocate, RelocateReader, SectionId};

use crate::symbols::elf::Elf;

pub type Reader = RelocateReader<EndianRcSlice<LittleEndian>, Discarded>;

const TOMBSTONE: u64 = u64::MAX;

/// The addresses below this one are those of discarded code. By default there are none.
#[derive(Clone, Debug, Default)]
pub struct Discarded(Rc<Cell<u64>>);

impl Discarded {
    pub fn set_to_that_of(&self, elf: &Elf) {
        self.0.set(elf.code_sections().map(|code| code.start).min().unwrap_or(0));
    }
}

impl Relocate for Discarded {
    fn relocate_address(&self, _: usize, address: u64) -> gimli::Result<u64> {
        Ok(if address < self.0.get() { TOMBSTONE } else { address })
    }

    fn relocate_offset(&self, _: usize, offset: usize) -> gimli::Result<usize> {
        Ok(offset)
    }
}

pub fn empty() -> Reader {
    reader(Vec::new(), Discarded::default())
}

/// Reads a section of a binary or of its debug file. `in_entries` applies to `.debug_info`.
pub fn of_binary(elf: &Elf, id: SectionId, in_entries: &Discarded) -> gimli::Result<Reader> {
    let mut discarded = Discarded::default();
    match id {
        // The location lists are large, and only say where variables are.
        SectionId::DebugLoc | SectionId::DebugLocLists => return Ok(empty()),
        SectionId::DebugInfo => discarded = in_entries.clone(),
        SectionId::DebugLine | SectionId::DebugAddr | SectionId::DebugRngLists => {
            discarded.set_to_that_of(elf);
        }
        // In the older lists of ranges, 0 is also the mark of the end.
        _ => {}
    }
    Ok(reader(contents(elf, id.name())?, discarded))
}

/// Reads a section of a `.dwo` or a `.dwp` file, which hold no addresses.
pub fn of_split_file(elf: &Elf, id: SectionId) -> gimli::Result<Reader> {
    let bytes = id.dwo_name().map(|name| contents(elf, name)).transpose()?;
    Ok(reader(bytes.unwrap_or_default(), Discarded::default()))
}

fn contents(elf: &Elf, name: &str) -> gimli::Result<Vec<u8>> {
    match elf.section_range(name) {
        Some(_) => elf.section(name).ok_or(gimli::Error::Io),
        None => Ok(Vec::new()),
    }
}

fn reader(bytes: Vec<u8>, discarded: Discarded) -> Reader {
    Reader::new(EndianRcSlice::new(Rc::from(bytes), LittleEndian), discarded)
}
