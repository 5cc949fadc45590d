//! The line that shows a long recording's progress on a terminal.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use nix::unistd::{getpgrp, tcgetpgrp};

use crate::collect::request::Progress;
use crate::render::words::count;

pub struct StatusLine {
    is_wanted: bool,
    is_shown: bool,
}

impl StatusLine {
    /// The line stays off if a command writes to the terminal too, since their text would mix.
    pub fn new(has_command: bool) -> Self {
        let is_shared = has_command && io::stdout().is_terminal();
        Self { is_wanted: io::stderr().is_terminal() && !is_shared, is_shown: false }
    }

    /// Draws the line, unless sonde is in the background, where the terminal is another job's.
    pub fn show(&mut self, progress: &Progress) {
        if self.is_wanted && tcgetpgrp(io::stderr()).is_ok_and(|foreground| foreground == getpgrp())
        {
            let elapsed = humantime::format_duration(Duration::from_secs(progress.seconds));
            let [processes, samples, lost] =
                [progress.processes, progress.samples, progress.lost].map(count);
            let line = format!(
                "\rsonde: {elapsed}, {processes} processes, {samples} samples, {lost} lost\x1b[K\r"
            );
            self.is_shown = io::stderr().write_all(line.as_bytes()).is_ok();
        }
    }

    pub fn clear(&mut self) {
        if std::mem::take(&mut self.is_shown) {
            let _ = io::stderr().write_all(b"\r\x1b[K");
        }
    }
}
