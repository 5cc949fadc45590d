//! The crates whose code is in the `sonde` binary, its eBPF object and its agent included.

use std::collections::BTreeSet;

use anyhow::{Context, Result};

use crate::process::Run;
use crate::workspace::Workspace;
use crate::{agent, ebpf};

pub const PLATFORM: &str = "x86_64-unknown-linux-gnu";

/// Each part of the binary, and the target that it is built for.
const PARTS: [(&str, &str); 3] =
    [("sonde", PLATFORM), (ebpf::PACKAGE, ebpf::TARGET), (agent::AGENT.package, agent::TARGET)];

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Crate {
    pub name: String,
    pub version: String,
    /// An SPDX expression. It is empty if the crate names no licence.
    pub licence: String,
}

/// Only `cargo tree` resolves the features of one package; `cargo metadata` takes the workspace's.
pub fn crates(workspace: &Workspace) -> Result<BTreeSet<Crate>> {
    let mut crates = BTreeSet::new();
    for (package, target) in PARTS {
        let tree = workspace
            .cargo()
            .args(["tree", "--locked", "--edges=normal,no-proc-macro", "--prefix=none"])
            .args(["--format={p}|{l}|", "--package", package, "--target", target])
            .read()?;
        for line in tree.lines() {
            crates.insert(parse(line).with_context(|| format!("`cargo tree` printed {line:?}"))?);
        }
    }
    Ok(crates)
}

fn parse(line: &str) -> Option<Crate> {
    let (name, rest) = line.split_once(" v")?;
    let version = rest.split([' ', '|']).next()?;
    let licence = rest.rsplit('|').nth(1)?;
    Some(Crate { name: name.into(), version: version.into(), licence: licence.into() })
}
