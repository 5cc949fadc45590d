//! Opens the files in memory that sonde has had a process make.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use rustix::fs::{SealFlags, fcntl_add_seals, fcntl_get_seals};
use sonde_common::task::Pid;

use super::image::memory_file_name;
use crate::kernel::perf::sideband::Mapped;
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

/// Tells whether a process must keep a descriptor of a file that it has mapped, for this collector to open that.
pub fn needs_descriptors() -> bool {
    static NEEDS: LazyLock<bool> = LazyLock::new(|| {
        let mut own = fs::read_dir("/proc/self/map_files").into_iter().flatten().flatten();
        !own.any(|entry| entry.path().exists())
    });
    *NEEDS
}

pub fn of_mapping(pid: Pid, Mapped { range, inode, .. }: &Mapped, name: &str) -> Result<File> {
    if needs_descriptors() {
        let mut files =
            descriptors(pid, name).into_iter().flat_map(|own| of_descriptor(pid, own, name));
        let found = files.find(|file| file.metadata().is_ok_and(|own| own.ino() == *inode));
        return found.context("it has no descriptor of the agent's file");
    }
    let link = format!("/proc/{}/map_files/{:x}-{:x}", pid.0, range.start, range.end);
    open(pid, Path::new(&link), name)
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
