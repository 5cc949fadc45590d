//! The tools that turn Rust into a BPF object.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use super::{Unavailable, apt, rust};
use crate::cache;
use crate::process::Run;
use crate::workspace::cargo;

const LINKER_VERSION: &str = "0.13.0";

pub struct BpfTools {
    pub linker: PathBuf,
    pub objcopy: PathBuf,
    /// The versions that decide the bytes of an object.
    pub versions: String,
}

pub fn bpf_tools() -> Result<BpfTools> {
    rust::library_sources()?;
    let (llvm, major) = llvm()?;
    Ok(BpfTools {
        linker: linker(&llvm, &major)?,
        objcopy: llvm.join("bin/llvm-objcopy"),
        versions: format!(
            "Rust {}, LLVM {}, bpf-linker {LINKER_VERSION}",
            rust::version("release")?,
            Command::new(llvm.join("bin/llvm-config")).arg("--version").read()?
        ),
    })
}

/// Returns LLVM's prefix and major version. The linker has to read rustc's bitcode, which only the
/// same major version is sure to do.
pub fn llvm() -> Result<(PathBuf, String)> {
    let version = rust::version("LLVM version")?;
    let major = version.split('.').next().unwrap_or_default();
    Ok((llvm_prefix(major)?, major.to_owned()))
}

fn llvm_prefix(major: &str) -> Result<PathBuf> {
    let config = format!("llvm-config-{major}");
    let prefix = || Command::new(&config).arg("--prefix").read().map(PathBuf::from);
    // Debian ships llvm-config apart from the development files.
    if let Ok(prefix) = prefix()
        && prefix.join("include/llvm-c").exists()
    {
        return Ok(prefix);
    }
    let package = format!("llvm-{major}-dev");
    ensure!(
        !apt::Source::system().search(&format!("^{package}$"))?.is_empty(),
        Unavailable(format!(
            "building eBPF needs LLVM {major}, like rustc, and no apt source offers {package}; \
             add the LLVM project's apt repository, or put another build's `{config}` on PATH"
        ))
    );
    apt::install(&[&package])?;
    prefix()
}

/// Returns the user's own linker if it is the right one, or else a private one beside theirs.
fn linker(llvm: &Path, major: &str) -> Result<PathBuf> {
    let wanted = format!("bpf-linker {LINKER_VERSION}");
    if let Ok(linker) = which::which("bpf-linker")
        && Command::new(&linker).arg("--version").read().is_ok_and(|found| found == wanted)
    {
        return Ok(linker);
    }
    let root = cache::entry(&format!("bpf-linker-{LINKER_VERSION}-llvm-{major}"), |root| {
        eprintln!("setup: building {wanted}, which takes about a minute");
        cargo()
            .args(["install", "--quiet", "--locked", "bpf-linker", "--version", LINKER_VERSION])
            .args(["--no-default-features", "--features", &format!("llvm-{major}"), "--root"])
            .arg(root)
            .env("LLVM_PREFIX", llvm)
            .env_remove("CARGO_TARGET_DIR")
            .run_aside()
    })?;
    Ok(root.join("bin/bpf-linker"))
}
