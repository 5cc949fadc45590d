//! Where the checkout and its build output are, and building its binaries.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::process::Run;

/// Both paths are absolute and free of links.
pub struct Workspace {
    pub root: PathBuf,
    pub target: PathBuf,
}

impl Workspace {
    /// Asks cargo, since a variable or a configuration file may move the target folder.
    pub fn locate() -> Result<Self> {
        let metadata = cargo().args(["metadata", "--no-deps", "--format-version=1"]).read()?;
        let metadata: Value = serde_json::from_str(&metadata).context("bad `cargo metadata`")?;
        let folder = |key: &str| {
            let path = metadata[key].as_str();
            make_folder(Path::new(path.with_context(|| format!("cargo reports no {key}"))?))
        };
        Ok(Self { root: folder("workspace_root")?, target: folder("target_directory")? })
    }

    /// Cargo, at the root of the checkout.
    pub fn cargo(&self) -> Command {
        let mut command = cargo();
        // A relative CARGO_TARGET_DIR would move with the working directory.
        command.current_dir(&self.root).env("CARGO_TARGET_DIR", &self.target);
        command
    }

    /// Builds the binaries that are named after `packages`, and returns their paths.
    ///
    /// It takes one call to cargo, so that their dependencies get one set of features.
    pub fn build_release<const N: usize>(&self, packages: [&str; N]) -> Result<[PathBuf; N]> {
        let selection = packages.map(|package| format!("--package={package}"));
        build_binaries(self.cargo().args(["build", "--release"]).args(selection), packages)
    }

    /// A folder for one command's output, inside the target folder.
    pub fn output_folder(&self, name: &str) -> Result<PathBuf> {
        make_folder(&self.target.join(name))
    }
}

/// The cargo that started xtask, so that the toolchain stays the same.
pub fn cargo() -> Command {
    Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()))
}

/// Runs a `cargo build`, and returns the paths at which it left the binaries `names`.
pub fn build_binaries<const N: usize>(
    build: &mut Command,
    names: [&str; N],
) -> Result<[PathBuf; N]> {
    build.arg("--message-format=json-render-diagnostics").stderr(Stdio::inherit());
    let messages: Vec<Value> =
        build.read()?.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
    let mut paths = names.map(|_| PathBuf::new());
    for (path, name) in paths.iter_mut().zip(names) {
        *path = messages
            .iter()
            .filter(|message| message["target"]["name"] == name)
            .find_map(|message| message["executable"].as_str().map(PathBuf::from))
            .with_context(|| format!("cargo built no binary named {name}"))?;
    }
    Ok(paths)
}

/// Creates the folder if need be, and returns its canonical path.
pub fn make_folder(path: &Path) -> Result<PathBuf> {
    fs::create_dir_all(path)
        .and_then(|()| path.canonicalize())
        .with_context(|| format!("cannot create {}", path.display()))
}
