//! Opens and reads perf events. aya can open them too, but leaves too few of the attributes to its
//! caller.

pub mod named;
pub mod records;
mod ring;
pub mod sampler;
pub mod sideband;

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::sync::LazyLock;

use aya_obj::generated::{bpf_attach_type, bpf_cmd};
use bytemuck::Zeroable;
pub use perf_event_open_sys::bindings::perf_event_attr as Attributes;
use perf_event_open_sys::{bindings, ioctls, perf_event_open};
use sonde_common::counters::Reading;
use sonde_common::task::Pid;

pub use self::ring::Ring;
use super::bpf;

/// The tasks that an event counts.
#[derive(Clone, Copy, Debug)]
pub enum Subject {
    Thread(Pid),
    /// A cgroup, given by a descriptor of its directory.
    Cgroup(RawFd),
    Everyone,
}

pub struct PerfEventFd(OwnedFd);

pub fn attributes(kind: u32, config: u64) -> Attributes {
    Attributes { type_: kind, config, size: size_of::<Attributes>() as u32, ..Default::default() }
}

/// Returns an event that counts nothing.
pub fn dummy() -> Attributes {
    attributes(bindings::PERF_TYPE_SOFTWARE, bindings::PERF_COUNT_SW_DUMMY.into())
}

/// Tells whether this process may count what the kernel does for its own threads.
pub fn may_count_kernel() -> bool {
    static MAY: LazyLock<bool> =
        LazyLock::new(|| PerfEventFd::open(dummy(), Subject::Thread(Pid(0)), None).is_ok());
    *MAY
}

/// Returns an event that counts nothing, that any user may open, and whose records end in their time.
pub fn stamped() -> Attributes {
    let mut attributes = dummy();
    attributes.sample_type = bindings::PERF_SAMPLE_TIME.into();
    attributes.set_exclude_kernel(1);
    attributes.set_sample_id_all(1);
    attributes.set_use_clockid(1);
    attributes.clockid = libc::CLOCK_MONOTONIC;
    attributes
}

/// Has an event report the times that [`PerfEventFd::reading`] reads.
pub fn with_times(attributes: Attributes) -> Attributes {
    let both = bindings::PERF_FORMAT_TOTAL_TIME_ENABLED | bindings::PERF_FORMAT_TOTAL_TIME_RUNNING;
    Attributes { read_format: both.into(), ..attributes }
}

/// Returns whether an error means that the thread has exited, or that the CPU is offline.
pub fn is_absent(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ESRCH | libc::ENODEV))
}

impl PerfEventFd {
    /// Opens an event. Without a `cpu`, it follows its thread to every CPU.
    pub fn open(attributes: Attributes, subject: Subject, cpu: Option<u32>) -> io::Result<Self> {
        Self::open_in_group(attributes, subject, cpu, None)
    }

    pub fn open_in_group(
        mut attributes: Attributes,
        subject: Subject,
        cpu: Option<u32>,
        leader: Option<&Self>,
    ) -> io::Result<Self> {
        let leader = leader.map_or(-1, |leader| leader.0.as_raw_fd());
        let (pid, kind) = match subject {
            Subject::Thread(thread) => (thread.0 as i32, 0),
            Subject::Cgroup(directory) => (directory, bindings::PERF_FLAG_PID_CGROUP),
            Subject::Everyone => (-1, 0),
        };
        let (cpu, flags) =
            (cpu.map_or(-1, |cpu| cpu as i32), kind | bindings::PERF_FLAG_FD_CLOEXEC);
        // SAFETY: the kernel reads the attributes, and at most writes their size back.
        match unsafe { perf_event_open(&mut attributes, pid, cpu, leader, flags.into()) } {
            ..0 => Err(io::Error::last_os_error()),
            // SAFETY: nothing else owns a new descriptor.
            fd => Ok(Self(unsafe { OwnedFd::from_raw_fd(fd) })),
        }
    }

    /// Opens an event, or returns `None` if the thread has exited or the CPU is offline.
    pub fn open_if_there(
        attributes: Attributes,
        subject: Subject,
        cpu: Option<u32>,
    ) -> io::Result<Option<Self>> {
        match Self::open(attributes, subject, cpu) {
            Err(error) if is_absent(&error) => Ok(None),
            event => event.map(Some),
        }
    }

    pub fn count(&self) -> io::Result<u64> {
        let mut count = [0; 8];
        rustix::io::read(self, &mut count)?;
        Ok(u64::from_ne_bytes(count))
    }

    /// The event must have been opened [`with_times`].
    pub fn reading(&self) -> io::Result<Reading> {
        let mut reading = Reading::zeroed();
        rustix::io::read(self, bytemuck::bytes_of_mut(&mut reading))?;
        Ok(reading)
    }

    /// Returns the number by which the event's records name it.
    pub fn id(&self) -> io::Result<u64> {
        let mut id = 0;
        // SAFETY: the kernel writes one word.
        match unsafe { ioctls::ID(self.0.as_raw_fd(), &mut id) } {
            0 => Ok(id),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// Runs `program` at each overflow, for as long as the returned link is open.
    pub fn link(&self, program: BorrowedFd, cookie: u64) -> io::Result<OwnedFd> {
        let kind = bpf_attach_type::BPF_PERF_EVENT as u32;
        #[repr(C)]
        struct Link([u32; 4], u64);
        let mut link = Link([bpf::number(program), bpf::number(self), kind, 0], cookie);
        // SAFETY: these are the program, the target, the type, the flags and the cookie.
        unsafe { bpf::create(bpf_cmd::BPF_LINK_CREATE, &mut link) }
    }

    /// Sends this event's records to the ring of `owner`, which is on the same CPU.
    pub fn share_ring(&self, owner: &Self) -> io::Result<()> {
        // SAFETY: the request takes a descriptor, and no memory.
        match unsafe { ioctls::SET_OUTPUT(self.0.as_raw_fd(), owner.0.as_raw_fd()) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

impl AsFd for PerfEventFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
