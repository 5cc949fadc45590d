//! The ways to install sonde: the tarball, the Debian package and `cargo install`.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::HOST;
use crate::harness::{Mpi, PROFILE, Report, Run, Scratch, Suite, line_of, machine, user};

const CHECKOUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

pub fn register(suite: &mut Suite) {
    suite.add(HOST, the_tarball_profiles_a_job);
    suite.add(HOST, the_debian_package_profiles_a_job_and_purges_cleanly);
    suite.add(HOST, cargo_installs_one_binary_which_profiles_a_job);
    suite.add(HOST, the_packaged_binary_runs_on_an_older_glibc);
}

fn the_tarball_profiles_a_job(scratch: &Scratch) -> Result<()> {
    let prefix = unpack_tarball(scratch)?;
    has_what_a_user_needs(scratch, &prefix)?;
    profiles_the_ring(scratch, &prefix)
}

fn the_debian_package_profiles_a_job_and_purges_cleanly(scratch: &Scratch) -> Result<()> {
    let deb = machine::given("SONDE_TEST_DEB")?;
    // dpkg gets a root of its own, whose database says that it has this machine's libc6.
    let (root, dpkg) = (scratch.path("root"), machine::program("dpkg")?);
    fs::create_dir_all(root.join("var/lib/dpkg"))?;
    let fields = "Package: libc6\nStatus: ${Status}\nVersion: ${Version}\nArchitecture: amd64\n";
    let mut query = scratch.command("dpkg-query");
    let libc = query.args(["--show", "--showformat", fields, "libc6:amd64"]).succeed()?;
    fs::write(root.join("var/lib/dpkg/status"), libc.stdout)?;
    let dpkg = || {
        let mut command = scratch.command(&dpkg);
        command.arg(format!("--root={}", root.display())).arg("--log=dpkg.log");
        command.env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
        command
    };

    // Slim images tell dpkg to leave documents out.
    dpkg().args(["--path-include=*", "--install"]).arg(deb).succeed()?;
    has_what_a_user_needs(scratch, &root.join("usr"))?;
    profiles_the_ring(scratch, &root.join("usr"))?;
    dpkg().args(["--purge", "sonde"]).succeed()?;
    ensure!(!root.join("usr").exists(), "purging left files behind");
    Ok(())
}

fn cargo_installs_one_binary_which_profiles_a_job(scratch: &Scratch) -> Result<()> {
    let root = machine::given("SONDE_TEST_CARGO_ROOT")?;
    let names = names_in(&root.join("bin"))?;
    ensure!(names == ["sonde"], "cargo installed {names:?}");
    profiles_the_ring(scratch, &root)
}

fn the_packaged_binary_runs_on_an_older_glibc(scratch: &Scratch) -> Result<()> {
    let libraries = machine::given("SONDE_TEST_GLIBC")?;
    let prefix = unpack_tarball(scratch)?;
    let sonde = prefix.join("bin/sonde");
    // sonde starts copies of itself, so it cannot be an argument of the old loader. Variables
    // would reach the job, which needs this machine's glibc.
    for (option, path) in [
        ("--set-interpreter", libraries.join("ld-linux-x86-64.so.2")),
        ("--set-rpath", libraries.clone()),
    ] {
        let mut patch = scratch.command(machine::program("patchelf")?);
        patch.args(["--force-rpath", option]).arg(path).arg(&sonde).succeed()?;
    }
    let mut trace = scratch.command("env");
    let loaded = trace.arg("LD_TRACE_LOADED_OBJECTS=1").arg(&sonde).succeed()?;
    let files: Vec<_> = loaded.stdout.split_whitespace().filter(|w| w.starts_with('/')).collect();
    ensure!(
        !files.is_empty() && files.iter().all(|file| Path::new(file).starts_with(&libraries)),
        "expected only the old libraries: {loaded}"
    );
    profiles_the_ring(scratch, &prefix)?;

    // The name comes from an NSS module, which glibc loads as it would a cluster's for LDAP.
    let mut record = scratch.command(&sonde);
    record.envs(["SUDO_UID", "SUDO_GID"].map(|name| (name, user::ID.to_string())));
    chown(scratch.folder(), Some(user::ID), Some(user::ID))?;
    let job = record.args(["record", "-o", "user.sonde", "--", "printenv", "USER"]).succeed()?;
    ensure!(job.stdout == "nobody\n", "expected the name of the user behind sudo: {job}");
    Ok(())
}

