//! Builds the agent. It is checked in, so that building sonde takes nothing but cargo.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::process::Run;
use crate::setup;
use crate::workspace::Workspace;

pub const PACKAGE: &str = "sonde-agent";
const LIBRARY: &str = "userspace/src/target/agent/sonde-agent.elf";
pub const TARGET: &str = "x86_64-unknown-linux-gnu";

const RUSTFLAGS: &[&str] = &[
    // The toolchain's own linker adds no start-up files, and gives the same bytes on any machine.
    "-Clinker=rust-lld",
    "-Clinker-flavor=ld.lld",
    // A symbol that is left undefined is an import, or a panic.
    "-Clink-arg=--no-undefined",
    "-Clink-arg=-Bsymbolic",
    "-Clink-arg=--hash-style=both",
    // A sample or a cancellation can find a thread at any instruction.
    "-Cforce-unwind-tables=yes",
];

/// Rebuilds the checked-in library.
pub fn update(workspace: &Workspace) -> Result<()> {
    let (built, path) = (build(workspace)?, workspace.root.join(LIBRARY));
    // Writing it again would make cargo rebuild sonde.
    if fs::read(&path).is_ok_and(|old| old == built) {
        eprintln!("{LIBRARY} is up to date");
        return Ok(());
    }
    fs::write(&path, &built).with_context(|| format!("cannot write {}", path.display()))?;
    eprintln!("wrote {LIBRARY} ({} bytes)", built.len());
    Ok(())
}

/// Fails unless the sources build to the checked-in library.
pub fn check(workspace: &Workspace) -> Result<()> {
    let built = build(workspace)?;
    ensure!(
        fs::read(workspace.root.join(LIBRARY)).is_ok_and(|old| old == built),
        "{LIBRARY} is not what the sources build to; run `cargo xtask agent` and commit the result"
    );
    Ok(())
}

/// A cargo subcommand, such as `build` or `clippy`, on the agent.
pub fn cargo(workspace: &Workspace, subcommand: &str) -> Result<Command> {
    setup::library_sources()?;
    let mut cargo = workspace.cargo();
    cargo
        .args([subcommand, "--package", PACKAGE, "--profile=agent", "--target", TARGET])
        // This lets a stable toolchain take the -Z options.
        .env("RUSTC_BOOTSTRAP", "1")
        // The agent brings its own `memcpy`, since it imports nothing.
        .args(["-Zbuild-std=core", "-Zbuild-std-features=compiler-builtins-mem"])
        .args(["-Ztrim-paths", "--config", "profile.agent.trim-paths='all'"])
        // This variable outranks every other source of flags, so the user's cannot leak in.
        .env("CARGO_ENCODED_RUSTFLAGS", RUSTFLAGS.join("\x1f"))
        .env("CARGO_INCREMENTAL", "0");
    Ok(cargo)
}

fn build(workspace: &Workspace) -> Result<Vec<u8>> {
    cargo(workspace, "build")?.run()?;
    let path = workspace.target.join(TARGET).join("agent/libsonde_agent.so");
    fs::read(&path).with_context(|| format!("cannot read {}", path.display()))
}
