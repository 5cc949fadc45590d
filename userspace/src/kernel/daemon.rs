//! Starts a process that keeps nothing of the rank that started it.

use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::{Pid, setsid};

/// Gives the command its own session, every CPU, and no descriptor but its three streams. A
/// launcher kills a rank's process group, waits until its descriptors are closed, and may have
/// bound it to one CPU.
pub fn detach(command: &mut Command) {
    let mut anywhere = CpuSet::new();
    let _ = (0..CpuSet::count()).try_for_each(|cpu| anywhere.set(cpu));
    let mut inherited = super::proc::own_descriptors();
    inherited.retain(|&descriptor| descriptor > 2);
    let leave = move || {
        setsid()?;
        let _ = sched_setaffinity(Pid::from_raw(0), &anywhere);
        for &descriptor in &inherited {
            // SAFETY: the call takes no addresses, and closes nothing before the exec.
            unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
        Ok(())
    };
    // SAFETY: `leave` makes only system calls, which are safe between fork and exec.
    unsafe { command.pre_exec(leave) };
}
