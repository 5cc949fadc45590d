//! The data mappings of a process as `/proc` lists them. They name the memory whose mapping the
//! recording has not seen.

use sonde_common::task::Pid;

use crate::kernel::perf::sideband::Mapped;
use crate::kernel::proc;
use crate::profile::code::SONDE_MODULE;
use crate::profile::memory::ObjectKind;

/// A reading is trusted for this long, or for the second time once the mappings have changed. A miss
/// leads to another no sooner than the third.
const LASTS_NS: u64 = 2_000_000_000;
const STALE_NS: u64 = 50_000_000;
const RETRY_NS: u64 = 1_000_000;

pub const THREAD_STACKS: &str = "[thread stacks]";

/// The names of POSIX, System V, anonymous and memfd shared memory start with these.
const SHARED_MEMORY: [&str; 5] = ["/dev/shm/", "/SYSV", "/dev/zero", "/memfd:", "/anon_hugepage"];

#[derive(Default)]
pub struct Mappings {
    sorted: Vec<Mapped>,
    read_ns: u64,
    /// The process has mapped or unmapped something since the last reading.
    pub is_stale: bool,
}

impl Mappings {
    /// `pid` is `None` once the process has ended, and the last reading has to do.
    pub fn find(&mut self, pid: Option<Pid>, address: u64, now_ns: u64) -> Option<Mapped> {
        let (found, age_ns) = (self.known(address), now_ns.saturating_sub(self.read_ns));
        let least_age_ns = match found {
            None => RETRY_NS,
            Some(_) if self.is_stale => STALE_NS,
            Some(_) => LASTS_NS,
        };
        let Some(pid) = pid.filter(|_| age_ns >= least_age_ns) else { return found };
        (self.read_ns, self.is_stale) = (now_ns, false);
        let fresh = proc::mappings(pid);
        if !fresh.is_empty() {
            self.sorted = fresh;
        }
        self.known(address)
    }

    fn known(&self, address: u64) -> Option<Mapped> {
        let next = self.sorted.get(self.sorted.partition_point(|each| each.range.end <= address));
        next.filter(|mapped| mapped.range.contains(&address)).cloned()
    }
}

/// Gives the kind and the name of the object that a mapping is. `stack` is an address on the stack of
/// the thread that has accessed it.
pub fn describe(mapped: &Mapped, stack: u64) -> (ObjectKind, String) {
    let (path, start) = (mapped.path.to_string_lossy(), mapped.range.start);
    let kind = match &*path {
        "" if mapped.range.contains(&stack) => return (ObjectKind::Stack, THREAD_STACKS.into()),
        "" => return (ObjectKind::Mapping, format!("{start:#x}")),
        _ if path.starts_with("/memfd:sonde-") => return (ObjectKind::Shared, SONDE_MODULE.into()),
        "[heap]" => ObjectKind::Heap,
        "[stack]" => ObjectKind::Stack,
        _ if mapped.shared && SHARED_MEMORY.iter().any(|start| path.starts_with(start)) => {
            ObjectKind::Shared
        }
        _ if mapped.inode != 0 => ObjectKind::File,
        _ => ObjectKind::Mapping,
    };
    (kind, path.trim_end_matches(" (deleted)").into())
}

/// For memory that processes share, this gives a number for the file behind it and the offset in that.
pub fn shared_address(mapped: &Mapped, address: u64) -> Option<(u64, u64)> {
    let file = mapped.inode ^ u64::from(mapped.device.0) << 52 ^ u64::from(mapped.device.1) << 40;
    mapped.shared.then_some((file, (address - mapped.range.start).wrapping_add(mapped.file_offset)))
}
