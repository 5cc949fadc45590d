//! The way into a process that has no agent yet: a stub that makes calls for the collector.
//!
//! A thread must come to the stub at a moment when it may call `dlopen`, as it may at the start of
//! any function outside the C library and the loader. So any such function can be a trigger: its
//! patch leads to a thunk, which calls the stub and then does what the patch replaced.
//!
//! No memory can be mapped yet. The stub and the thunks go in the unused ends of the last pages of
//! code, and the mailbox in that of a page of variables. They stay there.

use std::cell::Cell;
use std::mem::offset_of;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use hashbrown::HashMap;

use super::plan::Plan;
use crate::arch::entry_stub::{self, Call, Mailbox};
use crate::arch::trampoline::Assembly;
use crate::arch::{FUNCTION_ALIGNMENT, timing};
use crate::kernel::memory::Memory;
use crate::kernel::{proc, ticks};
use crate::symbols::table::Symbols;
use crate::target::modules::{Module, ModuleId};

/// The longest that a thread waits in the stub for a collector that has died.
const LEASE: Duration = Duration::from_secs(1);

/// `dlopen` may have to wait for another thread's, which may be reading from a slow file system.
const CALL_PATIENCE: Duration = Duration::from_secs(30);

/// The run-time addresses of what the stub calls.
#[derive(Clone, Copy, Debug)]
pub struct LibcFunctions {
    pub errno_location: u64,
    pub syscall: u64,
    pub dlopen: u64,
    /// This is 0 if the process has no vDSO.
    pub clock_gettime: u64,
}

/// Remembers what was read from each binary, for the next process that has it.
#[derive(Default)]
pub struct Catalog(HashMap<ModuleId, BinaryFacts>);

#[derive(Default)]
struct BinaryFacts {
    name: Vec<u8>,
    needed: Vec<Vec<u8>>,
    code_tail: Option<(u64, Vec<u8>)>,
    data_tail: Option<std::ops::Range<u64>>,
    functions: HashMap<&'static str, u64>,
}

impl BinaryFacts {
    fn read(module: &Module) -> Option<Self> {
        let (elf, page_bytes) = (module.elf()?, rustix::param::page_size() as u64);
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
        let needed = elf.needed();
        // The loader, which needs nothing, takes its first heap from the end of its variables.
        let data_tail = elf.data_tail(page_bytes).filter(|_| !needed.is_empty());
        Some(Self { name, needed, code_tail: elf.code_tail(page_bytes), data_tail, functions })
    }
}

/// Where the stub, the thunks and the mailbox go in one process. Every collector chooses the same
/// places.
pub struct Entrance {
    pub functions: LibcFunctions,
    mailbox: u64,
    /// The address of each unused end of code, and the bytes that it is mapped with.
    tails: Vec<(u64, Vec<u8>)>,
}

impl Catalog {
    /// Plans the way into a process. `loaded` are its binaries, each with its bias, and `library`
    /// is one of them. It returns `None` while a library that this one needs is yet to be mapped,
    /// unless `is_complete` says that no more will be.
    pub fn entrance(
        &mut self,
        library: &Module,
        loaded: &[(Arc<Module>, u64)],
        is_complete: bool,
    ) -> Option<Result<Entrance>> {
        for (module, _) in loaded {
            self.0
                .entry(module.id)
                .or_insert_with(|| BinaryFacts::read(module).unwrap_or_default());
        }
        let loaded: Vec<_> =
            loaded.iter().map(|(module, bias)| (module.id, &self.0[&module.id], *bias)).collect();
        let own = loaded.iter().find(|(id, ..)| *id == library.id)?;
        // Only the library and those that it needs are sure to stay mapped. Its own tail is used
        // after theirs, because a program that moves its code to huge pages may leave the tail
        // behind. The C library's is the last resort.
        let mut lasting = Vec::new();
        for name in &own.1.needed {
            let found = loaded.iter().find(|(_, facts, _)| facts.name == *name);
            (found.is_some() || is_complete).then_some(())?;
            lasting.extend(found);
        }
        lasting.push(own);
        lasting.sort_by_key(|(_, facts, _)| !facts.functions.is_empty());
        let find = |name| {
            loaded
                .iter()
                .find_map(|(_, facts, bias)| Some(facts.functions.get(name)?.wrapping_add(*bias)))
        };
        let entrance = || {
            let function =
                |name| find(name).context("it has no dlopen, as a static program has not");
            let functions = LibcFunctions {
                errno_location: function("__errno_location")?,
                syscall: function("syscall")?,
                dlopen: function("dlopen")?,
                clock_gettime: find("__vdso_clock_gettime").unwrap_or(0),
            };
            let mailbox =
                [own].into_iter().chain(lasting.iter().copied()).find_map(|(_, facts, bias)| {
                    let tail = facts.data_tail.as_ref()?;
                    let start = tail.end.checked_sub(size_of::<Mailbox>() as u64)?;
                    (start >= tail.start).then_some(start.wrapping_add(*bias))
                });
            let tails = lasting.iter().filter_map(|(_, facts, bias)| {
                facts.code_tail.clone().map(|(start, bytes)| (start.wrapping_add(*bias), bytes))
            });
            Ok(Entrance { functions, mailbox: mailbox.context(NO_ROOM)?, tails: tails.collect() })
        };
        Some(entrance())
    }
}

const NO_ROOM: &str = "its libraries have no spare room for the code that loads the agent";

