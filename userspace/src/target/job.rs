//! The command that sonde starts.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command};

use nix::sys::signal::kill;
use nix::unistd::Pid;

use super::user::User;
use crate::kernel::signals::{Received, Signals};

pub struct Job(Child);

impl Job {
    /// It shares sonde's streams, terminal and process group.
    pub fn start(
        program: &OsStr,
        arguments: &[OsString],
        user: Option<&User>,
        signals: &Signals,
    ) -> io::Result<Self> {
        let mut command = Command::new(program);
        signals.restore_in(command.args(arguments));
        if let Some(user) = user {
            user.restore_environment(&mut command);
        }
        command.spawn().map(Self)
    }

    /// Passes on a signal that was meant for the job. One from the terminal has reached it already.
    pub fn forward(&self, received: &Received) {
        if received.sender.is_some_and(|sender| sender != self.0.id()) {
            let _ = kill(Pid::from_raw(self.0.id() as i32), received.signal);
        }
    }

    /// Once it has ended: its status, as a shell would give it.
    pub fn status(&mut self) -> io::Result<Option<u8>> {
        let status = self.0.try_wait()?;
        Ok(status
            .map(|end| end.code().or(end.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8))
    }
}
