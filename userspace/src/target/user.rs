//! The user on whose behalf sonde runs.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use nix::unistd::{self, Gid, Uid};
use rustix::fs::{Mode, OFlags};

use crate::kernel::system::path_of;

#[derive(Clone, Debug)]
pub struct User {
    pub uid: Uid,
    gid: Gid,
    /// `None` for an id that has no name here.
    entry: Option<unistd::User>,
}

impl User {
    /// Whoever ran sudo, if that is how this process became root.
    pub fn behind_sudo() -> Option<Self> {
        let number = |name| std::env::var(name).ok()?.parse().ok();
        let (uid, gid) = (Uid::from_raw(number("SUDO_UID")?), Gid::from_raw(number("SUDO_GID")?));
        (Uid::effective().is_root() && !uid.is_root()).then(|| Self {
            uid,
            gid,
            entry: unistd::User::from_uid(uid).ok().flatten(),
        })
    }

    /// Root needs no groups of its own, and with these [`open`] can do what the user can.
    pub fn join_groups(&self) -> Result<()> {
        match &self.entry {
            Some(entry) => unistd::initgroups(&CString::new(&*entry.name)?, self.gid),
            None => unistd::setgroups(&[]),
        }
        .context("cannot join the groups of the user who ran sudo")
    }

    pub fn home(&self) -> Option<PathBuf> {
        Some(self.entry.as_ref()?.dir.clone())
    }

    /// Gives up root for good.
    pub fn assume(&self) -> Result<()> {
        self.join_groups()?;
        unistd::setresgid(self.gid, self.gid, self.gid)
            .and_then(|()| unistd::setresuid(self.uid, self.uid, self.uid))
            .context("cannot become the user who ran sudo")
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
    let Some(user) = user else { return open_regular(path) };
    // Both belong to this thread alone.
    let (gid, uid) = (unistd::setfsgid(user.gid), unistd::setfsuid(user.uid));
    let file = open_regular(path);
    unistd::setfsuid(uid);
    unistd::setfsgid(gid);
    file
}

/// Looks before it opens: opening a FIFO blocks, and opening a device can act on it.
fn open_regular(path: &Path) -> io::Result<File> {
    let handle = File::from(rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?);
    if !handle.metadata()?.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    File::open(path_of(&handle))
}
