//! Compiles the programs in `tests/workloads`, each variant once.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::{Run, machine, mpi};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/workloads");

/// The path of a file in `tests/workloads`, as the debug information has it.
pub fn source(name: &str) -> PathBuf {
    Path::new(FOLDER).join(name)
}

/// The number of the first line of a workload that contains `text`.
pub fn line_of(name: &str, text: &str) -> Result<usize> {
    let index = fs::read_to_string(source(name))?.lines().position(|line| line.contains(text));
    Ok(index.with_context(|| format!("{name} lacks {text:?}"))? + 1)
}

#[derive(Hash)]
pub struct Workload {
    compiler: String,
    source: PathBuf,
    flags: Vec<OsString>,
}

impl Workload {
    /// The workload is optimised and has debug information, unless a later flag says otherwise.
    pub fn new(compiler: &str, name: &str) -> Self {
        let flags: &[&str] = match compiler {
            "go" => &[],
            "rustc" => &["-Copt-level=2", "-g", "--edition=2024"],
            _ => &["-O2", "-g", "-Wall", "-pthread"],
        };
        Self { compiler: compiler.into(), source: source(name), flags: Vec::new() }.flags(flags)
    }

    pub fn flags(mut self, flags: impl IntoIterator<Item: Into<OsString>>) -> Self {
        self.flags.extend(flags.into_iter().map(Into::into));
        self
    }

    pub fn shared(self) -> Self {
        self.flags(["-shared", "-fPIC"])
    }

    pub fn build(self) -> Result<PathBuf> {
        let stem = self.source.file_stem().context("the source has no name")?;
        let folder = machine::cache()?.join(format!("{:016x}", self.key()?));
        let binary = folder.join(stem);
        if binary.exists() {
            return Ok(binary);
        }
        let compiler = machine::program(&self.compiler)?;
        fs::create_dir_all(&folder)?;
        // A second case must not replace the binary while the first is running it.
        let lock = File::create(folder.join(".lock"))?;
        lock.lock()?;
        if !binary.exists() {
            // An interrupted compiler must not leave half a binary in the cache.
            let staging = TempDir::new_in(&folder)?;
            let staged = staging.path().join(stem);
            let mut command = Command::new(compiler);
            command.envs(mpi::COMPILERS);
            // Intel's wrapper does not know where it has been installed.
            command.envs(machine::tool("intel").map(|home| ("I_MPI_ROOT", home)));
            // Go wants its source last, and a linker wants libraries after the source.
            if self.compiler == "go" {
                command.args(["build", "-o"]).arg(&staged).args(&self.flags).arg(&self.source);
            } else {
                command.arg(&self.source).args(&self.flags).arg("-o").arg(&staged);
            }
            command.succeed()?;
            fs::rename(staged, &binary)?;
        }
        Ok(binary)
    }

    /// The key covers every header, since the source may include any of them.
    fn key(&self) -> Result<u64> {
        let mut texts = BTreeMap::new();
        for entry in fs::read_dir(FOLDER)? {
            let path = entry?.path();
            if path == self.source || path.extension().is_some_and(|extension| extension == "h") {
                texts.insert(path.clone(), fs::read(path)?);
            }
        }
        let mut hasher = DefaultHasher::new();
        (self, texts).hash(&mut hasher);
        Ok(hasher.finish())
    }
}
