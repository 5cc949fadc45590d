//! What the tests use and Debian does not have: newer MPI libraries and mpi4py, and an older glibc.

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
    from_conda_forge("openmpi5", &["openmpi=5"])?;
    from_conda_forge("mpich5", &["mpich=5"])
}

/// The folder with the loader and the libraries of this glibc.
pub fn old_glibc(version: &str) -> Result<PathBuf> {
    let name = format!("glibc-{version}");
    from_conda_forge(&name, &["--no-deps", &format!("sysroot_linux-64={version}")])?;
    Ok(tools_folder()?.join(name).join("x86_64-conda-linux-gnu/sysroot/lib64"))
}

pub fn virtual_environment() -> Result<()> {
    install("venv", |folder| {
        Command::new("/usr/bin/python3").args(["-m", "venv"]).arg(folder).run()?;
        Command::new(folder.join("bin/pip")).args(["install", "--quiet", "mpi4py>=4.1,<5"]).run()
    })
}

fn from_conda_forge(name: &str, wanted: &[&str]) -> Result<()> {
    install(name, |folder| {
        let micromamba =
            which::which("micromamba").map_err(|_| Unavailable("micromamba is missing".into()))?;
        Command::new(micromamba)
            .args(["create", "--yes", "--quiet", "--override-channels", "-c", "conda-forge"])
            .args(wanted)
            .arg("-p")
            .arg(folder)
            .run()
    })
}

/// A conda prefix and a virtual environment know their own path, so they cannot be made elsewhere
/// and then renamed.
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
