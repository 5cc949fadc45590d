//! The copy of the agent that tracks a process's heap: puts it there, finds it, and sets it up.

use std::mem::offset_of;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use bytemuck::Zeroable;
use sonde_common::agent::Clock;
use sonde_common::heap::{Binary, FILE_NAME, MAX_BINARIES, Settings};
use sonde_common::python::Interpreter;
use sonde_common::task::Pid;

use super::table::Table;
use crate::kernel::memory::Memory;
use crate::target::agent::loading::Agent;
use crate::target::agent::stub::OpenStub;
use crate::target::agent::{image, memory_file};
use crate::target::modules::Module;

/// What a process has in the unused end of a page of variables, once it has the agent. A forked child
/// inherits it, and an exec clears it.
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub struct Anchor {
    start: u64,
    version: u64,
}

pub struct HeapAgent<'a> {
    pub agent: Agent<'a>,
    memory: &'a Memory,
}

/// Describes a binary to the agent, unless it has no index of its unwind tables.
pub fn binary(module: &Module, bias: u64) -> Option<Binary> {
    let elf = module.elf().filter(|_| !module.is_sonde())?;
    let (index, frames) = (elf.section_range(".eh_frame_hdr")?, elf.section_range(".eh_frame")?);
    let signature =
        elf.read(index.start.wrapping_add(Binary::SIGNATURE_AT), size_of::<[u32; 4]>() as u64);
    let signature = bytemuck::try_pod_read_unaligned(&signature).ok()?;
    // The agent reads these sections unchecked, so one that is not mapped whole must not be listed.
    let is_mapped =
        |own: &Range<u64>| !own.is_empty() && elf.covers(own.start) && elf.covers(own.end - 1);
    (is_mapped(&index) && is_mapped(&frames)).then_some(())?;
    let [extent, frame_index, frames] = [elf.extent(), index, frames]
        .map(|own| [own.start, own.end].map(|at| at.wrapping_add(bias)));
    Some(Binary { extent, frame_index, frames, signature })
}

impl<'a> HeapAgent<'a> {
    /// Looks at the [`Anchor`] at this address. It fails if that is of another version's agent.
    pub fn find(pid: Pid, memory: &'a Memory, anchor: u64) -> Result<Option<Self>> {
        let Anchor { start, version } = memory.get(anchor).context("it has ended")?;
        ensure!(
            start == 0 || version == *image::VERSION,
            "it has the agent of another version of sonde"
        );
        Ok((start != 0).then(|| Self { agent: Agent::at(pid, memory, start), memory }))
    }

    pub fn copy_in(pid: Pid, memory: &'a Memory, stub: &OpenStub, anchor: u64) -> Result<Self> {
        let layout = image::layout()?;
        let (protection, flags) =
            (libc::PROT_READ | libc::PROT_EXEC, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // The kernel ignores the descriptor of an anonymous mapping, and the stub passes zeroes for the
        // arguments that follow.
        let arguments = [0, layout.variables.end, protection as u64, flags as u64];
        let start = u64::try_from(stub.system_call(libc::SYS_mmap, &arguments, "")?);
        let start = start.ok().context("it may not map memory for code")?;
        memory
            .write(start, &layout.relocated(start))
            .context("the kernel does not let sonde change its code")?;
        memory.set(anchor, Anchor { start, version: *image::VERSION })?;
        Ok(Self { agent: Agent::at(pid, memory, start), memory })
    }

    /// Has the agent make its table, unless it has one.
    pub fn start(&self, stub: &OpenStub) -> Result<()> {
        let Range { start, end } = image::layout()?.variables;
        let arguments =
            [self.agent.start.wrapping_add(start), end - start, stub.functions.clock_gettime];
        let has_table = stub.call(self.agent.symbol("sonde_heap_start")?, &arguments, "")? == 1;
        ensure!(has_table, "it has no memory or descriptor to spare, or a low limit on file sizes");
        Ok(())
    }

    pub fn settings(&self) -> Result<Settings> {
        self.memory.get(self.agent.symbol("sonde_heap_settings")?).context("it has ended")
    }

    fn set(&self, offset: usize, value: impl bytemuck::NoUninit) -> Result<()> {
        let address = self.agent.symbol("sonde_heap_settings")?.wrapping_add(offset as u64);
        self.memory.set(address, value).context("it has ended")
    }

    pub fn configure(&self, granule_bits: u32, clock: Clock) -> Result<()> {
        self.set(offset_of!(Settings, granule_bits), granule_bits)?;
        self.set(offset_of!(Settings, keeps_open), u32::from(memory_file::needs_descriptors()))?;
        self.set(offset_of!(Settings, clock), clock)
    }

    pub fn set_python(&self, python: Option<Interpreter>) -> Result<()> {
        self.set(offset_of!(Settings, python), python.unwrap_or(Interpreter::zeroed()))
    }

    /// Has the agent track this many small blocks from now on.
    pub fn allow(&self, blocks: u32) -> Result<()> {
        self.set(offset_of!(Settings, allowance), blocks)?;
        self.set(offset_of!(Settings, least_bytes), 1u64)
    }

    pub fn switch(&self, is_on: bool) -> Result<()> {
        self.set(offset_of!(Settings, is_on), u32::from(is_on))
    }

    /// An address in the process may mean something else from now on.
    pub fn remapped(&self) -> Result<()> {
        self.set(offset_of!(Settings, remaps), self.settings()?.remaps.wrapping_add(1))
    }

    /// Tells the agent of more binaries, and returns false if it has no room for them.
    pub fn add_binaries(&self, more: &[Binary]) -> Result<bool> {
        let known = self.settings()?.binaries as usize;
        let has_room = known + more.len() <= MAX_BINARIES;
        has_room.then(|| self.write_binaries(known, more)).transpose().map(|_| has_room)
    }

    pub fn replace_binaries(&self, all: &[Binary]) -> Result<()> {
        self.write_binaries(0, &all[..all.len().min(MAX_BINARIES)])
    }

    fn write_binaries(&self, first: usize, binaries: &[Binary]) -> Result<()> {
        let offset = (first * size_of::<Binary>()) as u64;
        let address = self.agent.symbol("sonde_heap_binaries")?.wrapping_add(offset);
        self.memory.write(address, bytemuck::cast_slice(binaries)).context("it has ended")?;
        self.set(offset_of!(Settings, binaries), (first + binaries.len()) as u32)
    }

    /// Opens the process's table. A forked child has none until it allocates a block that is tracked.
    pub fn table(&self) -> Result<Option<Table>> {
        let header: u64 = self.memory.get(self.agent.symbol("sonde_heap_root")?)?;
        let file = (header != 0).then(|| self.agent.file_at(header, FILE_NAME)).transpose()?;
        Ok(file.map(Table::new))
    }
}
