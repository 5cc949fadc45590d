//! The user on whose behalf sonde runs.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use nix::unistd::{self, Gid, Uid};
use rustix::fs::{Mode, OFlags};
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};

use crate::kernel::system::path_of;

#[derive(Clone, Debug)]
pub struct User {
    pub uid: Uid,
    pub gid: Gid,
    /// The user's entry in the password database, if there is one.
    entry: Option<unistd::User>,
}

impl User {
    /// The id that owns no files.
    pub const NOBODY: Self =
        Self { uid: Uid::from_raw(65534), gid: Gid::from_raw(65534), entry: None };

    /// Returns the user who ran sudo, if that is how this process became root.
    pub fn behind_sudo() -> Option<Self> {
        let number = |name| std::env::var(name).ok()?.parse().ok();
        let (uid, gid) = (Uid::from_raw(number("SUDO_UID")?), Gid::from_raw(number("SUDO_GID")?));
        (Uid::effective().is_root() && !uid.is_root()).then(|| Self {
            uid,
            gid,
            entry: unistd::User::from_uid(uid).ok().flatten(),
        })
    }

    /// Replaces this process's groups by the user's, so that [`open`] can open what the user can.
    /// Root needs none of its own.
    pub fn join_groups(&self) -> Result<()> {
        match &self.entry {
            Some(entry) => unistd::initgroups(&CString::new(&*entry.name)?, self.gid),
            None => unistd::setgroups(&[]),
        }
        .with_context(|| format!("cannot join the groups of user {}", self.uid))
    }

    pub fn home(&self) -> Option<PathBuf> {
        Some(self.entry.as_ref()?.dir.clone())
    }

    /// Gives up root for good.
    pub fn assume(&self) -> Result<()> {
        self.join_groups()?;
        unistd::setresgid(self.gid, self.gid, self.gid)
            .and_then(|()| unistd::setresuid(self.uid, self.uid, self.uid))
            .with_context(|| format!("cannot become user {}", self.uid))
    }

    /// Puts back the variables that sudo set to root's.
    pub fn restore_environment(&self, command: &mut Command) {
        if let Some(entry) = &self.entry {
            command.env("HOME", &entry.dir).env("SHELL", &entry.shell);
            command.env("USER", &entry.name).env("LOGNAME", &entry.name);
        }
    }
}

/// Opens a regular file with the rights of `user`, or with this process's own.
pub fn open(path: &Path, user: Option<&User>) -> io::Result<File> {
    with_rights(user, || Handle::to(path)?.open())
}

/// Does `work` on files with the rights of `user`, or with this process's own.
pub fn with_rights<T>(user: Option<&User>, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let Some(user) = user.filter(|_| Uid::effective().is_root()) else { return work() };
    // The file system ids and the capabilities belong to this thread alone. Changing the ids drops
    // only some capabilities, and the others would lead through /proc into any process's folders.
    let own = capabilities(None)?;
    let (gid, uid) = (unistd::setfsgid(user.gid), unistd::setfsuid(user.uid));
    let dropped =
        set_capabilities(None, CapabilitySets { effective: CapabilitySet::empty(), ..own });
    let outcome = dropped.map_err(Into::into).and_then(|()| work());
    unistd::setfsuid(uid);
    unistd::setfsgid(gid);
    set_capabilities(None, own)?;
    outcome
}

/// A regular file that has been found but not opened: opening a FIFO blocks, and opening a device
/// can act on it.
pub struct Handle(File);

impl AsFd for Handle {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Handle {
    pub fn to(path: &Path) -> io::Result<Self> {
        let file =
            File::from(rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?);
        if !file.metadata()?.is_file() {
            return Err(io::Error::other("not a regular file"));
        }
        Ok(Self(file))
    }

    pub fn inode(&self) -> Option<u64> {
        Some(self.0.metadata().ok()?.ino())
    }

    /// Opens the file for reading. It fails at once if the file's owner holds a lease, which would
    /// block the call.
    pub fn open(&self) -> io::Result<File> {
        let file =
            File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path_of(&self.0))?;
        rustix::fs::fcntl_setfl(&file, OFlags::empty())?;
        Ok(file)
    }
}
