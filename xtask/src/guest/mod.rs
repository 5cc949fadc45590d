//! Runs a command as root in an emulated machine with two NUMA nodes and the host's files.

mod initramfs;
mod job;
mod machine;
mod watch;

use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};

use self::job::Job;
use crate::setup::{self, Series, Unavailable};
use crate::workspace::Workspace;

const MEMORY_GIB: u32 = 2;
/// The guest's tests take a third of this time on a slow host.
const TIMEOUT: Duration = Duration::from_secs(1200);

#[derive(Args)]
#[group(skip)]
pub struct Guest {
    /// The series of Debian's kernel to boot
    #[arg(long, default_value_t = Series::V6_12)]
    kernel: Series,

    /// Memory in GiB, half of it on each node
    #[arg(long, value_name = "GIB", default_value_t = MEMORY_GIB, value_parser = value_parser!(u32).range(1..))]
    memory: u32,

    /// Give up when the command has run for this long
    #[arg(long, value_name = "TIME", default_value_t = TIMEOUT.into())]
    timeout: humantime::Duration,
}

impl Guest {
    pub fn new(kernel: Series) -> Self {
        Self { kernel, memory: MEMORY_GIB, timeout: TIMEOUT.into() }
    }

    /// Runs `command` in the folder `directory`, and returns its status.
    ///
    /// Its output goes to `log`, or else to this process's own streams.
    pub fn run(
        &self,
        workspace: &Workspace,
        directory: &Path,
        command: &[OsString],
        log: Option<&File>,
    ) -> Result<u8> {
        ensure!(
            env::consts::ARCH == "x86_64",
            Unavailable("the guest runs the host's programs, so the host must be x86-64".into())
        );
        let kernel = setup::kernel(self.kernel)?;
        let exchange = tempfile::tempdir_in(workspace.output_folder("guest")?)
            .context("cannot create a folder for the guest's output")?;
        let writable = outermost([&workspace.root, &workspace.target]);
        let path = env::var_os("PATH").unwrap_or_default();
        let job = Job { command, directory, path: &path, writable: &writable };
        let initramfs = initramfs::build(&kernel, &job, exchange.path())?;
        let qemu = machine::command(&kernel, &initramfs, self.memory, &writable, exchange.path())?;
        watch::run(qemu, exchange.path(), self.timeout.into(), log)
    }
}

/// Leaves out a folder that lies inside the other: a file cannot be renamed across two mounts.
fn outermost(mut folders: [&PathBuf; 2]) -> Vec<&Path> {
    folders.sort();
    let [first, second] = folders;
    if second.starts_with(first) { vec![first] } else { vec![first, second] }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_nested_folder_is_left_out() {
        let [root, inside, beside] = ["/a/b", "/a/b/target", "/a/b-target"].map(PathBuf::from);
        assert_eq!(outermost([&inside, &root]), [&root]);
        assert_eq!(outermost([&root, &beside]), [&root, &beside]);
    }
}
