//! Numbers the instructions that a recording meets, and later finds their source lines.
//!
//! Reading DWARF can take seconds, so it happens on the writer's thread, where no job waits for it.

use std::sync::Arc;

use hashbrown::HashMap;

use crate::profile::code::{Code, Frame, Function, Location};
use crate::profile::{Id, Interner, List};
use crate::symbols::source::Source;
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
        std::mem::take(&mut self.fresh)
    }
}

#[derive(Default)]
pub struct Symbolizer {
    paths: Interner<String>,
    functions: Interner<Function>,
    locations: List<Location>,
    sources: HashMap<ModuleId, Option<Source>>,
    pub notes: Vec<String>,
}

impl Symbolizer {
    pub fn add(&mut self, place: Unnamed) {
        let location = place.map(|(module, offset)| {
            let path = self.paths.id(module.path.to_string_lossy().into_owned());
            let frames = self.frames(&module, path, offset).unwrap_or_default();
            let is_named = frames.last().is_some_and(|frame| frame.function.is_some());
            let function_offset = (!is_named && module.is_intact())
                .then(|| module.frames().function(offset))
                .flatten();
            Location {
                module: Some(path),
                offset,
                function_offset: function_offset.map(|code| code.start),
                frames,
            }
        });
        self.locations.add(location.unwrap_or_default());
    }

    fn frames(&mut self, module: &Module, path: Id<String>, address: u64) -> Option<Vec<Frame>> {
        let source = self.sources.entry(module.id).or_insert_with(|| {
            if module.is_intact() {
                return module.source();
            }
            if module.path.is_absolute() && !module.path.starts_with("//anon") {
                let cause = if module.elf().is_some() {
                    "was overwritten"
                } else {
                    "is no readable 64-bit binary"
                };
                self.notes
                    .push(format!("{} {cause}, so its code has no names", module.path.display()));
            }
            None
        });
        let (source, symbols) = (source.as_ref()?, module.symbols());
        let symbol = symbols.at(address);
        let lines = source.lines(address, symbols, symbol);
        let outermost = lines.len().checked_sub(1)?;
        let frames = lines.into_iter().enumerate().map(|(depth, line)| {
            let file = line.file.map(|file| self.paths.id(file));
            let (home, address) = match symbol.filter(|_| depth == outermost) {
                None => (file, None),
                Some(symbol) => {
                    match source.outer_line(symbol.address).and_then(|line| line.file) {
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
