//! Takes signals as events, while a child still starts with the signal state that sonde was given.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use tokio::io::unix::AsyncFd;

/// The signals that would end sonde, and that people and batch systems send to a job.
pub const ENDING: [Signal; 7] = {
    use Signal::*;
    [SIGINT, SIGQUIT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2, SIGALRM]
};

/// The other signals that are passed on to a job. Some would stop sonde and leave the job running.
pub const FOR_A_JOB: [Signal; 9] = {
    use Signal::*;
    [SIGTSTP, SIGCONT, SIGABRT, SIGXCPU, SIGPWR, SIGVTALRM, SIGPROF, SIGURG, SIGWINCH]
};

/// Stops this process as `signal` would, and returns once it has been continued.
pub fn stop_by(signal: Signal) {
    let _ = nix::sys::signal::raise(signal);
    if let Ok(before) = SigSet::from(signal).thread_swap_mask(SigmaskHow::SIG_UNBLOCK) {
        let _ = before.thread_set_mask();
    }
}

/// A bit for each signal that was ignored when sonde started.
static IGNORED: AtomicU64 = AtomicU64::new(0);

/// Fills in [`IGNORED`] before `main`. By then Rust's runtime has ignored SIGPIPE and glibc has
/// taken a signal for its threads, and neither remembers the earlier action.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_RUNTIME: extern "C" fn() = {
    extern "C" fn look() {
        let ignored = (0..u64::BITS).filter(|bit| action(bit + 1, None) == libc::SIG_IGN);
        IGNORED.store(ignored.map(|bit| 1 << bit).sum(), Ordering::Relaxed);
    }
    look
};

/// Returns a signal's action, and sets whether it is ignored if `ignore` says so. It makes the
/// system call itself, because glibc hides its own signals.
fn action(signal: u32, ignore: Option<bool>) -> libc::sighandler_t {
    // The kernel's `sigaction` has four words: the handler, flags, a restorer and a mask.
    let new = ignore.map(|ignore| [if ignore { libc::SIG_IGN } else { libc::SIG_DFL }, 0, 0, 0]);
    let new = new.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
    let mut old = [libc::SIG_DFL; 4];
    // SAFETY: both have the kernel's layout, and neither action runs any code.
    unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, new, &raw mut old, size_of::<u64>()) };
    old[0]
}

pub struct Received {
    pub signal: Signal,
    /// The sender's process id. It is `None` if the kernel sent the signal, as it does to the whole
    /// foreground group of a terminal.
    pub sender: Option<u32>,
}

/// A stream of signals. They are blocked and read, because a handler would undo the `SIG_IGN` of
/// `nohup` at exec.
pub struct Signals {
    source: AsyncFd<SignalFd>,
    mask_before: SigSet,
}

impl Signals {
    /// Blocks `signals`. It must be called before any thread is started, so that all threads block
    /// them.
    pub fn take(signals: impl IntoIterator<Item = Signal>) -> Result<Self> {
        let set: SigSet = signals.into_iter().collect();
        let mask_before = set.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let source = SignalFd::with_flags(&set, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        // While SIGCHLD is ignored, the kernel discards the exit status of children.
        action(Signal::SIGCHLD as u32, Some(false));
        // SAFETY: the `SignalFd` owns its descriptor.
        let source = unsafe { AsyncFd::register(source) }.map_err(std::io::Error::from)?;
        Ok(Self { source, mask_before })
    }

    /// Has the command start with the signal mask and the ignored signals that sonde started with.
    pub fn restore_in(&self, command: &mut Command) {
        let (mask, ignored) = (self.mask_before, IGNORED.load(Ordering::Relaxed));
        let restore = move || {
            for bit in 0..u64::BITS {
                action(bit + 1, Some(ignored >> bit & 1 != 0));
            }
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
