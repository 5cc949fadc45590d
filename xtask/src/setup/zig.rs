//! Zig, whose linker knows the symbols of every glibc, and the cargo that links with it.

use std::process::Command;

use anyhow::Result;

use super::{Purpose, packages};
use crate::cache;
use crate::process::Run;

const ZIG: &str = "0.15.2";
const ZIGBUILD: &str = "0.24.0";

/// The command takes cargo's subcommands, and a `--target` that ends in a version of glibc.
pub fn cargo_zigbuild() -> Result<Command> {
    let root = cache::entry(&format!("zig-{ZIG}-zigbuild-{ZIGBUILD}"), |root| {
        packages(Purpose::Dist)?;
        // The makers of both publish their binaries as wheels. Neither needs Python to run.
        eprintln!("setup: downloading Zig {ZIG} and cargo-zigbuild {ZIGBUILD}");
        Command::new("/usr/bin/python3")
            .args(["-m", "pip", "install", "--no-compile", "--only-binary=:all:", "--target"])
            .arg(root)
            .args([format!("ziglang=={ZIG}"), format!("cargo-zigbuild=={ZIGBUILD}")])
            .read()
            .map(drop)
    })?;
    let mut command = Command::new(root.join("bin/cargo-zigbuild"));
    // cargo-zigbuild would prefer a Zig that the user's Python has.
    command.env("CARGO_ZIGBUILD_PYTHON_PATH", "/none");
    command.env("CARGO_ZIGBUILD_ZIG_PATH", root.join("ziglang/zig"));
    Ok(command)
}
