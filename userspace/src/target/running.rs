//! Targets that are running already.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use hashbrown::{HashMap, HashSet};
use nix::sys::statfs::{CGROUP_SUPER_MAGIC, CGROUP2_SUPER_MAGIC, fstatfs};
use serde::{Deserialize, Serialize};
use sonde_common::task::Pid;

use super::user::User;
use crate::kernel::proc;

const CGROUP_ROOTS: [&str; 2] = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Target {
    /// The command that `sonde record` is about to start.
    Command,
    /// These processes and their descendants.
    Processes(Vec<u32>),
    /// The cgroup with this directory, and those below it.
    Cgroup(OsString),
    System,
}

impl Target {
    /// Checks that the processes exist. A thread's id stands for its process.
    pub fn processes(ids: &[u32]) -> Result<Self> {
        let process = |&id: &u32| {
            let status = proc::status(Pid(id)).filter(|status| status.is_alive);
            status
                .map(|status| status.process.0)
                .with_context(|| format!("there is no process {id}"))
        };
        Ok(Self::Processes(ids.iter().map(process).collect::<Result<_>>()?))
    }

    /// Finds a cgroup by its directory, or by its name as `/proc/PID/cgroup` has it.
    pub fn cgroup(path: &Path) -> Result<Self> {
        let name = path.strip_prefix("/").unwrap_or(path);
        let mut places = [path.to_owned()]
            .into_iter()
            .chain(CGROUP_ROOTS.map(|root| Path::new(root).join(name)));
        let found = places.find(|place| open_cgroup(place).is_ok());
        let found = found.with_context(|| {
            format!("{} is no cgroup; name a directory under /sys/fs/cgroup", path.display())
        })?;
        Ok(Self::Cgroup(found.canonicalize()?.into()))
    }

    /// Returns whether the whole target belongs to the user with this id.
    pub fn belongs_to(&self, uid: u32) -> bool {
        match self {
            Self::Command => true,
            Self::Processes(pids) => pids.iter().all(|&pid| proc::is_open_to(Pid(pid), uid)),
            Self::Cgroup(_) | Self::System => false,
        }
    }

    /// Returns the processes that the target has now. With a `user`, it returns only that user's.
    pub fn members(&self, user: Option<&User>) -> Vec<Pid> {
        let mut members = match self {
            Self::Command => Vec::new(),
            Self::Processes(pids) => with_descendants(pids.iter().copied().map(Pid).collect()),
            Self::Cgroup(path) => in_cgroup(Path::new(path)),
            Self::System => proc::processes(),
        };
        members.retain(|&pid| user.is_none_or(|user| proc::is_open_to(pid, user.uid.as_raw())));
        members
    }
}

pub fn open_cgroup(path: &Path) -> Result<File> {
    ensure!(path.is_dir(), "{} is no cgroup", path.display());
    let directory = File::open(path)?;
    let kind = fstatfs(&directory)?.filesystem_type();
    ensure!(
        [CGROUP2_SUPER_MAGIC, CGROUP_SUPER_MAGIC].contains(&kind),
        "{} is no cgroup",
        path.display()
    );
    Ok(directory)
}

/// Adds the descendants of `family`. Parents come before their children.
fn with_descendants(mut family: Vec<Pid>) -> Vec<Pid> {
    let mut children = HashMap::<Pid, Vec<Pid>>::new();
    for status in proc::processes().into_iter().filter_map(proc::status) {
        children.entry(status.parent).or_default().push(status.process);
    }
    let mut next = 0;
    while let Some(parent) = family.get(next) {
        family.extend(children.remove(parent).unwrap_or_default());
        next += 1;
    }
    let mut seen = HashSet::new();
    family.retain(|&pid| seen.insert(pid));
    family
}

fn in_cgroup(path: &Path) -> Vec<Pid> {
    let own = fs::read_to_string(path.join("cgroup.procs")).unwrap_or_default();
    // A process outside this PID namespace is listed as 0.
    let own = own.lines().filter_map(|line| line.parse().ok()).filter(|&pid| pid != 0).map(Pid);
    let below = fs::read_dir(path).into_iter().flatten().flatten();
    let below = below.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    own.chain(below.flat_map(|entry| in_cgroup(&entry.path()))).collect()
}
