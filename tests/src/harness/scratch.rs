//! A case's own folder, and the commands that run in it.

use std::env;
use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use nix::unistd::geteuid;
use tempfile::TempDir;

use super::{Probes, machine, mpi, user};

pub struct Scratch {
    folder: TempDir,
    /// The user and group that commands run as, if that is not the suite's own.
    user: Option<u32>,
    /// If this is set, the case's recordings ask for these probes, and its reports must show them.
    pub probes: Option<Probes>,
    /// Each rank gets a CPU of its own. Probes go in very slowly while two held ranks share one.
    pub binds_ranks: bool,
}

impl Scratch {
    pub fn new() -> Result<Self> {
        // TMPDIR will not do: other users must reach the folder, and its sockets need short paths.
        Ok(Self {
            folder: TempDir::with_prefix_in("sonde-test-", "/tmp")?,
            user: None,
            probes: None,
            binds_ranks: false,
        })
    }

    /// A folder whose commands run as an ordinary user, even if the suite runs as root.
    pub fn unprivileged() -> Result<Self> {
        let scratch = Self { user: geteuid().is_root().then_some(user::ID), ..Self::new()? };
        chown(scratch.folder(), scratch.user, scratch.user)?;
        Ok(scratch)
    }

    pub fn runs_as_root(&self) -> bool {
        self.user.is_none() && geteuid().is_root()
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder().join(name)
    }

    pub fn has(&self, name: &str) -> bool {
        self.path(name).exists()
    }

    /// The text of all files with this stem.
    pub fn read_all(&self, stem: &str) -> Result<String> {
        let mut paths = fs::read_dir(self.folder())?
            .map(|entry| Ok(entry?.path()))
            .collect::<Result<Vec<_>>>()?;
        paths.retain(|path| path.file_stem().is_some_and(|own| own == stem));
        paths.iter().map(|path| Ok(fs::read_to_string(path)?)).collect()
    }

    pub fn copy(&self, file: &Path, name: &str) -> Result<PathBuf> {
        fs::copy(file, self.path(name)).with_context(|| format!("copying {}", file.display()))?;
        Ok(self.path(name))
    }

    /// Copies a file of `tests/fixtures` here, since the checkout may be closed to other users.
    pub fn fixture(&self, name: &str) -> Result<PathBuf> {
        let copy =
            self.copy(&Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(name), name)?;
        fs::set_permissions(&copy, Permissions::from_mode(0o644))?;
        Ok(copy)
    }

    pub fn script(&self, name: &str, body: &str) -> Result<PathBuf> {
        fs::write(self.path(name), format!("#!/bin/sh\n{body}\n"))?;
        fs::set_permissions(self.path(name), Permissions::from_mode(0o755))?;
        Ok(self.path(name))
    }

    /// The command leads a session without a terminal, and inherits no ignored signal and no
    /// variable but `PATH`. `SUDO_UID` above all would change what sonde does.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("setsid");
        command
            .args(["env", "--default-signal"])
            .arg(program)
            .current_dir(self.folder())
            .stdin(Stdio::null())
            .env_clear()
            .env("PATH", env::var_os("PATH").unwrap_or_default())
            .env("HOME", self.folder())
            .env("TMPDIR", self.folder())
            .envs(mpi::SETTINGS);
        if self.binds_ranks {
            command.envs(mpi::BINDING);
        }
        // A fault in the eBPF programs must not pass unseen because sonde can do without them.
        if self.runs_as_root() && machine::has_ebpf() {
            command.env("SONDE_PRIVILEGES", "require");
        }
        if let Some(id) = self.user {
            command.uid(id).gid(id);
        }
        command
    }

    pub fn sonde(&self) -> Result<Command> {
        Ok(self.command(machine::sonde()?))
    }
}