/// Unpacks the tarball as the manual says, and returns the prefix.
fn unpack_tarball(scratch: &Scratch) -> Result<PathBuf> {
    let (tarball, prefix) = (machine::given("SONDE_TEST_TARBALL")?, scratch.path("prefix"));
    fs::create_dir(&prefix)?;
    let mut tar = scratch.command("tar");
    tar.arg("-xf").arg(tarball).args(["--strip-components=1", "-C"]).arg(&prefix).succeed()?;
    Ok(prefix)
}

fn has_what_a_user_needs(scratch: &Scratch, prefix: &Path) -> Result<()> {
    let binary = fs::metadata(prefix.join("bin/sonde"))?;
    let (owner, mode) = (binary.uid(), binary.mode() & 0o7777);
    ensure!((owner, mode) == (0, 0o755), "the binary has owner {owner} and mode {mode:o}");

    let (checkout, share) = (Path::new(CHECKOUT), prefix.join("share"));
    let read = |name: &str| fs::read_to_string(share.join(name)).context(name.to_owned());
    let pages = names_in(&checkout.join("docs"))?.into_iter().map(|page| format!("docs/{page}"));
    for name in pages.chain(["README.md", "LICENSE-APACHE", "LICENSE-MIT"].map(String::from)) {
        let mut compare = scratch.command("diff");
        compare.arg("-r").arg(checkout.join(&name)).arg(share.join("doc/sonde").join(name));
        compare.succeed()?;
    }
    for (name, text) in [
        ("doc/sonde/copyright", "\naya "),
        ("doc/sonde/copyright", "For Zstandard software"),
        ("bash-completion/completions/sonde", "complete -F _sonde"),
        ("fish/vendor_completions.d/sonde.fish", "complete -c sonde"),
        ("zsh/vendor-completions/_sonde", "#compdef sonde"),
    ] {
        ensure!(read(name)?.contains(text), "{name} lacks {text:?}");
    }
    let man = scratch.command("zcat").arg(share.join("man/man1/sonde.1.gz")).succeed()?;
    ensure!(man.stdout.contains("SONDE RECORD"), "expected a section on recording: {man}");
    Ok(())
}

fn profiles_the_ring(scratch: &Scratch, prefix: &Path) -> Result<()> {
    let ring = scratch.copy(&Mpi::Open.workload("ring.c").build()?, "ring")?;
    let job = Mpi::Open.launch(2, ring)?;
    installed(scratch, prefix)?.args(["record", "-o", PROFILE, "--"]).args(job).succeed()?;
    let json = installed(scratch, prefix)?.args(["report", PROFILE, "--format=json"]).succeed()?;
    let report = Report::parse(&json.stdout)?;
    report.expect_rows("mpi_ranks", 2)?;
    report.one("mpi_sites", json!({"op": "Sendrecv"}))?.expect(json!({
        "function": "exchange",
        "line": line_of("ring.c", "MPI_Sendrecv")?,
        "calls": 2 * 101,
        "sent_bytes": 2 * 101 * 8000,
    }))?;
    Ok(())
}

/// `sonde`, with the checkout hidden and nothing else on `PATH`: no LLVM and no bpf-linker.
fn installed(scratch: &Scratch, prefix: &Path) -> Result<Command> {
    let mut command = scratch.command(machine::program("unshare")?);
    command.args(["--mount", "--propagation=private", "sh", "-c"]);
    command.arg(r#"mount -t tmpfs none "$0" && PATH=$1 && shift && exec sonde "$@""#);
    // Open MPI would look for ssh.
    command.arg(CHECKOUT).arg(prefix.join("bin")).env("OMPI_MCA_plm", "isolated");
    Ok(command)
}

fn names_in(folder: &Path) -> Result<Vec<String>> {
    let entries = fs::read_dir(folder)?;
    entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
}
