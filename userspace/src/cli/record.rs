//! `sonde record`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use super::pricing::Prices;
use super::privileges;
use super::settings::Flags;
use crate::session::record::{self, Invocation};
use crate::store::job_folder::DEFAULT_NAME;

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to store the profile; under mpirun or srun, a directory with a file for each host
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_NAME)]
    output: PathBuf,
    /// Stop recording after this long, such as 500ms, 2s or 5m; the target goes on
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    duration: Option<Duration>,
    #[command(flatten)]
    rights: privileges::Flag,
    #[command(flatten)]
    subject: Subject,
    #[command(flatten)]
    settings: Flags,
    #[command(flatten)]
    prices: Prices,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Subject {
    /// Profile a running process and its descendants; repeatable
    #[arg(short, long, value_name = "PID", value_delimiter = ',')]
    pid: Vec<u32>,
    /// Profile a cgroup and those below it
    #[arg(long, value_name = "PATH")]
    cgroup: Option<PathBuf>,
    /// Profile the whole system
    #[arg(short, long)]
    all: bool,
    /// The program to run, and its arguments
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub async fn run(arguments: Arguments) -> Result<u8> {
    let Arguments { output, duration, rights, subject, settings, prices } = arguments;
    let subject = match subject {
        Subject { all: true, .. } => record::Subject::System,
        Subject { cgroup: Some(path), .. } => record::Subject::Cgroup(path),
        Subject { pid, command, .. } if command.is_empty() => record::Subject::Processes(pid),
        Subject { command, .. } => record::Subject::Command(command),
    };
    record::run(Invocation {
        output,
        duration,
        subject,
        options: settings.into(),
        prices: prices.overrides(),
        privileges: rights.privileges,
    })
    .await
}
