//! What the benchmarks work with: the tools under test, the workloads and a scratch folder.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::process::{Run, is_root};
use crate::workspace::Workspace;

pub struct Lab {
    pub rounds: usize,
    pub sonde: PathBuf,
    pub mpip: Option<PathBuf>,
    /// If this is false, sonde records as a user without sudo does.
    pub is_privileged: bool,
    workloads: PathBuf,
    folder: TempDir,
}

impl Lab {
    pub fn new(workspace: &Workspace, rounds: usize) -> Result<Self> {
        let mpip = file_from_env("MPIP_LIB")?;
        let [sonde] = match file_from_env("SONDE")? {
            Some(sonde) => [sonde],
            None => workspace.build_release(["sonde"])?,
        };
        let workloads = workspace.root.join("tests/workloads");
        let folder = TempDir::new_in(workspace.output_folder("bench")?)?;
        Ok(Self { rounds, sonde, mpip, is_privileged: true, workloads, folder })
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// A command that runs in the scratch folder.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(&program);
        // Root without its capabilities gets from the kernel what any user gets.
        if is_root() && !self.is_privileged {
            command = Command::new("setpriv");
            command.args(["--bounding-set=-all", "--inh-caps=-all"]).arg(program);
        }
        command.current_dir(self.folder());
        command
    }

    /// Builds the workload `name`.c as `name` in the scratch folder.
    pub fn compile(&self, compiler: &str, name: &str, flags: &[&str]) -> Result<()> {
        let source = self.workloads.join(name).with_extension("c");
        self.command(compiler).args(["-g", "-O2", "-o", name]).args(flags).arg(source).run_aside()
    }

    /// Removes a file or a folder from the scratch folder, if it is there.
    pub fn remove(&self, name: &str) -> Result<()> {
        let path = self.folder().join(name);
        match fs::metadata(&path) {
            Ok(found) if found.is_dir() => fs::remove_dir_all(path)?,
            Ok(_) => fs::remove_file(path)?,
            Err(_) => {}
        }
        Ok(())
    }

    /// Copies a workload's input file into the scratch folder.
    pub fn copy_input(&self, name: &str) -> Result<()> {
        fs::copy(self.workloads.join(name), self.folder().join(name))
            .with_context(|| format!("cannot copy {name}"))?;
        Ok(())
    }
}

/// The path is made absolute, since commands run in another folder.
fn file_from_env(variable: &str) -> Result<Option<PathBuf>> {
    let Some(path) = env::var_os(variable).filter(|path| !path.is_empty()) else { return Ok(None) };
    let file = fs::canonicalize(&path);
    file.map(Some).with_context(|| format!("cannot find {variable}={}", path.display()))
}
