//! Runs the tests of every way to install sonde, with the real packages and a cold build.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{GLIBC, Packages};
use crate::process::Run;
use crate::setup::{self, Purpose, Unavailable};
use crate::test::Suite;
use crate::workspace::{Workspace, cargo, make_folder};

/// All that `cargo install` finds on its PATH: Rust and a C compiler.
const BUILD_TOOLS: [&str; 5] = ["rustc", "cc", "as", "ld", "ar"];

pub fn run(workspace: &Workspace, sonde: PathBuf, packages: &Packages) -> Result<()> {
    setup::packages(Purpose::DistCheck)?;
    let glibc = match setup::old_glibc(&GLIBC.to_string()) {
        Err(error) if error.is::<Unavailable>() => {
            eprintln!("setup: going on without glibc {GLIBC}: {error:#}");
            None
        }
        found => Some(found?),
    };
    let [tests] = workspace.build_release(["sonde-tests"])?;
    let scratch = tempfile::tempdir()?;
    let installed = cargo_install(workspace, scratch.path())?;
    Suite::new(workspace, Some("install::"), [sonde, tests])?.run_on_host(
        &[
            ("SONDE_TEST_TARBALL", Some(&packages.tarball)),
            ("SONDE_TEST_DEB", Some(&packages.deb)),
            ("SONDE_TEST_CARGO_ROOT", Some(&installed)),
            ("SONDE_TEST_GLIBC", glibc.as_ref()),
        ],
        &mut String::new(),
    )
}

/// Runs the README's command on the last commit, and returns the folder that holds its `bin`.
fn cargo_install(workspace: &Workspace, scratch: &Path) -> Result<PathBuf> {
    let (root, tools) = (scratch.join("root"), make_folder(&scratch.join("tools"))?);
    for name in BUILD_TOOLS {
        let tool = which::which(name).with_context(|| format!("{name} is missing"))?;
        symlink(tool, tools.join(name))?;
    }
    cargo()
        .args(["install", "--locked", "--git"])
        .arg(format!("file://{}", workspace.root.display()))
        .args(["sonde", "--root"])
        .arg(&root)
        .current_dir(scratch)
        .env("PATH", tools)
        .env("CARGO_TARGET_DIR", scratch.join("target"))
        .run_aside()?;
    Ok(root)
}
