//! Finds the folder of an output. Root follows only its own symbolic links on the way: another
//! user may have planted the rest.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::Uid;
use rustix::fs::{CWD, Mode, OFlags, mkdirat, openat, readlinkat};
use rustix::io::Errno;

use crate::kernel::system::path_of;

/// The kernel follows as many symbolic links in one path.
const MAX_LINKS: usize = 40;

pub struct Folder(File);

impl Folder {
    pub fn find(path: &Path) -> io::Result<Self> {
        Self::walk(path, false)
    }

    /// Finds a folder, and creates it and its parents where they are missing.
    pub fn make(path: &Path) -> io::Result<Self> {
        Self::walk(path, true)
    }

    /// Returns a path that leads to this folder whatever is renamed meanwhile, for as long as
    /// `self` lives.
    pub fn path(&self) -> PathBuf {
        path_of(&self.0)
    }

    fn walk(path: &Path, makes: bool) -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let parts = |path: &Path| path.iter().rev().map(OsStr::to_owned).collect::<Vec<OsString>>();
        let (mut rest, mut links) = (parts(path), 0);
        let start = if path.is_absolute() { "/" } else { "." };
        let mut here = File::from(openat(CWD, start, flags, Mode::empty())?);
        while let Some(name) = rest.pop() {
            let made = if makes { mkdirat(&here, &name, Mode::from(0o777)) } else { Ok(()) };
            let next = openat(&here, &name, flags, Mode::empty());
            let next = File::from(next.map_err(|error| made.err().unwrap_or(error))?);
            let found = next.metadata()?;
            if found.is_dir() {
                here = next;
            } else if !found.is_symlink() {
                return Err(Errno::NOTDIR.into());
            } else if Uid::effective().is_root() && found.uid() != 0 {
                return Err(io::Error::other(format!(
                    "{} is another user's symbolic link; name the folder itself",
                    name.display()
                )));
            } else if links == MAX_LINKS {
                return Err(Errno::LOOP.into());
            } else {
                links += 1;
                let target = readlinkat(&next, "", Vec::new())?;
                rest.extend(parts(Path::new(OsStr::from_bytes(target.as_bytes()))));
            }
        }
        Ok(Self(here))
    }
}
