//! Has the thread that waits in the [entry stub](super::entrance) make calls.

use std::cell::Cell;
use std::mem::offset_of;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use crate::arch::entry_stub::{Call, Mailbox};
use crate::arch::timing;
use crate::kernel::memory::Memory;
use crate::kernel::ticks;

/// The longest that a thread waits in the stub for a collector that has died.
const LEASE: Duration = Duration::from_secs(1);

/// `dlopen` may have to wait for another thread's, which may be reading from a slow file system.
const CALL_PATIENCE: Duration = Duration::from_secs(30);

/// The run-time addresses of what the stub calls.
#[derive(Clone, Copy, Debug)]
pub struct LibcFunctions {
    pub errno_location: u64,
    pub syscall: u64,
    /// This is 0 on the way in for tracking the heap, which does not call it.
    pub dlopen: u64,
    /// This is 0 if the process has no vDSO.
    pub clock_gettime: u64,
}

/// The collector's end of a stub whose lease runs.
pub struct OpenStub<'a> {
    memory: &'a Memory,
    mailbox: u64,
    pub functions: LibcFunctions,
    lease: Cell<u64>,
    /// The lease has run out at some moment, so a thread may have passed the stub.
    pub has_lapsed: Cell<bool>,
}

impl<'a> OpenStub<'a> {
    pub(super) fn open(memory: &'a Memory, mailbox: u64, functions: LibcFunctions) -> Result<Self> {
        let stub =
            Self { memory, mailbox, functions, lease: Cell::new(0), has_lapsed: Cell::new(false) };
        // A mailbox that has never been used may hold anything.
        let found: Mailbox = memory.get(mailbox).context("it has ended")?;
        if found.errno_location != functions.errno_location {
            stub.set(0, bytemuck::zeroed::<Mailbox>())?;
        }
        // An earlier collector may have posted a call that no thread was left to take.
        if stub.poll()?.state == Mailbox::POSTED {
            stub.set(offset_of!(Mailbox, state), Mailbox::EMPTY)?;
        }
        Ok(stub)
    }

    fn set(&self, offset: usize, value: impl bytemuck::NoUninit) -> Result<()> {
        self.memory.set(self.mailbox + offset as u64, value).context("it has ended")
    }

    /// Reads the mailbox, and keeps the lease running. It must be called several times a lease.
    pub fn poll(&self) -> Result<Mailbox> {
        let mailbox: Mailbox = self.memory.get(self.mailbox).context("it has ended")?;
        let term = (LEASE.as_nanos() as f64 / ticks::period_ns()) as u64;
        let (now, lease) = (timing::ticks(), self.lease.get());
        if mailbox.lease != lease || lease < now + term * 9 / 10 {
            self.set(offset_of!(Mailbox, errno_location), self.functions.errno_location)?;
            self.set(offset_of!(Mailbox, lease), now + term)?;
            self.lease.set(now + term);
            let has_lapsed = lease != 0 && (mailbox.lease != lease || lease < timing::ticks());
            self.has_lapsed.set(self.has_lapsed.get() || has_lapsed);
        }
        Ok(mailbox)
    }

    pub fn has_thread(&self) -> Result<bool> {
        Ok(self.poll()?.state == Mailbox::WAITING)
    }

    /// Returns the address at which a called function finds the `text` of [`Self::call`].
    pub fn text_address(&self) -> u64 {
        self.mailbox + offset_of!(Mailbox, call.text) as u64
    }

    pub fn system_call(&self, number: libc::c_long, arguments: &[u64], text: &str) -> Result<i64> {
        self.call(self.functions.syscall, &[&[number as u64], arguments].concat(), text)
    }

    /// Has the waiting thread call a function, and returns the result.
    pub fn call(&self, function: u64, arguments: &[u64], text: &str) -> Result<i64> {
        let mut call = Call { function, arguments: [0; _], text: [0; _] };
        ensure!(text.len() < call.text.len(), "{text} is too long for the mailbox");
        call.arguments[..arguments.len()].copy_from_slice(arguments);
        call.text[..text.len()].copy_from_slice(text.as_bytes());
        ensure!(self.has_thread()?, "its thread did not wait for sonde");
        self.set(offset_of!(Mailbox, call), call)?;
        self.set(offset_of!(Mailbox, state), Mailbox::POSTED)?;
        let start = Instant::now();
        loop {
            std::thread::sleep((start.elapsed() / 8).clamp(Duration::from_micros(50), LEASE / 20));
            match self.poll()?.state {
                Mailbox::WAITING => return Ok(self.poll()?.result as i64),
                Mailbox::POSTED | Mailbox::CALLING if start.elapsed() < CALL_PATIENCE => {}
                _ => bail!("its thread did not answer sonde"),
            }
        }
    }
}

impl Drop for OpenStub<'_> {
    fn drop(&mut self) {
        let _ = self.set(offset_of!(Mailbox, lease), 0u64);
    }
}
