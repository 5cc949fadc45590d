//! Finds the functions of a binary that the patterns ask for, and where to probe each.

use std::collections::BTreeMap;
use std::ops::Range;

use hashbrown::HashMap;
use sonde_common::calls::{Probe, Repeat};

use super::pattern::Pattern;
use crate::arch::flow::{Target, is_in_plt, mentioned};
use crate::arch::placement::{Needs, Placement, place};
use crate::kernel::uprobes::Point;
use crate::symbols::elf::Elf;
use crate::symbols::full_names::{full_names, lacks_host};
use crate::symbols::names::{self, is_cold};
use crate::symbols::source::SharedChild;
use crate::symbols::table::{Symbol, SymbolKind};
use crate::target::modules::Module;

pub struct Selected {
    pub code: Range<u64>,
    /// This is the symbol that matched, unless the function's usual name did.
    pub alias: Option<Vec<u8>>,
}

/// Gives the functions in the order of their addresses. Each pattern comes with a flag, which is set
/// if the pattern matches.
pub fn select(module: &Module, patterns: &mut [&mut (Pattern, bool)]) -> Vec<Selected> {
    let symbols = module.symbols();
    let mut found = BTreeMap::<u64, Selected>::new();
    let wants_hosts = patterns.iter().any(|(pattern, _)| pattern.is_qualified());
    let hosted = if wants_hosts { hosted_names(module) } else { HashMap::new() };
    // A cold part is reached by a jump from its function, never by a call. mold names the entries of the PLT.
    let is_function = |&(name, symbol): &(&[u8], &Symbol)| {
        let is_stub = || module.elf().is_some_and(|elf| is_in_plt(elf, symbol.address));
        symbol.kind != SymbolKind::Object && !is_cold(name) && !(symbol.is_local && is_stub())
    };
    let names = symbols.iter().filter(is_function).map(|(name, _)| name);
    names::prepare(names.filter(|name| !patterns.iter().all(|(own, _)| own.matches_symbol(name))));
    for (name, symbol) in symbols.iter().filter(is_function) {
        let full = hosted.get(&symbol.address).map(String::as_bytes);
        let hits = patterns
            .iter_mut()
            .filter(|(own, _)| own.matches(name) || full.is_some_and(|full| own.matches(full)));
        if hits.map(|entry| entry.1 = true).count() == 0 {
            continue;
        }
        let bodies = if symbol.kind == SymbolKind::Resolver {
            choices(module, symbol)
        } else {
            vec![symbol.range()]
        };
        for code in bodies {
            let is_usual = symbols.at(code.start).is_some_and(|usual| symbols.name(usual) == name);
            let selected = found.entry(code.start).or_insert(Selected { code, alias: None });
            // Of the symbols at one address, the best comes last.
            selected.alias = (!is_usual).then(|| name.to_vec());
        }
    }
    found.into_values().collect()
}

/// Names the contained procedures together with their hosts, which only DWARF knows.
fn hosted_names(module: &Module) -> HashMap<u64, String> {
    let symbols = module.symbols();
    let contained = symbols
        .iter()
        .filter(|(name, symbol)| symbol.kind == SymbolKind::Function && lacks_host(name));
    let starts: Vec<_> = contained.map(|(_, symbol)| symbol.address).collect();
    let mut source = (!starts.is_empty()).then(|| module.source()?.ok()).flatten();
    let names = full_names(symbols, &starts, source.as_mut(), &mut SharedChild::default());
    names.into_iter().map(|(start, name)| (start, name.text)).collect()
}

/// Lists the functions that an ifunc's resolver may pick. Which one it does is not known beforehand.
pub fn choices(module: &Module, resolver: &Symbol) -> Vec<Range<u64>> {
    let targets = module.elf().map(|elf| mentioned(elf, &resolver.range())).unwrap_or_default();
    let address = |target| match target {
        Target::Code(address) => Some(address),
        Target::Slot(slot) => Some(module.symbols().find_function(module.import(slot)?)?.address),
        Target::Unknown => None,
    };
    let function = |address| module.function(address).filter(|code| code.start == address);
    targets.into_iter().filter_map(address).filter_map(function).collect()
}

/// Gives the probes of the function numbered `function`, and tells whether the kernel emulates them. The result is
/// `None` if the kernel would refuse them.
pub fn points(elf: &Elf, code: &Range<u64>, function: u32) -> Option<(Vec<Point>, bool)> {
    let needs = Needs { arguments: 0, frame_bytes: Probe::MAX_FRAME_BYTES, counts_repeats: true };
    let Placement { address, frame_bytes, is_emulated, is_refused, repeats } =
        place(&elf.read(code.start, code.end - code.start), code.start, needs);
    (!is_refused).then_some(())?;
    let own =
        repeats.iter().find(|&&(at, _)| at == address).map_or(Repeat::Never, |&(_, when)| when);
    let others = repeats.iter().filter(|&&(at, _)| at != address);
    let others = others.map(|&(at, when)| (at, Probe::new(function, 0, false, when)));
    let all = [(address, Probe::new(function, frame_bytes, true, own))].into_iter().chain(others);
    let point = |(at, Probe(cookie))| Some(Point { file_offset: elf.code_offset_of(at)?, cookie });
    Some((all.map(point).collect::<Option<_>>()?, is_emulated))
}
