//! Numbers the instructions that a recording meets, and later finds their source lines.
//!
//! Reading DWARF can take seconds, so it happens on the writer's thread, where no job waits for it.
//! It still takes a CPU that the job could use, so that of the system's libraries is left to the end.

use std::mem::take;
use std::sync::Arc;

use hashbrown::HashMap;

use crate::profile::code::{Code, Frame, Function, Location};
use crate::profile::{Id, Interner, List};
use crate::symbols::names::readable;
use crate::symbols::source::{DwarfReader, Line};
use crate::target::modules::{Module, ModuleId};
use crate::target::spaces::Place;

/// A module and an address in it.
pub type Unnamed = Option<(Arc<Module>, u64)>;

#[derive(Default)]
pub struct Places {
    ids: HashMap<Option<(ModuleId, u64)>, Id<Location>>,
    fresh: Vec<Unnamed>,
}

impl Places {
    /// All addresses outside any mapping are one location.
    pub fn id(&mut self, place: Option<&Place>) -> Id<Location> {
        let next = Id::new(self.ids.len());
        *self.ids.entry(place.map(|place| (place.module.id, place.address))).or_insert_with(|| {
            self.fresh.push(place.map(|place| (place.module.clone(), place.address)));
            next
        })
    }

    /// Those numbered since the last call, in order.
    pub fn take_fresh(&mut self) -> Vec<Unnamed> {
        take(&mut self.fresh)
    }
}

#[derive(Default)]
pub struct Symbolizer {
    paths: Interner<String>,
    functions: Interner<Function>,
    locations: List<Location>,
    /// For each binary that has been met, unless its code has no names.
    binaries: HashMap<ModuleId, Option<Binary>>,
    /// The locations that have their symbols, and lack their lines.
    postponed: Vec<(Id<Location>, Unnamed)>,
    is_final: bool,
    pub notes: Vec<String>,
}

struct Binary {
    source: Option<DwarfReader>,
}

/// What DWARF says of some addresses of one binary.
type Described = HashMap<u64, Vec<Line>>;

impl Symbolizer {
    pub fn add(&mut self, places: &[Unnamed]) {
        for (place, location) in places.iter().zip(self.locate_all(places)) {
            let id = self.locations.add(location);
            if place.as_ref().is_some_and(|(module, _)| self.postpones(module)) {
                self.postponed.push((id, place.clone()));
            }
        }
    }

    /// For the last profile.
    pub fn stop_postponing(&mut self) {
        self.is_final = true;
        let (ids, places): (Vec<_>, Vec<_>) = take(&mut self.postponed).into_iter().unzip();
        for (id, location) in ids.into_iter().zip(self.locate_all(&places)) {
            self.locations[id] = location;
        }
        // Those that were known by their symbols alone are now out of use.
        let old = take(&mut self.functions).list;
        for frame in self.locations.iter_mut().flat_map(|location| &mut location.frames) {
            frame.function = frame.function.map(|id| self.functions.id(old[id].clone()));
        }
    }

    fn postpones(&self, module: &Module) -> bool {
        !self.is_final && module.is_system_library_with_dwarf() && module.is_intact()
    }

    fn locate_all(&mut self, places: &[Unnamed]) -> Vec<Location> {
        // Each question wakes another process, so there is one for many places.
        const PLACES_A_QUESTION: usize = 4096;
        let mut locations = Vec::new();
        for places in places.chunks(PLACES_A_QUESTION) {
            let mut wanted = HashMap::<_, (&Module, Vec<_>)>::new();
            for (module, address) in places.iter().flatten() {
                wanted.entry(module.id).or_insert((module, Vec::new())).1.push(*address);
            }
            let described: HashMap<_, _> = wanted
                .into_iter()
                .filter_map(|(id, (module, addresses))| {
                    Some((id, self.describe(module, addresses)?))
                })
                .collect();
            for place in places {
                let locate = |(module, offset): &(Arc<Module>, _)| {
                    self.locate(module, *offset, described.get(&module.id))
                };
                locations.push(place.as_ref().map(locate).unwrap_or_default());
            }
        }
        locations
    }

