//! Uprobe events defined through tracefs.
//!
//! They stand in for uprobe_multi, and they are the only uprobes that a child can inherit: one made
//! by `perf_event_open` alone looks for its path in the memory of the process that forks. A trace
//! event is inert until a perf event is opened on it, but it outlives a collector that is killed.
//! The next collector removes it.

use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result};
use hashbrown::HashSet;
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};

use super::Point;
use crate::kernel::system::{now_ns, path_of};

const PREFIX: &str = "sonde_";

/// A group whose owner is gone is left alone for this long. The owner may be in another network
/// namespace, where it cannot be seen, and about to open the event; after that it is busy.
const GRACE_NS: u64 = 10_000_000_000;

pub struct Tracefs {
    /// The mount is detached, so it appears in no process's file tree.
    mount: OwnedFd,
    group: String,
    events: AtomicU64,
    /// This socket is bound to the group's name, to show other collectors that its owner lives.
    _claim: UnixDatagram,
}

/// A trace event with one or more uprobes. It is removed when this is dropped.
pub struct TraceEvent {
    tracefs: Arc<Tracefs>,
    name: String,
    pub id: u64,
}

impl Tracefs {
    pub fn mount() -> Result<Self> {
        let mount = || {
            let context = fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC)?;
            fsconfig_create(&context)?;
            fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())
        };
        let mount = mount().context("cannot mount tracefs, which takes CAP_SYS_ADMIN")?;
        let group = format!("{PREFIX}{}_{}", std::process::id(), now_ns());
        let tracefs = Self { mount, _claim: claim(&group)?, group, events: AtomicU64::new(0) };
        tracefs.remove_orphans()?;
        Ok(tracefs)
    }

    pub fn define(
        self: &Arc<Self>,
        file: &File,
        at: &[Point],
        on_return: bool,
    ) -> Result<TraceEvent> {
        let name = format!("{}/e{}", self.group, self.events.fetch_add(1, Ordering::Relaxed));
        let mut event = TraceEvent { tracefs: self.clone(), name, id: 0 };
        let (kind, name, path) = (if on_return { 'r' } else { 'p' }, &event.name, path_of(file));
        let line = |at: &Point| format!("{kind}:{name} {}:{:#x}\n", path.display(), at.file_offset);
        self.write(&at.iter().map(line).collect::<String>()).context("cannot define a uprobe")?;
        event.id = fs::read_to_string(self.path(&format!("events/{name}/id")))?.trim().parse()?;
        Ok(event)
    }

    fn remove_orphans(&self) -> Result<()> {
        let listing = fs::read(self.path("uprobe_events"))
            .context("this kernel has no uprobe events; it needs CONFIG_UPROBE_EVENTS")?;
        let listing = String::from_utf8_lossy(&listing);
        let names = listing.lines().filter_map(|line| line.get(2..)?.split(' ').next());
        for name in names.collect::<HashSet<_>>().into_iter().filter(|name| is_orphan(name)) {
            // The kernel refuses to remove an event that is in use.
            let _ = self.write(&format!("-:{name}\n"));
        }
        Ok(())
    }

    fn write(&self, commands: &str) -> std::io::Result<()> {
        // Truncating the file would remove everybody's events.
        let mut control = OpenOptions::new().append(true).open(self.path("uprobe_events"))?;
        control.write_all(commands.as_bytes())
    }

    fn path(&self, inside: &str) -> PathBuf {
        path_of(&self.mount).join(inside)
    }
}

fn claim(group: &str) -> std::io::Result<UnixDatagram> {
    UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(group)?)
}

fn is_orphan(event: &str) -> bool {
    let group = event.split('/').next().unwrap_or_default();
    let born = group.strip_prefix(PREFIX).and_then(|rest| rest.split_once('_')?.1.parse().ok());
    born.is_some_and(|born| now_ns().abs_diff(born) > GRACE_NS) && claim(group).is_ok()
}

impl Drop for TraceEvent {
    fn drop(&mut self) {
        let _ = self.tracefs.write(&format!("-:{}\n", self.name));
    }
}
