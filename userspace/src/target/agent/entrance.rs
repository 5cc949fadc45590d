//! The way into a process that has no agent yet: a stub that makes calls for the collector.
//!
//! A thread must come to the stub at a moment when it may call `dlopen`, as it may at the start of
//! any function outside the C library and the loader. So any such function can be a trigger: its
//! patch leads to a thunk, which is a [link](crate::arch::link) that calls the stub.
//!
//! No memory can be mapped yet. The stub and the thunks go in the unused ends of the last pages of
//! code, and the mailbox in that of a page of variables. They stay there.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use hashbrown::HashMap;

use super::heap::copy::Anchor;
use super::room::{Room, Tail};
use super::stub::{LibcFunctions, OpenStub};
use crate::arch::FUNCTION_ALIGNMENT;
use crate::arch::entry_stub::{self, Mailbox};
use crate::arch::link::LinkKind;
use crate::arch::patch::Site;
use crate::arch::trampoline::Assembly;
use crate::kernel::memory::Memory;
use crate::kernel::proc;
use crate::symbols::table::Symbols;
use crate::target::modules::{Module, ModuleId};

/// Remembers what was read from each binary, for the next process that has it.
#[derive(Default)]
pub struct Catalog(HashMap<ModuleId, BinaryFacts>);

#[derive(Default)]
struct BinaryFacts {
    name: Vec<u8>,
    is_program: bool,
    needed: Vec<Vec<u8>>,
    code_tail: Option<Tail>,
    /// The way in for tracking the heap has this part of the tail to itself.
    heap_tail: Option<Tail>,
    data_tail: Option<Range<u64>>,
    unclean_tail: Option<Range<u64>>,
    functions: HashMap<&'static str, u64>,
}

impl BinaryFacts {
    fn is_libc(&self) -> bool {
        self.name == b"libc.so.6"
    }

    fn read(module: &Module) -> Option<Self> {
        let elf = module.elf()?;
        let name = elf.soname().unwrap_or_else(|| module.file_name().into_bytes());
        let is_system = [&b"libc.so"[..], b"libdl.so", b"libc.musl"]
            .iter()
            .any(|start| name.starts_with(start));
        let mut functions = HashMap::new();
        if is_system || module.path.as_os_str() == proc::VDSO {
            let symbols = Symbols::read([elf]);
            for name in ["__errno_location", "syscall", "dlopen", "__vdso_clock_gettime"] {
                functions.extend(symbols.find(name).map(|found| (name, found.address)));
            }
        }
        let Room { code_tail, heap_tail, data_tail, unclean_tail, .. } = Room::of(elf);
        let needed = elf.needed();
        let data_tail = data_tail.filter(|_| !needed.is_empty());
        Some(Self {
            name,
            is_program: elf.is_executable,
            needed,
            code_tail,
            heap_tail,
            data_tail,
            unclean_tail,
            functions,
        })
    }
}

/// Where the stub, the thunks and the mailbox go in one process. Every collector chooses the same
/// places.
pub struct Entrance {
    pub functions: LibcFunctions,
    mailbox: u64,
    tails: Vec<Tail>,
}

/// A binary in a process, with its bias.
type Loaded<'a> = (ModuleId, &'a BinaryFacts, u64);

impl Catalog {
    fn facts(&mut self, loaded: &[(Arc<Module>, u64)]) -> Vec<Loaded<'_>> {
        for (module, _) in loaded {
            self.0
                .entry(module.id)
                .or_insert_with(|| BinaryFacts::read(module).unwrap_or_default());
        }
        loaded.iter().map(|(module, bias)| (module.id, &self.0[&module.id], *bias)).collect()
    }

    /// Plans the way in for tracking the heap. That can be in use together with the one for MPI.
    pub fn heap_entrance(&mut self, loaded: &[(Arc<Module>, u64)]) -> Result<Entrance> {
        let all = self.facts(loaded);
        let mut lasting: Vec<_> = all
            .iter()
            .filter(|(_, facts, _)| facts.heap_tail.is_some() || facts.is_program)
            .collect();
        lasting.sort_by_key(|(_, facts, _)| facts.functions.is_empty());
        // The C library's variables are left to this way in. In any other binary, MPI's mailbox may come last.
        let room = size_of::<Anchor>() + size_of::<Mailbox>();
        let libc: Vec<_> =
            lasting.iter().copied().filter(|(_, facts, _)| facts.is_libc()).collect();
        let anchor = end_of_variables(&libc, room)
            .or_else(|_| end_of_variables(&lasting, room + size_of::<Mailbox>()))?;
        Ok(Entrance {
            functions: libc_functions(&all)?,
            mailbox: anchor + size_of::<Anchor>() as u64,
            tails: tails(&lasting, |facts| &facts.heap_tail),
        })
    }

    /// Plans the way into a process. `loaded` are its binaries, each with its bias, and `library`
    /// is one of them. It returns `None` while a library that this one needs is yet to be mapped,
    /// unless `is_complete` says that no more will be.
    pub fn entrance(
        &mut self,
        library: &Module,
        loaded: &[(Arc<Module>, u64)],
        is_complete: bool,
    ) -> Option<Result<Entrance>> {
        let loaded = self.facts(loaded);
        let own = loaded.iter().find(|(id, ..)| *id == library.id)?;
        // Only the library and those that it needs are sure to stay mapped. Its own tail is used
        // after theirs, because a program that moves its code to huge pages may leave the tail
        // behind. The C library's is the last resort.
        let mut lasting = Vec::new();
        for name in &own.1.needed {
            // A library without a name of its own is needed by its path.
            let name = name.rsplit(|&byte| byte == b'/').next().unwrap_or(name);
            let found = loaded.iter().find(|(_, facts, _)| facts.name == name);
            (found.is_some() || is_complete).then_some(())?;
            lasting.extend(found);
        }
        lasting.push(own);
        lasting.sort_by_key(|(_, facts, _)| !facts.functions.is_empty());
        let entrance = || {
            let dlopen = function(&loaded, "dlopen")?;
            let program = loaded.iter().filter(|(_, facts, _)| facts.is_program);
            let owners = [own].into_iter().chain(lasting.iter().copied()).chain(program);
            let owners: Vec<_> = owners.filter(|(_, facts, _)| !facts.is_libc()).collect();
            Ok(Entrance {
                functions: LibcFunctions { dlopen, ..libc_functions(&loaded)? },
                mailbox: end_of_variables(&owners, size_of::<Mailbox>()).or_else(|_| {
                    end_of(&owners, size_of::<Mailbox>(), |facts| &facts.unclean_tail)
                })?,
                tails: tails(&lasting, |facts| &facts.code_tail),
            })
        };
        Some(entrance())
    }
}

