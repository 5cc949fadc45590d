//! QEMU, and the BusyBox that starts its guests.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::apt;
use crate::cache;

const QEMU: &str = "qemu-system-x86_64";

/// The user's own QEMU, or else a private one: installing Debian's can remove other packages.
///
/// It ends with the thread that starts it, so that a killed xtask leaves no guest behind.
pub fn qemu() -> Result<Command> {
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig", "KILL", "--"]);
    if let Ok(qemu) = which::which(QEMU) {
        command.arg(qemu);
        return Ok(command);
    }
    let root = cache::entry("qemu", |root| {
        apt::Source::system().unpack(&apt::with_missing_dependencies("qemu-system-x86")?, root)
    })?;
    let libraries = ["usr/lib/x86_64-linux-gnu", "lib/x86_64-linux-gnu"].map(|lib| root.join(lib));
    command
        .arg(root.join("usr/bin").join(QEMU))
        .env("LD_LIBRARY_PATH", env::join_paths(&libraries)?)
        // Debian builds the emulator proper as a module.
        .env("QEMU_MODULE_DIR", libraries[0].join("qemu"));
    // Firmware that was installed already is not in the cache.
    for firmware in ["usr/share/qemu", "usr/share/seabios"] {
        command.arg("-L").arg(root.join(firmware)).arg("-L").arg(format!("/{firmware}"));
    }
    Ok(command)
}

/// A static BusyBox. Installing it would replace the dynamic one that many systems boot with.
pub fn busybox() -> Result<PathBuf> {
    let root =
        cache::entry("busybox", |root| apt::Source::system().unpack(&["busybox-static"], root))?;
    let merged = root.join("usr/bin/busybox");
    Ok(if merged.exists() { merged } else { root.join("bin/busybox") })
}
