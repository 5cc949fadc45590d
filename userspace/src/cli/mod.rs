//! The command line, one module for each subcommand.

mod cache;
mod calibrate;
mod collector;
mod connection;
mod cost;
mod destination;
mod diff;
mod doctor;
mod elevate;
mod export;
mod inputs;
mod manual;
mod output;
mod pricing;
#[cfg(test)]
mod properties;
mod record;
mod report;
mod selection;
mod show;
mod status;
mod steward;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use clap::error::ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand;
use clap::{CommandFactory, Parser};

use crate::render::words::inert;
use crate::symbols::{demangle, source};

/// As with `env` and `timeout`, so that it is not taken for the status of the command.
const FAILED: u8 = 125;

/// Finds where a program's time goes, with no rebuild and no preload.
#[derive(Parser)]
#[command(name = "sonde", version)]
enum Command {
    /// Profile a command, running processes, a cgroup or the whole system
    Record(record::Arguments),
    /// Show a stored profile, or merge those of many hosts; needs no root
    Report(report::Arguments),
    /// Show what changed between two profiles, and fail past a threshold
    Diff(diff::Arguments),
    /// Turn the counts of `perf stat -x` or `-j` into seconds
    Cost(cost::Arguments),
    /// Measure the latency of each cache level and NUMA node; needs no root
    Cache(cache::Arguments),
    /// Measure what events cost on this machine, for later runs to use
    Calibrate(calibrate::Arguments),
    /// Say what this machine can measure, and how to fix what it cannot
    Doctor,
    /// Print the script with which a shell completes sonde's commands
    Completions(manual::Completions),
    /// Print the man page
    Man,
    /// The privileged half of `record`, which starts it
    #[command(hide = true)]
    Collector(collector::Arguments),
    /// What the ranks of one host share under a launcher; `record` starts it
    #[command(hide = true)]
    Steward,
    /// Reads the DWARF of one binary; the collector starts it
    #[command(hide = true)]
    Dwarf,
    /// Demangles C++ names; the collector starts it
    #[command(hide = true)]
    Demangle,
}

pub fn main() -> ExitCode {
    let outcome = parse().and_then(|command| match command {
        Command::Record(arguments) => block_on(record::run(arguments)),
        Command::Report(arguments) => report::run(&arguments),
        Command::Diff(arguments) => diff::run(&arguments),
        Command::Cost(arguments) => cost::run(&arguments),
        Command::Cache(arguments) => cache::run(&arguments),
        Command::Calibrate(arguments) => calibrate::run(&arguments),
        Command::Doctor => block_on(doctor::run()),
        Command::Completions(arguments) => manual::completions(&arguments, &Command::command()),
        Command::Man => manual::man(&Command::command()),
        Command::Collector(arguments) => block_on(collector::run(&arguments)),
        Command::Steward => block_on(steward::run()),
        Command::Demangle => demangle::serve().map(|()| 0),
        Command::Dwarf => source::serve().map(|()| 0),
    });
    ExitCode::from(outcome.unwrap_or_else(|error| {
        // The reader has seen enough.
        if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) {
            return 0;
        }
        say(&format!("{error:#}"));
        FAILED
    }))
}

/// A mistake on the command line is an error like any other: one message, and sonde's own status.
fn parse() -> Result<Command> {
    Command::try_parse().map_err(|error| {
        if !error.use_stderr() || error.kind() == DisplayHelpOnMissingArgumentOrSubcommand {
            error.exit();
        }
        let text = error.to_string();
        let parts = text.trim_start_matches("error: ").split("\n\n");
        let parts =
            parts.filter(|part| !part.starts_with("Usage:") && !part.starts_with("For more"));
        let lines = parts.map(|part| part.split_whitespace().collect::<Vec<_>>().join(" "));
        anyhow!("{}; see --help", lines.collect::<Vec<_>>().join("; "))
    })
}

fn block_on(work: impl Future<Output = Result<u8>>) -> Result<u8> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

/// A message on standard error, which may be closed.
fn say(message: &str) {
    let lines: Vec<_> = message.lines().map(inert).collect();
    let text = format!("sonde: {}", lines.join("\n       "));
    // Tests capture only what the macro prints, and it panics where the stream is closed.
    if cfg!(test) { eprintln!("{text}") } else { drop(writeln!(io::stderr(), "{text}")) }
}
