//! Cuts each stack at the call that has entered a runtime, and joins a library's nameless functions.

use hashbrown::{HashMap, HashSet};

use crate::analyze::routine::Routine;
use crate::analyze::runtime::Runtime;
use crate::profile::code::{Code, Frame, Function, Location};
use crate::profile::stack::Stack;
use crate::profile::{Id, Interner, List, Profile};

/// A static program has the C library's start-up code inside it.
const START_UP: [&str; 6] =
    ["_start", "__libc_start_main", "__libc_start_call_main", "start_thread", "clone", "clone3"];

/// No more frames than this lie between a program's call and the runtime's function.
const MAX_GO_BETWEENS: usize = 64;

/// What has become of one stack.
#[derive(Clone, Copy, Default)]
pub struct Folded {
    pub stack: Option<Id<Stack>>,
    /// The frames under it go on this. It lacks the frames that matter only as the innermost.
    base: Option<Id<Stack>>,
    entry: Option<Entry>,
}

/// The frame by which a stack has entered the runtime that it ends in.
#[derive(Clone, Copy)]
struct Entry {
    runtime: Runtime,
    location: Id<Location>,
    callers: Option<Id<Stack>>,
}

impl Folded {
    pub fn runtime(self) -> Option<Runtime> {
        Some(self.entry?.runtime)
    }
}

pub struct Folder {
    pub code: Code,
    stacks: Interner<Stack>,
    /// Each of the profile's own locations has its runtime.
    runtimes: Vec<Option<Runtime>>,
    /// These binaries call MPI, so a frame of theirs inside MPI is a callback.
    mpi_callers: HashSet<Option<Id<String>>>,
    /// A function whose calls were counted keeps its row.
    counted: HashSet<Routine>,
    /// These functions stand for all the code of a runtime or of a library. The keys are their modules.
    functions: HashMap<String, Id<Function>>,
    locations: HashMap<Location, Id<Location>>,
}

impl Folder {
    pub fn new(profile: &Profile) -> Self {
        let mut renamed = profile.code.clone();
        for function in renamed.functions.iter_mut() {
            // A program knows MPI's functions without the P. Open MPI's last one ends in a tail call.
            if function.name.starts_with("PMPI_") {
                function.name.remove(0);
            } else if function.name == "ompi_mpi_finalize" {
                function.name = "MPI_Finalize".into();
            }
        }
        let code = &renamed;
        let runtime = |(id, location): (_, &Location)| {
            let entered = name(code, id).and_then(Runtime::entered_by);
            entered.or_else(|| Runtime::of_binary(&code.paths[location.module?]))
        };
        let runtimes: Vec<_> = code.locations.with_ids().map(runtime).collect();
        let calls = profile.stacks.iter().filter(|stack| is_interface(code, stack.0));
        let calls = calls.filter(|stack| runtimes[stack.0.index()] == Some(Runtime::Mpi));
        let callers = calls.filter_map(|stack| {
            let is_program =
                |at: &Id<Location>| runtimes[at.index()].is_none() && !code.is_in_sonde(*at);
            Some(
                code.locations
                    [profile.stacks.locations(stack.1).take(MAX_GO_BETWEENS).find(is_program)?]
                .module,
            )
        });
        let counted = profile.calls.callees.iter().map(|callee| Routine::at(code, callee.entry));
        Self {
            stacks: Interner::default(),
            mpi_callers: callers.collect(),
            counted: counted.collect(),
            runtimes,
            functions: HashMap::new(),
            locations: HashMap::new(),
            code: renamed,
        }
    }

    /// The result has an item for each of `stacks`.
    pub fn fold(&mut self, stacks: &List<Stack>) -> Vec<Folded> {
        let mut all = Vec::<Folded>::with_capacity(stacks.len());
        for &Stack(location, callers) in stacks.iter() {
            let outer = callers.map(|id| all[id.index()]).unwrap_or_default();
            all.push(self.extend(outer, location));
        }
        all
    }

    fn extend(&mut self, outer: Folded, location: Id<Location>) -> Folded {
        let (code, runtime) = (&self.code, self.runtimes[location.index()]);
        let is_start_up = outer.base.is_none()
            && outer.runtime().is_none_or(|own| own == Runtime::System)
            && name(code, location).is_some_and(|own| START_UP.contains(&own));
        if is_start_up || code.is_in_sonde(location) {
            return Folded { stack: Some(self.stacks.id(Stack(location, outer.base))), ..outer };
        }
        let is_counted = self.counted.contains(&Routine::at(code, location));
        if let Some(entry) = outer.entry.filter(|_| !is_counted) {
            // Fortran's bindings come before the function that has the call's usual name.
            if runtime == Some(entry.runtime)
                && is_interface(code, location)
                && !is_interface(code, entry.location)
            {
                return self.enter(Entry { location, ..entry });
            }
            if self.is_inside(entry, location) {
                return self.enter(entry);
            }
        }
        if let Some(runtime) = runtime {
            return self.enter(Entry { runtime, location, callers: outer.base });
        }
        let stack = match self.nameless_library(location).filter(|_| !is_counted) {
            Some(path) if outer.base.is_some_and(|base| self.is_somewhere_in(&path, base)) => {
                outer.base
            }
            Some(path) => {
                let location = self.somewhere_in(&path, self.calling_line(outer.base));
                Some(self.stacks.id(Stack(location, outer.base)))
            }
            None => Some(self.stacks.id(Stack(location, outer.base))),
        };
        Folded { stack, base: stack, entry: None }
    }

