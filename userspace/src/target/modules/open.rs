//! Opens the file behind a mapping.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use rustix::fs::{Mode, OFlags};
use sonde_common::task::Pid;

use crate::kernel::perf::sideband::Mapped;
use crate::kernel::proc;
use crate::target::user::{self, Handle, User};

/// The process may have unmapped it or exited by now, and its name may be another file's.
pub fn open_mapped(pid: Pid, mapped: &Mapped, user: Option<&User>) -> Option<File> {
    let inside = mapped.path.strip_prefix("/").ok().filter(|_| mapped.inode != 0)?;
    let (process, link) = (PathBuf::from(format!("/proc/{}", pid.0)), link(pid, mapped));
    // Only root may follow the link. It leads past closed folders, so the process must be the
    // user's; whether the user may read the file itself is decided when it is opened.
    let is_users = || user.is_none_or(|user| proc::is_open_to(pid, user.uid.as_raw()));
    let linked = Handle::to(&link).ok().filter(|_| is_users());
    let is_it = |handle: &Handle| handle.inode() == Some(mapped.inode);
    // Older overlayfs reports the inode of a lower layer, so the link's name has to do.
    let has_its_name = || link.read_link().is_ok_and(|path| path == mapped.path);
    let linked = linked.filter(|handle| has_its_name() || is_it(handle));
    user::with_rights(user, || {
        let paths = [process.join("root").join(inside), mapped.path.clone()];
        let named = paths.iter().filter_map(|path| Handle::to(path).ok()).filter(is_it);
        let file = linked.into_iter().chain(named).find_map(|handle| handle.open().ok());
        file.ok_or_else(|| io::ErrorKind::NotFound.into())
    })
    .ok()
}

fn link(Pid(pid): Pid, mapped: &Mapped) -> PathBuf {
    format!("/proc/{pid}/map_files/{:x}-{:x}", mapped.range.start, mapped.range.end).into()
}

/// Gives a handle on a mapping's file without asking its file system. Nothing can be read through it.
pub fn find_handle(pid: Pid, mapped: &Mapped, user: Option<&User>) -> Option<File> {
    (mapped.inode != 0 && user.is_none_or(|user| proc::is_open_to(pid, user.uid.as_raw())))
        .then_some(())?;
    let find = |own: &Mapped| {
        let link = link(pid, own);
        let handle = rustix::fs::open(&link, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?;
        link.read_link().is_ok_and(|path| path == mapped.path).then(|| File::from(handle))
    };
    // The loader may have split the mapping since.
    let is_same = |own: &&Mapped| (own.device, own.inode) == (mapped.device, mapped.inode);
    find(mapped).or_else(|| proc::mappings(pid).iter().filter(is_same).find_map(find))
}

/// Gives the number that tells the type of a file's file system.
pub fn magic(file: &File) -> Option<u32> {
    Some(rustix::fs::fstatfs(file).ok()?.f_type as u32)
}
