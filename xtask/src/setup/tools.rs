//! What the tests use and Debian does not have: newer MPI libraries, and mpi4py from its own makers.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::Unavailable;
use crate::cache;
use crate::process::Run;

pub fn tools_folder() -> Result<PathBuf> {
    cache::path("tools")
}

pub fn newer_mpi() -> Result<()> {
    for (name, package) in [("openmpi5", "openmpi=5"), ("mpich5", "mpich=5")] {
        install(name, |folder| {
            let micromamba = which::which("micromamba")
                .map_err(|_| Unavailable("micromamba is missing".into()))?;
            let mut create = Command::new(micromamba);
            create.args([
                "create",
                "--yes",
                "--quiet",
                "--override-channels",
                "-c",
                "conda-forge",
                package,
                "-p",
            ]);
            create.arg(folder).run()
        })?;
    }
    Ok(())
}

pub fn virtual_environment() -> Result<()> {
    install("venv", |folder| {
        Command::new("/usr/bin/python3").args(["-m", "venv"]).arg(folder).run()?;
        Command::new(folder.join("bin/pip")).args(["install", "--quiet", "mpi4py>=4.1,<5"]).run()
    })
}

/// Both kinds know their own path, so they cannot be made elsewhere and then renamed.
fn install(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let folder = tools_folder()?.join(name);
    let mark = folder.join(".whole");
    if !mark.exists() {
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        fill(&folder)?;
        fs::write(mark, "")?;
    }
    Ok(())
}