    /// Gives the path of a location's shared library, if its function has no name.
    fn nameless_library(&self, location: Id<Location>) -> Option<String> {
        let path = &self.code.paths[self.code.locations[location].module?];
        (name(&self.code, location).is_none() && path.contains(".so")).then(|| path.clone())
    }

    fn is_somewhere_in(&self, module: &str, stack: Id<Stack>) -> bool {
        let routine = Routine::at(&self.code, self.stacks.list[stack].0);
        self.functions.get(module).is_some_and(|&function| routine == Routine::Named(function))
    }

    fn is_inside(&self, entry: Entry, location: Id<Location>) -> bool {
        let [module, entered] = [location, entry.location].map(|at| self.code.locations[at].module);
        match (entry.runtime, self.runtimes[location.index()]) {
            (_, Some(Runtime::System)) | (Runtime::Mpi, Some(_)) => true,
            (Runtime::Mpi, None) => module == entered || !self.mpi_callers.contains(&module),
            (Runtime::Openmp, None) => {
                name(&self.code, location).is_some_and(Runtime::has_inner_name)
            }
            (outer, inner) => inner == Some(outer),
        }
    }

    /// The runtime's frame gets the line of its caller.
    fn enter(&mut self, entry: Entry) -> Folded {
        let line = self.calling_line(entry.callers);
        let is_known = is_interface(&self.code, entry.location)
            || self.counted.contains(&Routine::at(&self.code, entry.location));
        let module = match entry.runtime {
            _ if is_known => None,
            Runtime::System => self.nameless_library(entry.location),
            runtime => Some(runtime.name().into()),
        };
        let location = match module {
            Some(module) => self.somewhere_in(&module, line),
            None => self.called_from(entry.location, line),
        };
        let stack = Some(self.stacks.id(Stack(location, entry.callers)));
        // Above the program's first frame, the system has only started the process or the thread.
        let is_start_up = entry.callers.is_none() && entry.runtime == Runtime::System;
        Folded { stack, base: stack.filter(|_| !is_start_up), entry: Some(entry) }
    }

    /// Between Python's line and a runtime, there may be an extension module or the importer.
    fn calling_line(&self, callers: Option<Id<Stack>>) -> Option<Frame> {
        let line = |at: &Location| at.frames.first().copied().filter(|own| own.line.is_some());
        let is_between = |at: &Location| {
            let path = at.module.map_or("", |path| &self.code.paths[path]);
            path.starts_with("<frozen ") || line(at).is_none() && path.contains(".cpython-3")
        };
        let callers = self.stacks.list.locations(callers).take(MAX_GO_BETWEENS);
        line(callers.map(|at| &self.code.locations[at]).find(|at| !is_between(at))?)
    }

    fn called_from(&mut self, location: Id<Location>, line: Option<Frame>) -> Id<Location> {
        let (own, Some(line)) = (&self.code.locations[location], line) else { return location };
        let frame = Frame { function: own.frames.last().and_then(|own| own.function), ..line };
        self.add(Location { frames: vec![frame], ..*own })
    }

    fn somewhere_in(&mut self, module: &str, line: Option<Frame>) -> Id<Location> {
        let function = *self.functions.entry_ref(module).or_insert_with(|| {
            let module = self.code.paths.add(module.into());
            let name = Routine::Unnamed(Some(module), None).name(&self.code);
            self.code.functions.add(Function {
                name,
                module,
                file: None,
                address: None,
                is_folded: false,
            })
        });
        let (file, line) = line.map_or((None, None), |own| (own.file, own.line));
        let frames = vec![Frame { function: Some(function), file, line }];
        self.add(Location {
            module: Some(self.code.functions[function].module),
            frames,
            ..Location::default()
        })
    }

    fn add(&mut self, location: Location) -> Id<Location> {
        *self
            .locations
            .entry(location)
            .or_insert_with_key(|own| self.code.locations.add(own.clone()))
    }

    /// Tells whether one of the profile's own locations is in MPI or in an OpenMP runtime.
    pub fn parallel_runtime(&self, location: Id<Location>) -> Option<Runtime> {
        self.runtimes[location.index()].filter(|&own| own != Runtime::System)
    }

    /// Folds a location that has come without its callers, so that the call is not known.
    pub fn fold_alone(&mut self, location: Id<Location>) -> Id<Location> {
        self.parallel_runtime(location)
            .map_or(location, |runtime| self.somewhere_in(runtime.name(), None))
    }

    pub fn finish(self) -> (Code, List<Stack>) {
        (self.code, self.stacks.list)
    }
}

fn name(code: &Code, location: Id<Location>) -> Option<&str> {
    Some(&code.functions[code.locations[location].frames.last()?.function?].name)
}

fn is_interface(code: &Code, location: Id<Location>) -> bool {
    name(code, location).and_then(Runtime::entered_by).is_some()
}
