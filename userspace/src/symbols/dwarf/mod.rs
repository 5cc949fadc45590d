//! Looks addresses up in DWARF. This runs in a process of its own: see [`super::source`].

#![expect(clippy::arc_with_non_send_sync, reason = "addr2line takes no other pointer")]

mod sections;
mod split;

use std::sync::Arc;

use gimli::{AttributeValue, DebuggingInformationEntry, DwAt, Dwarf, UnitRef};
use hashbrown::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use self::sections::{Discarded, Reader};
use self::split::{Fetch, SplitUnits};
use super::elf::{Elf, MAX_NAME_BYTES};
use super::names::readable;

/// Deeper inlining than this is taken for damage.
const MAX_INLINED: usize = 256;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Line {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Question {
    pub lines_of: Vec<u64>,
    /// These are the starts of procedures that others contain.
    pub hosts_of: Vec<u64>,
    /// These are the symbols of functions that may be mere aliases.
    pub names: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Answer {
    /// Each address has its inlined functions, innermost first, and last the function that holds them.
    pub lines: Vec<Vec<Line>>,
    pub hosts: Vec<Option<String>>,
    /// These names have definitions of their own.
    pub defined: Vec<String>,
    /// This names a file of split DWARF that was needed and not found.
    pub missing: Option<String>,
}

pub struct DwarfContext {
    lookup: addr2line::Context<Reader>,
    dwarf: Arc<Dwarf<Reader>>,
    split: SplitUnits,
}

impl DwarfContext {
    pub fn read(debug: &Elf, supplement: Option<&Elf>, fetch: Fetch) -> Option<Self> {
        let in_entries = Discarded::default();
        let load = |elf: &Elf| Dwarf::load(|id| sections::of_binary(elf, id, &in_entries));
        let mut dwarf = load(debug).ok()?;
        if let Some(Ok(supplement)) = supplement.map(load) {
            dwarf.set_sup(supplement);
        }
        let dwarf = Arc::new(dwarf);
        let lookup = addr2line::Context::from_arc_dwarf(dwarf.clone()).ok()?;
        // The units' own entries have been read by now. Their address 0 is a base for offsets, and must stay.
        in_entries.set_to_that_of(debug);
        Some(Self { lookup, dwarf, split: SplitUnits::new(fetch) })
    }

    pub fn answer(&self, Question { lines_of, hosts_of, mut names }: Question) -> Answer {
        let defined = if names.is_empty() { HashSet::new() } else { self.defined_functions() };
        names.retain(|name| defined.contains(name));
        Answer {
            lines: lines_of.into_iter().map(|address| self.lines(address)).collect(),
            hosts: hosts_of.into_iter().map(|address| self.host(address)).collect(),
            defined: names,
            missing: self.split.missing.get().cloned(),
        }
    }

    /// Names the modules and procedures around the procedure that starts at `address`.
    fn host(&self, address: u64) -> Option<String> {
        let unit = self.split.complete(self.lookup.find_dwarf_and_unit(address))?;
        let (mut entries, mut around, mut hosts, mut wanted) =
            (unit.entries(), Vec::new(), HashMap::new(), None);
        while let Some(entry) = entries.next_dfs().ok()? {
            around.retain(|&(depth, _)| depth < entry.depth());
            if ![gimli::DW_TAG_subprogram, gimli::DW_TAG_module].contains(&entry.tag()) {
                continue;
            }
            let origin = match entry.attr_value(gimli::DW_AT_abstract_origin) {
                Some(AttributeValue::UnitRef(origin)) => origin,
                _ => entry.offset(),
            };
            let mut ranges = unit.die_ranges(entry).ok();
            if std::iter::from_fn(|| ranges.as_mut()?.next().ok()?)
                .any(|range| range.begin == address)
            {
                wanted = Some(origin);
            }
            hosts.insert(entry.offset(), around.iter().map(|&(_, own)| own).collect::<Vec<_>>());
            around.push((entry.depth(), origin));
        }
        let name = |offset| name_of(&unit, &unit.entry(offset).ok()?, gimli::DW_AT_name);
        let names = hosts.remove(&wanted?)?.into_iter().map(name).collect::<Option<Vec<_>>>()?;
        Some(names.join("::")).filter(|host| (1..=MAX_NAME_BYTES).contains(&host.len()))
    }

    /// Gives the symbols of the functions that are defined outside any other.
    fn defined_functions(&self) -> HashSet<String> {
        let (mut defined, mut headers) = (HashSet::new(), self.dwarf.units());
        let mut add = |header| {
            let mut unit = self.dwarf.unit(header).ok()?;
            let split = self.split.of_skeleton(&self.dwarf, &unit);
            if let Some(split) = &split {
                unit = split.unit(split.units().next().ok()??).ok()?;
            }
            let dwarf = split.as_ref().unwrap_or(&self.dwarf);
            let (unit, mut entries) = (unit.unit_ref(dwarf), unit.entries());
            entries.next_dfs().ok()?;
            let mut next = entries.next_dfs().ok()?;
            while let Some(entry) = next {
                if entry.tag() == gimli::DW_TAG_subprogram
                    && !entry.has_attr(gimli::DW_AT_declaration)
                {
                    let names = [gimli::DW_AT_linkage_name, gimli::DW_AT_name];
                    defined.extend(names.into_iter().find_map(|own| name_of(&unit, entry, own)));
                }
                next = entries.next_sibling().ok()?;
            }
            Some(())
        };
        while let Ok(Some(header)) = headers.next() {
            add(header);
        }
        defined
    }

    fn lines(&self, address: u64) -> Vec<Line> {
        let Ok(mut frames) = self.split.complete(self.lookup.find_frames(address)) else {
            return Vec::new();
        };
        let frames = std::iter::from_fn(|| frames.next().ok()?).take(MAX_INLINED);
        let name = |symbol: &[u8]| readable(&symbol[..symbol.len().min(MAX_NAME_BYTES)]);
        let lines = frames.map(|frame| {
            let file = frame.location.as_ref().and_then(|at| at.file);
            Line {
                function: frame.function.map(|function| name(function.name.inner().bytes())),
                file: file.filter(|path| path.len() <= MAX_NAME_BYTES).map(str::to_owned),
                line: frame.location.and_then(|at| at.line),
            }
        });
        lines.collect()
    }
}

fn name_of(
    unit: &UnitRef<Reader>,
    entry: &DebuggingInformationEntry<Reader>,
    attribute: DwAt,
) -> Option<String> {
    Some(
        String::from_utf8_lossy(
            unit.attr_string(entry.attr_value(attribute)?).ok()?.inner().bytes(),
        )
        .into_owned(),
    )
}
