//! Finds the functions that made tail calls.
//!
//! If `a` calls `b` and `b` jumps to `c`, the return address that `c` sees is in `a`. But the call before that
//! address names `b`, and `b`'s code shows the jump. If `a` calls through a pointer, the counts show which other
//! functions have been entered with that return address.

use std::ops::Range;
use std::sync::Arc;

use hashbrown::{HashMap, HashSet};

use super::select;
use crate::arch::flow::{self, Exits, Target, called_before};
use crate::symbols::table::{Symbol, SymbolKind};
use crate::target::modules::{Module, ModuleId};

/// No more functions than this are searched for one edge.
const MAX_VISITS: usize = 64;

/// The code of a larger binary is not searched merely because it has a caller.
const MAX_SURVEYED_BYTES: u64 = 32 << 20;

/// An address in a binary.
pub type Place = (Arc<Module>, u64);

#[derive(Clone)]
pub struct Origin {
    /// This is the jump of a tail call, or `None` if the call itself has led to the callee.
    pub jump: Option<Place>,
    /// This is false if the function has several jumps that may have led to the callee.
    pub line_is_known: bool,
    /// This is false if the caller is a guess.
    pub is_certain: bool,
}

impl Origin {
    pub fn direct(is_certain: bool) -> Self {
        Self { jump: None, line_is_known: true, is_certain }
    }

    /// Each jump comes with the start of its function.
    fn of_jumps(jumps: Vec<(Place, u64)>) -> Option<Self> {
        let (is_certain, line_is_known) =
            (jumps.iter().all(|(_, start)| *start == jumps[0].1), jumps.len() == 1);
        jumps.into_iter().next().map(|(jump, _)| Self {
            jump: Some(jump),
            line_is_known,
            is_certain,
        })
    }
}

#[derive(Default)]
pub struct Callers {
    /// Every call of these functions is counted.
    pub counted: HashSet<(ModuleId, u64)>,
    exits: HashMap<(ModuleId, u64), Arc<Exits>>,
    /// The key is a binary and a name that it imports, and the value its jumps there.
    import_jumps: HashMap<ModuleId, HashMap<Vec<u8>, Vec<u64>>>,
    /// The key is the last byte of a call and a callee. The value is `None` for a call through a pointer.
    direct: HashMap<(Place, Place), Option<Origin>>,
}

impl Callers {
    /// `call` is the last byte of a call, and `entered` has the functions that have seen its return address, with
    /// their calls. It gives the origins of each one's calls.
    pub fn attribute(&mut self, call: &Place, entered: &[(Place, u64)]) -> Vec<Vec<(Origin, u64)>> {
        let origins = |(callee, calls): &(Place, u64)| {
            let key = (call.clone(), callee.clone());
            let known = self.direct.get(&key).cloned().unwrap_or_else(|| {
                let found = self.after_direct_call(call, callee);
                self.direct.entry(key).or_insert(found).clone()
            });
            known.map_or_else(
                || self.after_pointer(call, callee, *calls, entered),
                |origin| vec![(origin, *calls)],
            )
        };
        entered.iter().map(origins).collect()
    }

