//! The tarball and the Debian package.

mod check;
mod contents;
mod deb;
mod glibc;
mod notices;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::process::Run;
use crate::setup::{self, Unavailable};
use crate::workspace::{Workspace, build_binaries, make_folder};

/// Every crate of the workspace has the same version.
const VERSION: &str = env!("CARGO_PKG_VERSION");
/// This is RHEL 8's glibc. A static binary would not find a cluster's users, whom NSS modules look
/// up.
const GLIBC: glibc::Version = glibc::Version(2, 28);

pub struct Packages {
    pub tarball: PathBuf,
    pub deb: PathBuf,
}

pub fn run(workspace: &Workspace, check: bool) -> Result<()> {
    let sonde = build_portable(workspace)?;
    let packages = package(workspace, &sonde, "dist")?;
    println!("{}\n{}", packages.tarball.display(), packages.deb.display());
    if check { check::run(workspace, sonde, &packages) } else { Ok(()) }
}

/// Packs the binary `sonde` into the output folder `folder`.
pub fn package(workspace: &Workspace, sonde: &Path, folder: &str) -> Result<Packages> {
    ensure!(
        std::env::consts::ARCH == "x86_64",
        Unavailable("the packages are made on and for x86-64".into())
    );
    let folder = workspace.output_folder(folder)?;
    let draft = tempfile::tempdir_in(&folder)?;
    let prefix = make_folder(&draft.path().join("usr"))?;
    contents::fill(workspace, sonde, &prefix).context("cannot gather the packages' files")?;

    let name = format!("sonde-{VERSION}-x86_64-linux");
    let packages = Packages {
        tarball: folder.join(format!("{name}.tar.gz")),
        deb: folder.join(format!("sonde_{VERSION}_amd64.deb")),
    };
    deb::describe(draft.path(), glibc::needed_by(sonde)?)?;
    // Neither the umask nor a setgid folder may reach the packages.
    Command::new("chmod").args(["-R", "u=rwX,go=rX,ug-s"]).arg(draft.path()).run()?;
    deb::build(draft.path(), &packages.deb)?;
    fs::rename(prefix, draft.path().join(&name))?;
    Command::new("tar")
        .args(["--create", "--gzip", "--sort=name", "--owner=0", "--group=0", "--numeric-owner"])
        .arg("--file")
        .args([packages.tarball.as_os_str(), name.as_ref()])
        .current_dir(&draft)
        .run()?;
    Ok(packages)
}

fn build_portable(workspace: &Workspace) -> Result<PathBuf> {
    let mut build = setup::cargo_zigbuild()?;
    build
        .args(["build", "--release", "--locked", "--package=sonde"])
        .arg(format!("--target=x86_64-unknown-linux-gnu.{GLIBC}"))
        .current_dir(&workspace.root)
        .env("CARGO_TARGET_DIR", &workspace.target);
    let [sonde] = build_binaries(&mut build, ["sonde"])?;
    let needed = glibc::needed_by(&sonde)?;
    ensure!(needed <= GLIBC, "{} needs glibc {needed}, not {GLIBC}", sonde.display());
    Ok(sonde)
}
