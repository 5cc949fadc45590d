//! Puts breakpoints in and takes them out, in a process that a kill of the collector spares.
//!
//! The kernel gives up writing to a page when its caller has a fatal signal pending. It then
//! cannot undo its work either, and the breakpoints stay with no probe behind them.

use std::io;

use nix::sched::{CloneFlags, clone};
use nix::sys::signal::SigSet;
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::{Pid, setpgid};
use sonde_common::task;

use crate::kernel::proc;

const NAME: &str = "probe-keeper";

const STACK_BYTES: usize = 64 << 10;

/// Runs `calls` in a process that shares the collector's memory and descriptors, or here if there
/// can be none. They must not allocate or lock, since a killed thread may hold any lock for good.
pub fn run<T: Send>(mut calls: impl FnMut() -> io::Result<T> + Send) -> io::Result<T> {
    let mut result = None;
    let is_started = std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().name(NAME.into());
        let thread = thread.spawn_scoped(scope, || lend_thread(|| result = Some(calls())));
        thread.is_ok_and(|thread| thread.join().is_ok_and(|lent| lent.is_ok()))
    });
    match result {
        Some(result) => result,
        None if is_started => Err(io::Error::other("sonde's probe-keeper was killed")),
        None => calls(),
    }
}

/// Lists the keepers that are at work.
pub fn keepers() -> Vec<task::Pid> {
    let threads = proc::threads(task::Pid(std::process::id())).into_iter();
    let lenders = threads.filter(|&thread| proc::name(thread).is_some_and(|name| name == NAME));
    lenders.flat_map(proc::children).collect()
}

/// Runs `work` in a new process, which takes this thread's name, signal mask and thread-local
/// storage.
fn lend_thread(mut work: impl FnMut()) -> nix::Result<()> {
    SigSet::all().thread_block()?;
    let mut stack = vec![0; STACK_BYTES];
    let flags = CloneFlags::CLONE_VM | CloneFlags::CLONE_FILES | CloneFlags::CLONE_VFORK;
    let main = Box::new(|| {
        let _ = setpgid(Pid::from_raw(0), Pid::from_raw(0));
        work();
        0
    });
    // SAFETY: this thread stands still until the process ends, so it is as if the thread ran
    // `work`. That only makes system calls, for which the stack is ample.
    let keeper = unsafe { clone(main, &mut stack, flags, None) }?;
    let _ = waitpid(keeper, Some(WaitPidFlag::__WALL));
    Ok(())
}

/// Descriptors that hold breakpoints. A keeper closes them.
pub struct Kept<T: Send>(pub Vec<T>);

impl<T: Send> Default for Kept<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Send> Drop for Kept<T> {
    fn drop(&mut self) {
        if !self.0.is_empty() {
            let _ = run(|| {
                self.0.clear();
                Ok(())
            });
        }
    }
}
