//! Copies binaries from FUSE mounts into memory.
//!
//! A job may end its mount's daemon before sonde has named its code. And such a mount is closed even to
//! root: it wants all of a process's ids to be its owner's, or the process to be in its user namespace.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use nix::sched::{CloneFlags, setns};
use nix::unistd::{Gid, Uid, setfsgid, setfsuid, setgroups, setresgid, setresuid};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::thread::{capabilities, set_capabilities};
use sonde_common::task::Pid;

use crate::kernel::proc;
use crate::kernel::system::{path_of, run_normally};
use crate::symbols::elf::Elf;

pub const MAGIC: u32 = 0x6573_5546;

const MAX_BYTES: u64 = 2 << 30;

/// These sections have code for GPUs. They are most of the largest libraries, and sonde never reads them.
const UNREAD: [&str; 3] = [".nv_fatbin", "__nv_relfatbin", ".hip_fatbin"];

fn memory_file() -> Result<File> {
    Ok(memfd_create("binary", MemfdFlags::CLOEXEC)?.into())
}

/// Gives the calling thread, and those that it starts, the file system ids of a process. It keeps its rights.
///
/// A probe or a patch needs a page of the binary, and a mount that belongs to a user namespace serves only
/// the ids which that has.
pub fn act_for(pid: Pid) -> Option<()> {
    let (status, own) = (proc::status(pid)?, capabilities(None).ok()?);
    setfsgid(Gid::from_raw(*status.gids.first()?));
    setfsuid(Uid::from_raw(*status.uids.first()?));
    set_capabilities(None, own).ok()
}

/// Copies a file that the collector can read.
pub fn copy(file: &File) -> Result<File> {
    let mut copy = memory_file()?;
    write_copy(file.try_clone()?, &mut copy).map(|()| copy)
}

/// Has a child with the ids of the process `pid` copy the file that `handle` leads to.
pub fn copy_as(pid: Pid, handle: &File) -> Result<File> {
    let (copy, mut child) = (memory_file()?, Command::new("/proc/self/exe"));
    child.arg0("sonde").args(["copy", &pid.0.to_string()]).stdin(handle.try_clone()?);
    ensure!(child.stdout(copy.try_clone()?).stderr(Stdio::null()).status()?.success());
    Ok(copy)
}

/// This is that child. The handle is its standard input, and the copy its output.
pub fn serve(pid: Pid) -> Result<()> {
    run_normally();
    let status = proc::status(pid).context("the process has ended")?;
    let (&uid, &gid) = status.uids.first().zip(status.gids.first()).context("it has no ids")?;
    let (uid, gid) = (Uid::from_raw(uid), Gid::from_raw(gid));
    let namespace = File::open(format!("/proc/{}/ns/user", pid.0))?;
    // Under sudo the collector has its user's groups, and otherwise root's.
    if std::env::var_os("SUDO_UID").is_none() {
        setgroups(&[])?;
    }
    setresgid(gid, gid, gid)?;
    setresuid(uid, uid, uid)?;
    // This fails where the namespace is the child's own already.
    let _ = setns(namespace, CloneFlags::CLONE_NEWUSER);
    let mut copy = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    write_copy(File::open(path_of(io::stdin()))?, &mut copy)
}

fn write_copy(file: File, copy: &mut File) -> Result<()> {
    let (metadata, elf) = (file.metadata()?, Elf::open(file)?);
    let mut gaps: Vec<_> = UNREAD.iter().filter_map(|name| elf.section_in_file(name)).collect();
    gaps.push(metadata.len()..metadata.len());
    gaps.sort_unstable_by_key(|gap| gap.start);
    let (mut from, mut start, mut room) = (&elf.file, 0, MAX_BYTES);
    for gap in gaps {
        let bytes = gap.start.saturating_sub(start);
        room = room.checked_sub(bytes).context("it is too large")?;
        from.seek(SeekFrom::Start(start))?;
        copy.seek(SeekFrom::Start(start))?;
        io::copy(&mut from.take(bytes), copy)?;
        start = start.max(gap.end);
    }
    copy.set_len(metadata.len())?;
    Ok(copy.set_modified(metadata.modified()?)?)
}
