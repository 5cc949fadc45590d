//! Opens the files in memory that sonde has had a process make.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{SealFlags, fcntl_add_seals, fcntl_get_seals};
use sonde_common::task::Pid;

use super::image::memory_file_name;
use crate::kernel::proc;
use crate::kernel::system::path_of;
use crate::target::user::Handle;

/// Lists, in order, the process's descriptors of files of this name.
pub fn descriptors(pid: Pid, name: &str) -> Vec<u64> {
    let entries = fs::read_dir(format!("/proc/{}/fd", pid.0)).into_iter().flatten().flatten();
    let is_it = |path: PathBuf| memory_file_name(&path) == Some(name);
    let entries = entries.filter(|entry| entry.path().read_link().is_ok_and(is_it));
    let mut numbers: Vec<_> =
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    numbers.sort_unstable();
    numbers
}

pub fn of_descriptor(pid: Pid, descriptor: u64, name: &str) -> Result<File> {
    open(pid, Path::new(&format!("/proc/{}/fd/{descriptor}", pid.0)), name)
}

pub fn of_mapping(pid: Pid, range: &Range<u64>, name: &str) -> Result<File> {
    open(
        pid,
        Path::new(&format!("/proc/{}/map_files/{:x}-{:x}", pid.0, range.start, range.end)),
        name,
    )
}

/// Opens a link in `/proc` for writing, if it leads to a memfd of this name that the process owns.
/// The process decides where `link` leads, and must not get root to write elsewhere.
fn open(pid: Pid, link: &Path, name: &str) -> Result<File> {
    let handle = Handle::to(link).context("sonde cannot open its files in /proc")?;
    let (path, owner) =
        (path_of(&handle), proc::status(pid).and_then(|status| status.uids.first().copied()));
    let metadata = fs::metadata(&path)?;
    let is_own = memory_file_name(&path.read_link()?) == Some(name)
        && metadata.nlink() == 0
        && Some(metadata.uid()) == owner
        && nix::sys::statfs::statfs(&path)?.filesystem_type() == nix::sys::statfs::TMPFS_MAGIC;
    ensure!(is_own, "a file of the agent's has been replaced");
    Ok(File::options().read(true).write(true).open(path)?)
}

pub fn seal(file: &File, seals: SealFlags) -> Result<()> {
    let _ = fcntl_add_seals(file, seals | SealFlags::SEAL);
    ensure!(fcntl_get_seals(file)?.contains(seals), "a file of the agent's cannot be sealed");
    Ok(())
}
