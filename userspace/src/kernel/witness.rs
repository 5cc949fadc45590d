//! Tells a signal that was sent to sonde from one that was sent to its whole process group.
//!
//! The kernel does not say which it was. So an idle child in the same group keeps the same signals
//! blocked, and is asked whether it has got one too.

use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use anyhow::Result;
use nix::sys::signal::{SigSet, Signal};

/// The child waits this long for its copy of a signal, since a batch system signals a job's
/// processes one by one.
const PATIENCE: libc::timespec = libc::timespec { tv_sec: 0, tv_nsec: 50_000_000 };

/// The idle child. It ends when this is dropped, or when sonde dies.
pub struct Witness(UnixStream);

impl Witness {
    /// Forks the child, which inherits the calling thread's blocked signals.
    pub fn start() -> Result<Self> {
        let (own, theirs) = UnixStream::pair()?;
        // SAFETY: the child makes only system calls, which are safe after a fork, and never returns.
        match unsafe { nix::unistd::fork() }? {
            nix::unistd::ForkResult::Child => answer(theirs),
            nix::unistd::ForkResult::Parent { .. } => Ok(Self(own)),
        }
    }

    /// Returns whether the child has received `signal` too, and clears it there.
    pub fn has_got(&self, signal: Signal) -> bool {
        let mut byte = [signal as u8];
        (&self.0).write_all(&byte).and_then(|()| (&self.0).read_exact(&mut byte)).is_ok()
            && byte == [1]
    }
}

fn answer(mut socket: UnixStream) -> ! {
    // `pkill sonde` must miss this process, which must also keep no pipe of the job's open.
    let _ = nix::sys::prctl::set_name(c"signal-witness");
    let own = socket.as_raw_fd() as u32;
    for (first, last) in [(0, own.wrapping_sub(1)), (own + 1, u32::MAX)]
        .into_iter()
        .filter(|range| range != &(0, u32::MAX))
    {
        // SAFETY: nothing in this process uses another descriptor again.
        unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) };
    }
    let mut byte = [0];
    while socket.read_exact(&mut byte).is_ok() {
        let set: SigSet = Signal::try_from(i32::from(byte[0])).into_iter().collect();
        // SAFETY: the set and the time are valid, and no details are asked for.
        let taken = unsafe { libc::sigtimedwait(set.as_ref(), std::ptr::null_mut(), &PATIENCE) };
        let _ = socket.write_all(&[u8::from(taken > 0)]);
    }
    // SAFETY: it ends the process, and runs nothing of the parent's.
    unsafe { libc::_exit(0) }
}
