//! The agent's file, which is part of sonde's binary.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use anyhow::{Context, Result};
use object::LittleEndian as LE;
use object::elf::{FileHeader64, SHT_DYNSYM};
use object::read::elf::{FileHeader, Sym};
use rustix::fs::{MemfdFlags, memfd_create};

use crate::target::launch::digest;

/// Returns the agent, which `cargo xtask agent` builds from the crate `sonde-agent`.
pub fn bytes() -> &'static [u8] {
    aya::include_bytes_aligned!("sonde-agent.elf")
}

/// Copies the agent into a memfd.
pub fn copy() -> Option<File> {
    let file = File::from(memfd_create("agent", MemfdFlags::CLOEXEC).ok()?);
    file.write_all_at(bytes(), 0).ok().map(|()| file)
}

/// In every version of sonde, the name of the agent's memfd starts with this.
pub const NAME_PREFIX: &str = "sonde-agent-";

/// The name of the memfd that holds this version's agent in a process.
pub static NAME: LazyLock<String> =
    LazyLock::new(|| format!("{NAME_PREFIX}{}", digest((bytes(), env!("CARGO_PKG_VERSION")))));

/// Returns the name of a memfd, if `path` is how `/proc` shows one.
pub fn memory_file_name(path: &std::path::Path) -> Option<&str> {
    let name = path.to_str()?.strip_prefix("/memfd:")?;
    Some(name.strip_suffix(" (deleted)").unwrap_or(name))
}

/// Returns the offset of one of the agent's symbols from its load address.
pub fn symbol(name: &str) -> Result<u64> {
    let header = FileHeader64::<LE>::parse(bytes())?;
    let symbols = header.sections(LE, bytes())?.symbols(LE, bytes(), SHT_DYNSYM)?;
    let found =
        symbols.iter().find(|symbol| symbols.symbol_name(LE, symbol) == Ok(name.as_bytes()));
    Ok(found
        .with_context(|| format!("the agent has no {name}; run `cargo xtask agent`"))?
        .st_value(LE))
}
