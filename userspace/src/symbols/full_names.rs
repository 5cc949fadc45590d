//! Names the functions of which one symbol does not say enough.
//!
//! A compiler or a linker *folds* functions whose code is the same into one, which then stands for them all. And
//! GCC names a procedure that another contains by a number in place of its host.

use hashbrown::{HashMap, HashSet};

use super::names::{contained, readable};
use super::source::{DwarfReader, Question, SharedChild};
use super::table::{SymbolKind, Symbols};

/// The name of folded functions lists this many.
const MAX_LISTED: usize = 3;

pub struct FullName {
    pub text: String,
    pub is_folded: bool,
}

pub fn lacks_host(symbol: &[u8]) -> bool {
    matches!(contained(&String::from_utf8_lossy(symbol)), Some((None, _)))
}

/// One of the names at an address.
struct Name {
    symbol: String,
    readable: String,
    is_local: bool,
}

/// Gives the full names of those functions at `starts` that need one.
pub fn full_names(
    symbols: &Symbols,
    starts: &[u64],
    source: Option<&mut DwarfReader>,
    shared: &mut SharedChild,
) -> HashMap<u64, FullName> {
    let best = |start: u64| {
        symbols.starting_at(start).last().filter(|own| own.kind == SymbolKind::Function)
    };
    let hosts_of: Vec<_> = starts
        .iter()
        .copied()
        .filter(|&start| best(start).is_some_and(|own| lacks_host(symbols.name(own))))
        .collect();
    let groups = starts
        .iter()
        .map(|&start| (start, names_at(symbols, start)))
        .filter(|(_, names)| names.len() > 1);
    let groups: Vec<_> = groups.collect();
    let is_plain = |name: &&Name| name.symbol == name.readable;
    let names =
        groups.iter().flat_map(|(_, names)| names).filter(is_plain).map(|name| name.symbol.clone());
    let question = Question { hosts_of, names: names.collect(), ..Question::default() };
    let is_needed = !question.hosts_of.is_empty() || !question.names.is_empty();
    let answer = source.filter(|_| is_needed).and_then(|source| source.ask(&question, shared).ok());
    let (hosts, defined) =
        answer.map(|own| (own.hosts, HashSet::<_>::from_iter(own.defined))).unzip();

    let mut full = HashMap::new();
    for (index, &start) in question.hosts_of.iter().enumerate() {
        let symbol =
            String::from_utf8_lossy(best(start).map(|own| symbols.name(own)).unwrap_or_default());
        let host = hosts.as_ref().and_then(|all| all.get(index)?.as_ref());
        if let Some((_, own)) = contained(&symbol) {
            let text = host.map_or_else(|| own.into(), |host| format!("{host}::{own}"));
            full.insert(start, FullName { text, is_folded: false });
        }
    }
    for (start, names) in &groups {
        // An alias has no definition of its own. Without DWARF, it is told by being exported or by its name.
        let is_function = |name: &&Name| match &defined {
            _ if !is_plain(name) => true,
            Some(defined) => defined.contains(&name.symbol),
            None => {
                name.is_local
                    && !names.iter().any(|other| {
                        other.symbol != name.symbol
                            && name.symbol.contains(other.symbol.trim_matches('_'))
                    })
            }
        };
        let mut folded: Vec<_> =
            names.iter().filter(is_function).map(|name| name.readable.clone()).collect();
        let more = folded.len().saturating_sub(MAX_LISTED);
        folded.truncate(MAX_LISTED);
        folded.extend((more > 0).then(|| format!("{more} more")));
        full.extend(
            (folded.len() > 1)
                .then(|| (*start, FullName { text: folded.join(" | "), is_folded: true })),
        );
    }
    full
}

/// Lists the distinct names of the function at `start`, with the best first.
fn names_at(symbols: &Symbols, start: u64) -> Vec<Name> {
    let (all, mut seen) = (symbols.starting_at(start), HashSet::new());
    let functions =
        all.iter().rev().filter(|own| all.len() > 1 && own.kind == SymbolKind::Function);
    let names = functions.map(|own| Name {
        symbol: String::from_utf8_lossy(symbols.name(own)).into_owned(),
        readable: readable(symbols.name(own)),
        is_local: own.is_local,
    });
    names.filter(|name| seen.insert(name.readable.clone())).collect()
}