fn function(loaded: &[Loaded], name: &str) -> Result<u64> {
    let found = loaded
        .iter()
        .find_map(|(_, facts, bias)| Some(facts.functions.get(name)?.wrapping_add(*bias)));
    found.with_context(|| format!("it has no {name}, as a static program has not"))
}

fn libc_functions(loaded: &[Loaded]) -> Result<LibcFunctions> {
    Ok(LibcFunctions {
        errno_location: function(loaded, "__errno_location")?,
        syscall: function(loaded, "syscall")?,
        dlopen: 0,
        clock_gettime: function(loaded, "__vdso_clock_gettime").unwrap_or(0),
    })
}

/// Returns the address of the last `bytes` of the first page of variables that has so many to spare.
fn end_of_variables(binaries: &[&Loaded], bytes: usize) -> Result<u64> {
    end_of(binaries, bytes, |facts| &facts.data_tail)
}

fn end_of(
    binaries: &[&Loaded],
    bytes: usize,
    part: impl Fn(&BinaryFacts) -> &Option<Range<u64>>,
) -> Result<u64> {
    let found = binaries.iter().find_map(|(_, facts, bias)| {
        let tail = part(facts).as_ref()?;
        let start = tail.end.checked_sub(bytes as u64)?;
        (start >= tail.start).then_some(start.wrapping_add(*bias))
    });
    found.context(NO_ROOM)
}

fn tails(binaries: &[&Loaded], part: impl Fn(&BinaryFacts) -> &Option<Tail>) -> Vec<Tail> {
    let tail = |(_, facts, bias): &&Loaded| {
        part(facts).clone().map(|(start, bytes)| (start.wrapping_add(*bias), bytes))
    };
    binaries.iter().filter_map(tail).collect()
}

const NO_ROOM: &str = "its libraries have no spare room for the code that loads the agent";

impl Entrance {
    /// Returns the address of the [`Anchor`], if this is the way in for tracking the heap.
    pub fn anchor(&self) -> u64 {
        self.mailbox - size_of::<Anchor>() as u64
    }

    /// Writes the stub, and thunks for as many of the sites as there is room for, in their order. Each
    /// comes with the bias of its binary. It returns the link-time address of each one's thunk.
    pub fn install(&self, memory: &Memory, sites: &[(&Site, u64)]) -> Result<Vec<Option<u64>>> {
        let (code, mut thunks, mut stub) =
            (entry_stub::code(self.mailbox), vec![None; sites.len()], None);
        for (start, original) in &self.tails {
            let (mut tail, mut exits) = (Assembly::at(*start), Vec::new());
            tail.align(FUNCTION_ALIGNMENT);
            if stub.is_none() && tail.bytes.len() + code.len() <= original.len() {
                stub = Some(tail.end());
                tail.bytes.extend(&code);
            }
            let (Some(address), slot) = (stub, tail.end()) else { continue };
            tail.bytes.extend(address.to_ne_bytes());
            for (&(site, bias), placed) in
                sites.iter().zip(&mut thunks).filter(|(_, placed)| placed.is_none())
            {
                let mut thunk = Assembly::at(tail.end().wrapping_sub(bias));
                let Some(link) =
                    thunk.link_to_stub(LinkKind::Loading, site, slot.wrapping_sub(bias))
                else {
                    continue;
                };
                if tail.bytes.len() + thunk.bytes.len() > original.len() {
                    break;
                }
                *placed = Some(link.start);
                let offset =
                    |address: u64| address.wrapping_add(bias).wrapping_sub(*start) as usize;
                exits.push(offset(link.exit)..offset(link.resumption()));
                tail.bytes.extend(thunk.bytes);
            }
            tail.bytes.truncate(original.len());
            let found =
                memory.bytes(*start, tail.bytes.len()).context("its code cannot be read")?;
            // Where the thunks are there already, their exits may lead anywhere.
            let mut known = tail.bytes.clone();
            exits.into_iter().for_each(|exit| known[exit.clone()].copy_from_slice(&found[exit]));
            if found != known {
                ensure!(original.starts_with(&found), NO_ROOM);
                memory
                    .write(*start, &tail.bytes)
                    .context("the kernel does not let sonde change its code")?;
            }
            if thunks.iter().all(Option::is_some) {
                break;
            }
        }
        ensure!(thunks.iter().any(Option::is_some), NO_ROOM);
        Ok(thunks)
    }

    /// Starts the lease. Until the result is dropped, a thread that comes to the stub waits for
    /// calls.
    pub fn open<'a>(&self, memory: &'a Memory) -> Result<OpenStub<'a>> {
        OpenStub::open(memory, self.mailbox, self.functions)
    }
}
