//! Messages for the person at the terminal.

use std::io::{self, IsTerminal, Write};

use crate::render::words::inert;

/// The exit status of sonde's own failures. As with `env` and `timeout`, it is unlikely to be taken
/// for that of the command.
pub const FAILED: u8 = 125;

/// Prints a message on standard error, which may be closed.
pub fn say(message: &str) {
    let lines: Vec<_> = message.lines().map(inert).collect();
    let text = format!("sonde: {}", lines.join("\n       "));
    // Tests capture only what the macro prints, and it panics where the stream is closed.
    if cfg!(test) { eprintln!("{text}") } else { drop(writeln!(io::stderr(), "{text}")) }
}

/// Shows how far a benchmark has come. The line goes with its last step.
pub fn show_progress(done: usize, all: usize) {
    if io::stderr().is_terminal() {
        let line =
            if done < all { format!("sonde: measuring, {done} of {all}") } else { String::new() };
        let _ = write!(io::stderr(), "\r{line}\x1b[K\r");
    }
}
