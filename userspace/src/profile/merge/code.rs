//! Merges code and stacks, so that each is stored once however many hosts have it.

use std::collections::BTreeMap;

use super::Renumbering;
use crate::profile::code::{Code, Frame, Function, Location, SourceFile};
use crate::profile::stack::Stack;
use crate::profile::{Id, Interner, List};

#[derive(Default)]
pub struct MergedCode {
    paths: Interner<String>,
    functions: Interner<Function>,
    locations: Interner<Location>,
    stacks: Interner<Stack>,
    sources: BTreeMap<Id<String>, SourceFile>,
}

impl MergedCode {
    pub(super) fn add(
        &mut self,
        Code { paths, functions, locations, sources }: Code,
        stacks: List<Stack>,
    ) -> (Renumbering<Location>, Renumbering<Stack>) {
        let paths = Renumbering::of(paths, |path| self.paths.id(path));
        for source in sources {
            let (path, digest) = (paths.get(source.path), source.digest.clone());
            let known = self.sources.entry(path).or_insert(SourceFile { path, ..source });
            // If two hosts had different files of one name, neither fits all the figures.
            if known.digest != digest {
                (known.digest, known.text) = (None, None);
            }
        }
        let functions = Renumbering::of(functions, |function| {
            let (module, file) = (paths.get(function.module), paths.get_optional(function.file));
            self.functions.id(Function { module, file, ..function })
        });
        let locations = Renumbering::of(locations, |mut location| {
            location.module = paths.get_optional(location.module);
            for Frame { function, file, line: _ } in &mut location.frames {
                (*function, *file) = (functions.get_optional(*function), paths.get_optional(*file));
            }
            self.locations.id(location)
        });
        // A stack comes after its callers, so those have their new ids already.
        let mut placed = Renumbering(Vec::with_capacity(stacks.len()));
        for Stack(location, callers) in stacks {
            let id = self.stacks.id(Stack(locations.get(location), placed.get_optional(callers)));
            placed.0.push(id);
        }
        (locations, placed)
    }

    pub fn finish(self) -> (Code, List<Stack>) {
        let Self { paths, functions, locations, stacks, sources } = self;
        let code = Code {
            paths: paths.list,
            functions: functions.list,
            locations: locations.list,
            sources: sources.into_values().collect(),
        };
        (code, stacks.list)
    }
}
