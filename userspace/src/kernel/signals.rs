//! Takes signals as events, while a child still starts with the signal state that sonde was given.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use tokio::io::unix::AsyncFd;

static SIGPIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

/// Rust's runtime ignores SIGPIPE before `main`, and forgets how it was.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_RUNTIME: extern "C" fn() = {
    extern "C" fn look() {
        SIGPIPE_WAS_IGNORED.store(set_ignored(Signal::SIGPIPE, true), Ordering::Relaxed);
    }
    look
};

/// Returns whether it was ignored before.
fn set_ignored(which: Signal, ignored: bool) -> bool {
    let action = if ignored { SigHandler::SigIgn } else { SigHandler::SigDfl };
    // SAFETY: neither action runs any code.
    matches!(unsafe { signal(which, action) }, Ok(SigHandler::SigIgn))
}

pub struct Received {
    pub signal: Signal,
    /// `None` if the kernel sent it, as it does to the whole foreground group of a terminal.
    pub sender: Option<u32>,
}

/// Signals are blocked, not handled: a handler would undo the `SIG_IGN` of `nohup` at exec.
pub struct Signals {
    source: AsyncFd<SignalFd>,
    mask_before: SigSet,
    sigchld_was_ignored: bool,
}

impl Signals {
    /// Call it before any thread is started, so that all of them block `signals`.
    pub fn take(signals: impl IntoIterator<Item = Signal>) -> Result<Self> {
        let set: SigSet = signals.into_iter().collect();
        let mask_before = set.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let source = SignalFd::with_flags(&set, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        // While it is ignored, the kernel discards the exit status of children.
        let sigchld_was_ignored = set_ignored(Signal::SIGCHLD, false);
        // SAFETY: it owns its descriptor.
        let source = unsafe { AsyncFd::register(source) }.map_err(std::io::Error::from)?;
        Ok(Self { source, mask_before, sigchld_was_ignored })
    }

    pub fn restore_in(&self, command: &mut Command) {
        let (mask, sigchld) = (self.mask_before, self.sigchld_was_ignored);
        let restore = move || {
            set_ignored(Signal::SIGCHLD, sigchld);
            set_ignored(Signal::SIGPIPE, SIGPIPE_WAS_IGNORED.load(Ordering::Relaxed));
            Ok(mask.thread_set_mask()?)
        };
        // SAFETY: `restore` makes only calls that are safe between fork and exec.
        unsafe { command.pre_exec(restore) };
    }

    pub async fn next(&self) -> Result<Received> {
        loop {
            let mut ready = self.source.readable().await?;
            let Some(info) = ready.get_inner().read_signal()? else {
                ready.clear_ready();
                continue;
            };
            let sender = (info.ssi_code <= libc::SI_USER).then_some(info.ssi_pid);
            return Ok(Received { signal: Signal::try_from(info.ssi_signo as i32)?, sender });
        }
    }
}
