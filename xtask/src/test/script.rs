//! Formatting, types and lints of the HTML page's script, by the tools that
//! `script/package-lock.json` pins.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::cache;
use crate::process::Run;
use crate::setup::apt;
use crate::workspace::Workspace;

const SOURCES: &str = "userspace/src/render/html/script";
const RULES: &str = "eslint.config.mjs";

const FILES: [(&str, &str); 3] = [
    ("package.json", include_str!("script/package.json")),
    ("package-lock.json", include_str!("script/package-lock.json")),
    (RULES, include_str!("script/eslint.config.mjs")),
];

pub fn lint(workspace: &Workspace) -> Result<()> {
    let (tools, folder) = (tools()?, workspace.root.join(SOURCES));
    let sources = fs::read_dir(&folder)?.map(|entry| Ok(entry?.path()));
    let sources = sources.collect::<Result<Vec<_>>>()?;
    let tool = |name| {
        let mut command = Command::new(tools.join("node_modules/.bin").join(name));
        command.current_dir(&folder).args(&sources);
        command
    };
    tool("prettier").args(["--check", "--print-width", "100"]).run()?;
    tool("tsc")
        .args(["--allowJs", "--checkJs", "--strict", "--noEmit", "--skipLibCheck"])
        .args(["--target", "es2022", "--module", "es2022"])
        .run()?;
    tool("eslint").args(["--max-warnings", "0", "--config"]).arg(tools.join(RULES)).run()
}

fn tools() -> Result<PathBuf> {
    // Debian's package conflicts with other builds of Node.js, which bring their own npm.
    if which::which("npm").is_err() {
        apt::install(&["npm"])?;
    }
    let mut hasher = DefaultHasher::new();
    FILES.hash(&mut hasher);
    cache::entry(&format!("script-lints-{:016x}", hasher.finish()), |folder| {
        FILES.iter().try_for_each(|(name, text)| fs::write(folder.join(name), text))?;
        let words = ["ci", "--ignore-scripts", "--no-audit", "--no-fund"];
        Command::new("npm").args(words).current_dir(folder).run_aside()
    })
}
