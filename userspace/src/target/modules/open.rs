//! Opens the file behind a mapping.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use sonde_common::task::Pid;

use crate::kernel::perf::sideband::Mapped;
use crate::kernel::proc;
use crate::target::user::{self, Handle, User};

/// The process may have unmapped it or exited by now, and its name may be another file's.
pub fn open_mapped(pid: Pid, mapped: &Mapped, user: Option<&User>) -> Option<File> {
    let inside = mapped.path.strip_prefix("/").ok().filter(|_| mapped.inode != 0)?;
    let (process, range) = (PathBuf::from(format!("/proc/{}", pid.0)), &mapped.range);
    let link = process.join(format!("map_files/{:x}-{:x}", range.start, range.end));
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
