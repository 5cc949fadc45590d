//! Code and stacks, each of which stands once however many hosts have it.

use super::Renumbering;
use crate::profile::code::{Code, Frame, Function, Location};
use crate::profile::stack::Stack;
use crate::profile::{Interner, List};

#[derive(Default)]
pub struct Shared {
    paths: Interner<String>,
    functions: Interner<Function>,
    locations: Interner<Location>,
    stacks: Interner<Stack>,
}

impl Shared {
    pub(super) fn add(
        &mut self,
        Code { paths, functions, locations }: Code,
        stacks: List<Stack>,
    ) -> (Renumbering<Location>, Renumbering<Stack>) {
        let paths = Renumbering::of(paths, |path| self.paths.id(path));
        let functions = Renumbering::of(functions, |function| {
            let (module, file) = (paths.get(function.module), paths.get_any(function.file));
            self.functions.id(Function { module, file, ..function })
        });
        let locations = Renumbering::of(locations, |mut location| {
            location.module = paths.get_any(location.module);
            for Frame { function, file, line: _ } in &mut location.frames {
                (*function, *file) = (functions.get_any(*function), paths.get_any(*file));
            }
            self.locations.id(location)
        });
        // Callers come first.
        let mut placed = Renumbering(Vec::with_capacity(stacks.len()));
        for Stack(location, callers) in stacks {
            let id = self.stacks.id(Stack(locations.get(location), placed.get_any(callers)));
            placed.0.push(id);
        }
        (locations, placed)
    }

    pub fn finish(self) -> (Code, List<Stack>) {
        let Self { paths, functions, locations, stacks } = self;
        let code = Code { paths: paths.list, functions: functions.list, locations: locations.list };
        (code, stacks.list)
    }
}