    /// With the starts of their functions. `None` if the module's code has no names.
    fn describe(&mut self, module: &Module, mut addresses: Vec<u64>) -> Option<Described> {
        if self.postpones(module) {
            return Some(Described::new());
        }
        let (path, notes) = (module.path.display(), &mut self.notes);
        let binary = self.binaries.entry(module.id).or_insert_with(|| {
            if module.is_intact() {
                let source = module.source().transpose().inspect_err(|error| {
                    notes.push(format!("{path} has no source lines: {error}"));
                });
                return Some(Binary { source: source.ok().flatten() });
            }
            if module.path.is_absolute() && !module.path.starts_with("//anon") {
                let cause = if module.elf().is_some() {
                    "was overwritten"
                } else {
                    "is no readable 64-bit binary"
                };
                notes.push(format!("{path} {cause}, so its code has no names"));
            }
            None
        });
        let binary = binary.as_mut()?;
        let Some(source) = &mut binary.source else { return Some(Described::new()) };
        let start = |&address: &u64| Some(module.symbols().at(address)?.address);
        addresses.extend(addresses.iter().filter_map(start).collect::<Vec<_>>());
        addresses.sort_unstable();
        addresses.dedup();
        let lines = source.lines(&addresses).unwrap_or_else(|_| {
            notes.push(format!(
                "the debug information of {path} is damaged or too costly to read, so its source \
                 lines are missing"
            ));
            binary.source = None;
            Vec::new()
        });
        Some(addresses.into_iter().zip(lines).collect())
    }

    fn locate(&mut self, module: &Module, offset: u64, described: Option<&Described>) -> Location {
        let path = self.paths.id(module.path.to_string_lossy().into_owned());
        let frames = described.and_then(|described| self.frames(module, path, offset, described));
        let frames = frames.unwrap_or_default();
        let is_named = frames.last().is_some_and(|frame| frame.function.is_some());
        let function =
            (!is_named && module.is_intact()).then(|| module.frames().function(offset)).flatten();
        let function_offset = function.map(|code| code.start);
        Location { module: Some(path), offset, function_offset, frames }
    }

    fn frames(
        &mut self,
        module: &Module,
        path: Id<String>,
        address: u64,
        described: &Described,
    ) -> Option<Vec<Frame>> {
        let symbols = module.symbols();
        let symbol = symbols.at(address);
        let mut lines = described.get(&address).cloned().unwrap_or_default();
        // The outermost is named after its symbol, so it reads the same with and without DWARF.
        if let Some(symbol) = symbol {
            let outer = lines.pop().unwrap_or_default();
            lines.push(Line { function: Some(readable(symbols.name(symbol))), ..outer });
        }
        let outermost = lines.len().checked_sub(1)?;
        let frames = lines.into_iter().enumerate().map(|(depth, line)| {
            let file = line.file.map(|file| self.paths.id(file));
            let (home, address) = match symbol.filter(|_| depth == outermost) {
                None => (file, None),
                Some(symbol) => {
                    match described
                        .get(&symbol.address)
                        .and_then(|lines| lines.last()?.file.clone())
                    {
                        Some(home) => (Some(self.paths.id(home)), None),
                        None => {
                            let name = symbols.source_file(symbol).map(String::from_utf8_lossy);
                            (
                                name.map(|name| self.paths.id(name.into())),
                                Some(symbols.hot_part(symbol).address),
                            )
                        }
                    }
                }
            };
            let function =
                line.function.map(|name| Function { name, module: path, file: home, address });
            Frame {
                function: function.map(|function| self.functions.id(function)),
                file,
                line: line.line,
            }
        });
        Some(frames.collect())
    }

    pub fn code(&self) -> Code {
        Code {
            paths: self.paths.list.clone(),
            functions: self.functions.list.clone(),
            locations: self.locations.clone(),
        }
    }
}
