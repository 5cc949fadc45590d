//! Which programs can load the preloaded library, with no error and no other change.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use sonde_common::task::Pid;

use crate::arch::SYSTEM_LOADER;
use crate::symbols::elf::Elf;
use crate::target::user::{self, User};

/// The kernel follows a script to its interpreter this often, and reads this much of each.
const MAX_SCRIPTS: usize = 5;
const HEAD_BYTES: usize = 256;

/// Judges the program that a process has opened as `descriptor`. An error names it, and has the reason against it as
/// its cause. The result is `None` if the file is no program, so that the exec will fail.
pub fn check(pid: Pid, descriptor: u64, user: Option<&User>) -> Option<Result<()>> {
    let process = PathBuf::from(format!("/proc/{}", pid.0));
    let link = process.join(format!("fd/{descriptor}"));
    fs::metadata(&link).ok().filter(|found| found.is_file() && found.mode() & 0o111 != 0)?;
    let name = link.read_link().ok()?.file_name()?.to_string_lossy().into_owned();
    let verdict = judge(&process, link, user).map(|is_program| is_program.then_some(()));
    verdict
        .with_context(|| format!("{name} and its children run without sonde's library"))
        .transpose()
}

fn judge(process: &Path, mut path: PathBuf, user: Option<&User>) -> Result<bool> {
    let own = Path::new("/proc/self");
    let identity = |path: PathBuf| fs::metadata(path).ok().map(|found| (found.dev(), found.ino()));
    let is_shared = |name| identity(process.join(name)) == identity(own.join(name));
    ensure!(["root", "ns/mnt", "ns/pid"].into_iter().all(is_shared), "it is in a container");

    for _ in 0..=MAX_SCRIPTS {
        let file = user::open(&path, user).ok().context("it cannot be read")?;
        let mut head = [0; HEAD_BYTES];
        file.read_at(&mut head, 0)?;
        if head.starts_with(b"\x7fELF") {
            return check_binary(file, &head).map(|()| true);
        }
        let Some(line) = head.strip_prefix(b"#!") else { return Ok(false) };
        let mut words = line.split(|byte| b" \t\n\0".contains(byte));
        let interpreter = words.find(|word| !word.is_empty()).unwrap_or_default();
        path = process.join("cwd").join(OsStr::from_bytes(interpreter));
    }
    bail!("its scripts are nested too deeply")
}

fn check_binary(file: File, head: &[u8]) -> Result<()> {
    let mode = file.metadata()?.mode();
    let has_capabilities =
        rustix::fs::fgetxattr(&file, "security.capability", &mut [0u8; 0]).is_ok();
    ensure!(mode & (libc::S_ISUID | libc::S_ISGID) == 0 && !has_capabilities, "it is set-uid");
    ensure!(!head.starts_with(b"\x7fELF\x01"), "it is a 32-bit program");
    let elf = Elf::open(file).ok().context("it is no program of this machine")?;
    let loader = elf.interpreter.as_deref().context("it is linked statically")?;
    ensure!(
        loader.file_name() == Path::new(SYSTEM_LOADER).file_name(),
        "its C library is not glibc"
    );
    // That runtime ends a program in which any other library comes before it.
    let is_asan =
        |name: &Vec<u8>| name.starts_with(b"libasan") || name.starts_with(b"libclang_rt.asan");
    ensure!(!elf.needed().iter().any(is_asan), "it is linked to AddressSanitizer's shared runtime");
    Ok(())
}