impl Entrance {
    /// Writes the stub, and thunks for as many of the plan's functions as there is room for, in the
    /// order of `order`. It returns the link-time address of each thunk, by function and site.
    pub fn install(
        &self,
        memory: &Memory,
        plan: &Plan,
        bias: u64,
        order: &[usize],
    ) -> Result<HashMap<(usize, usize), u64>> {
        let (code, mut thunks) = (entry_stub::code(self.mailbox), HashMap::new());
        let mut pending = (order.iter())
            .flat_map(|&function| {
                (0..plan.functions[function].sites.len()).map(move |site| (function, site))
            })
            .peekable();
        let mut stub = None;
        for (start, original) in &self.tails {
            let mut tail = Assembly::at(start.wrapping_sub(bias));
            tail.align(FUNCTION_ALIGNMENT);
            if stub.is_none() && tail.bytes.len() + code.len() <= original.len() {
                stub = Some(tail.end().wrapping_add(bias));
                tail.bytes.extend(&code);
            }
            let (Some(address), slot) = (stub, tail.end()) else { continue };
            tail.bytes.extend(address.to_ne_bytes());
            let mut placed = Vec::new();
            while let Some(&(function, site)) = pending.peek() {
                let mut thunk = Assembly::at(tail.end());
                let is_near =
                    thunk.call_stub(&plan.functions[function].sites[site], slot).is_some();
                if !is_near || tail.bytes.len() + thunk.bytes.len() > original.len() {
                    break;
                }
                placed.extend(pending.next().map(|key| (key, thunk.start)));
                tail.bytes.extend(thunk.bytes);
            }
            tail.bytes.truncate(original.len());
            let found =
                memory.bytes(*start, tail.bytes.len()).context("its code cannot be read")?;
            if found != tail.bytes {
                ensure!(original.starts_with(&found), NO_ROOM);
                memory
                    .write(*start, &tail.bytes)
                    .context("the kernel does not let sonde change its code")?;
            }
            thunks.extend(placed);
            if pending.peek().is_none() {
                break;
            }
        }
        ensure!(!thunks.is_empty(), NO_ROOM);
        Ok(thunks)
    }

    /// Starts the lease. Until the result is dropped, a thread that comes to the stub waits for
    /// calls.
    pub fn open<'a>(&self, memory: &'a Memory) -> Result<OpenStub<'a>> {
        let stub = OpenStub {
            memory,
            mailbox: self.mailbox,
            functions: self.functions,
            lease: Cell::new(0),
            has_lapsed: Cell::new(false),
        };
        // An earlier collector may have posted a call that no thread was left to take.
        if stub.poll()?.state == Mailbox::POSTED {
            stub.set(offset_of!(Mailbox, state), Mailbox::EMPTY)?;
        }
        Ok(stub)
    }
}

/// The collector's end of a stub whose lease runs.
pub struct OpenStub<'a> {
    memory: &'a Memory,
    mailbox: u64,
    pub functions: LibcFunctions,
    lease: Cell<u64>,
    /// The lease has run out at some moment, so a thread may have passed the stub.
    pub has_lapsed: Cell<bool>,
}

impl OpenStub<'_> {
    fn set(&self, offset: usize, value: impl bytemuck::NoUninit) -> Result<()> {
        self.memory.set(self.mailbox + offset as u64, value).context("it has ended")
    }

    /// Reads the mailbox, and keeps the lease running. It must be called several times a lease.
    pub fn poll(&self) -> Result<Mailbox> {
        let mailbox: Mailbox = self.memory.get(self.mailbox).context("it has ended")?;
        let term = (LEASE.as_nanos() as f64 / ticks::period_ns()) as u64;
        let (now, lease) = (timing::ticks(), self.lease.get());
        if mailbox.lease != lease || lease < now + term * 9 / 10 {
            self.set(offset_of!(Mailbox, errno_location), self.functions.errno_location)?;
            self.set(offset_of!(Mailbox, lease), now + term)?;
            self.lease.set(now + term);
            let has_lapsed = lease != 0 && (mailbox.lease != lease || lease < timing::ticks());
            self.has_lapsed.set(self.has_lapsed.get() || has_lapsed);
        }
        Ok(mailbox)
    }

    pub fn has_thread(&self) -> Result<bool> {
        Ok(self.poll()?.state == Mailbox::WAITING)
    }

    /// Returns the address at which a called function finds the `text` of [`Self::call`].
    pub fn text_address(&self) -> u64 {
        self.mailbox + offset_of!(Mailbox, call.text) as u64
    }

    /// Has the waiting thread call a function, and returns the result.
    pub fn call(&self, function: u64, arguments: &[u64], text: &str) -> Result<i64> {
        let mut call = Call { function, arguments: [0; _], text: [0; _] };
        ensure!(text.len() < call.text.len(), "{text} is too long for the mailbox");
        call.arguments[..arguments.len()].copy_from_slice(arguments);
        call.text[..text.len()].copy_from_slice(text.as_bytes());
        ensure!(self.has_thread()?, "its thread did not wait for sonde");
        self.set(offset_of!(Mailbox, call), call)?;
        self.set(offset_of!(Mailbox, state), Mailbox::POSTED)?;
        let start = Instant::now();
        loop {
            std::thread::sleep((start.elapsed() / 8).clamp(Duration::from_micros(50), LEASE / 20));
            match self.poll()?.state {
                Mailbox::WAITING => return Ok(self.poll()?.result as i64),
                Mailbox::POSTED | Mailbox::CALLING if start.elapsed() < CALL_PATIENCE => {}
                _ => bail!("its thread did not answer sonde"),
            }
        }
    }
}

impl Drop for OpenStub<'_> {
    fn drop(&mut self) {
        let _ = self.set(offset_of!(Mailbox, lease), 0u64);
    }
}
