//! Where the records of the target's forks, execs, mappings and exits come from.

use anyhow::Result;

use crate::kernel::perf::Subject;
use crate::kernel::perf::sideband::{Record, Sideband};
use crate::target::scanner::Scanner;

pub enum Changes {
    Sideband(Sideband),
    /// The kernel refuses perf events.
    Scanner(Scanner),
}

impl Changes {
    pub(super) fn watch(&mut self, subject: Subject) -> Result<()> {
        match (self, subject) {
            (Self::Sideband(sideband), _) => sideband.watch(subject)?,
            (Self::Scanner(scanner), Subject::Thread(thread)) => scanner.watch(thread),
            (Self::Scanner(_), _) => anyhow::bail!("the kernel refuses perf events"),
        }
        Ok(())
    }

    pub(super) fn scanner(&mut self) -> Option<&mut Scanner> {
        if let Self::Scanner(scanner) = self { Some(scanner) } else { None }
    }

    /// Waits until the records must be read.
    pub(super) async fn readable(&self) {
        match self {
            Self::Sideband(sideband) => sideband.readable().await,
            Self::Scanner(_) => std::future::pending().await,
        }
    }

    pub(super) fn drain(&mut self) -> Vec<Record> {
        match self {
            Self::Sideband(sideband) => sideband.drain(),
            Self::Scanner(scanner) => scanner.drain(),
        }
    }
}