    fn after_direct_call(&mut self, (module, address): &Place, callee: &Place) -> Option<Origin> {
        // The agent calls the functions that it wraps, so one of those has jumped.
        if module.is_sonde() {
            return Some(Origin::direct(false));
        }
        let target = called_before(module.elf()?, address.wrapping_add(1));
        if matches!(target, Target::Unknown)
            || matches!(target, Target::Slot(slot) if module.import(slot).is_none())
        {
            return None;
        }
        let Some(first) = resolve(module, target, callee) else {
            return Some(Origin::direct(false));
        };
        // Without a PLT of its own, a program shows each of its jumps to the callee.
        let is_program = callee.0.elf().is_some_and(|elf| elf.is_executable);
        if first == *callee && is_program && callee.0.survey().jumps_to(callee.1).next().is_none() {
            return Some(Origin::direct(true));
        }
        let (mut seen, mut open) = (HashSet::<_>::from([first.clone()]), vec![first.clone()]);
        let (mut direct, mut indirect) = (Vec::new(), Vec::new());
        while let Some((module, address)) = open.pop().filter(|_| seen.len() <= MAX_VISITS) {
            let Some(code) = module.function(address) else { continue };
            for &(address, target) in &self.exits(&module, &code).jumps {
                let jump = ((module.clone(), address), code.start);
                match resolve(&module, target, callee) {
                    Some(next) if next == *callee => direct.push(jump),
                    Some((module, address)) => {
                        let next = (
                            module.clone(),
                            module.function(address).map_or(address, |code| code.start),
                        );
                        open.extend(seen.insert(next.clone()).then_some(next));
                    }
                    None => indirect.push(jump),
                }
            }
        }
        // The callee may also be jumped to by a function that it has jumped to.
        if first == *callee {
            return Some(Origin::direct(direct.is_empty()));
        }
        let guess = Origin { jump: Some(first), line_is_known: false, is_certain: false };
        Some(Origin::of_jumps(if direct.is_empty() { indirect } else { direct }).unwrap_or(guess))
    }

    fn after_pointer(
        &mut self,
        call: &Place,
        callee: &Place,
        calls: u64,
        entered: &[(Place, u64)],
    ) -> Vec<(Origin, u64)> {
        let (mut origins, mut rest, mut suspects) = (Vec::new(), calls, Vec::new());
        let own = callee
            .0
            .function(callee.1)
            .map(|code| self.exits(&callee.0, &code))
            .unwrap_or_default();
        let successors: Vec<_> = own
            .jumps
            .iter()
            .filter_map(|&(_, target)| resolve(&callee.0, target, callee))
            .collect();
        for ((module, start), entries) in entered.iter().filter(|(other, _)| other != callee) {
            let Some(code) = module.function(*start) else { continue };
            let exits = self.exits(module, &code);
            let targets = exits
                .jumps
                .iter()
                .map(|&(address, target)| (address, resolve(module, target, callee), target));
            let is_pointer =
                |target| !matches!(target, Target::Slot(slot) if module.import(slot).is_some());
            let (mut direct, mut indirect) = (Vec::new(), Vec::new());
            for (address, next, target) in targets {
                let jump = ((module.clone(), address), *start);
                match next {
                    Some(next) => direct.extend((next == *callee).then_some(jump)),
                    None => indirect.extend(is_pointer(target).then_some(jump)),
                }
            }
            let (always_jumps, is_direct) =
                (!exits.returns && direct.len() == exits.jumps.len(), !direct.is_empty());
            match Origin::of_jumps(if is_direct { direct } else { indirect }) {
                Some(origin) if always_jumps => {
                    origins.push((origin, rest.min(*entries)));
                    rest = rest.saturating_sub(*entries);
                }
                // Where the callee itself jumps to a function, that function's own pointers lead further on.
                Some(_) if !is_direct && successors.contains(&(module.clone(), *start)) => {}
                Some(origin) => {
                    // Among many functions, nothing says which of them a pointer has led on to.
                    let is_likely = is_direct || entered.len() == 2;
                    suspects.push((origin, is_direct, if is_likely { *entries } else { 0 }));
                }
                None => {}
            }
        }
        if rest == 0 {
            return origins;
        }
        let is_taken = callee.0.survey().mentioned.binary_search(&callee.1).is_ok();
        // Only a direct jump can lead to a function whose address nothing holds.
        suspects.retain(|&(_, is_direct, _)| is_direct || is_taken);
        let unseen = self.uncounted_jump(&call.0, callee);
        let is_in_doubt = unseen.is_some() || suspects.len() > usize::from(!is_taken);
        let suspect = suspects
            .into_iter()
            .filter(|&(.., entries)| !is_taken || entries >= rest)
            .min_by_key(|own| own.2.abs_diff(rest));
        let unseen = unseen.filter(|_| !is_taken).map(|jump| Origin {
            jump: Some(jump),
            line_is_known: false,
            is_certain: false,
        });
        let origin = suspect.map(|(origin, ..)| origin).or(unseen).unwrap_or(Origin::direct(true));
        origins.push((Origin { is_certain: origin.is_certain && !is_in_doubt, ..origin }, rest));
        origins
    }

    /// Finds a jump to `callee`, in its binary or the caller's, from a function that a pointer may have led to
    /// unseen.
    fn uncounted_jump(&mut self, caller: &Arc<Module>, (module, address): &Place) -> Option<Place> {
        let is_small = caller.elf().is_some_and(|elf| {
            elf.code_sections().all(|own| own.end - own.start <= MAX_SURVEYED_BYTES)
        });
        let mut jumps: Vec<_> =
            module.survey().jumps_to(*address).map(|jump| (module, jump)).collect();
        for from in [module].into_iter().chain((caller != module && is_small).then_some(caller)) {
            let imports = self.import_jumps.entry(from.id).or_insert_with(|| import_jumps(from));
            let names =
                module.symbols().starting_at(*address).iter().map(|own| module.symbols().name(own));
            jumps.extend(
                names.filter_map(|name| imports.get(name)).flatten().map(|&jump| (from, jump)),
            );
        }
        let is_unseen = |&(module, jump): &(&Arc<Module>, u64)| {
            let hot = module.symbols().at(jump).map(|own| module.symbols().hot_part(own).address);
            let start = hot.or_else(|| Some(module.function(jump)?.start));
            let is_reached = |start| {
                module.survey().mentioned.binary_search(&start).is_ok()
                    || module.survey().jumps_to(start).next().is_some()
            };
            start.is_some_and(|start| {
                !self.counted.contains(&(module.id, start)) && is_reached(start)
            })
        };
        jumps.into_iter().find(is_unseen).map(|(module, jump)| (module.clone(), jump))
    }

    fn exits(&mut self, module: &Module, code: &Range<u64>) -> Arc<Exits> {
        let read = || Arc::new(module.elf().map(|elf| flow::exits(elf, code)).unwrap_or_default());
        self.exits.entry((module.id, code.start)).or_insert_with(read).clone()
    }
}

/// Lists a binary's jumps to imported functions, by name.
fn import_jumps(module: &Module) -> HashMap<Vec<u8>, Vec<u64>> {
    let (mut by_name, Some(elf)) = (HashMap::<_, Vec<_>>::new(), module.elf()) else {
        return HashMap::new();
    };
    for jumps in module.survey().jumps.chunk_by(|one, other| one.0 == other.0) {
        let slot = Some(jumps[0].0)
            .filter(|&own| module.import(own).is_some())
            .or_else(|| flow::stub(elf, jumps[0].0));
        if let Some(name) = slot.and_then(|slot| module.import(slot)) {
            let own =
                jumps.iter().map(|&(_, jump)| jump).filter(|&jump| !flow::is_in_plt(elf, jump));
            by_name.entry(name.to_vec()).or_default().extend(own);
        }
    }
    by_name
}

/// An imported function is looked for in the callee's binary, then in the importer's own.
fn resolve(from: &Arc<Module>, target: Target, callee: &Place) -> Option<Place> {
    let name = match target {
        Target::Code(address) => return Some((from.clone(), address)),
        Target::Slot(slot) => from.import(slot)?,
        Target::Unknown => return None,
    };
    // A name can have several versions. The call does not go to an ifunc's resolver, but to what that chose.
    let is_callee = |symbol: &Symbol| match symbol.kind {
        SymbolKind::Resolver => {
            select::choices(&callee.0, symbol).iter().any(|code| code.start == callee.1)
        }
        _ => symbol.address == callee.1,
    };
    if callee.0.symbols().named(name).any(is_callee) {
        return Some(callee.clone());
    }
    let (module, symbol) = [&callee.0, from]
        .into_iter()
        .find_map(|module| Some((module, module.symbols().find_function(name)?)))?;
    (symbol.kind == SymbolKind::Function).then(|| (module.clone(), symbol.address))
}
