//! Each rank has a container of its own, whose image has the program, its loader, and its C and MPI libraries.

use std::fs;
use std::os::unix::fs::chown;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::json;

use crate::cases::HOST;
use crate::harness::{
    Mpi, Probes, Report, Run, Scratch, Suite, User, line_of, machine, record_words, user,
};

/// Each rank mounts an overlay on the one layer that all share.
const OVERLAY: &str =
    r#"mount -t overlay overlay -o lowerdir=layer:empty image && exec image/ring"#;

/// Each rank has daemons of its own, which end with it. It runs under its user's id, in a user namespace
/// within the one of its mounts. A FUSE mount has no permissions until it is first asked for them.
const DAEMONS: &str = r#"serve() { at=$1; shift; "$@" -f -o allow_other $at & daemons="$daemons $!"
    until mountpoint -q $at; do sleep 0.02; done; stat $at >/dev/null; }
run() { bwrap --unshare-user --uid 65534 --gid 65534 --cap-drop ALL --dev-bind / / image/ring
    status=$?; kill -9 $daemons; exit $status; }"#;

pub fn register(suite: &mut Suite) {
    suite.add(HOST.alone(), a_hundred_ranks_on_overlays_of_one_layer);
    suite.add(HOST.alone(), a_hundred_ranks_that_each_mount_the_image);
    suite.with_probes(&[Probes::Kernel], |suite| {
        suite.add(HOST.alone(), probes_in_a_shared_layer_count_each_call_once);
    });
    suite.add_for_each(HOST.alone(), ["squashfuse", "fuse-overlayfs"], the_image_is_closed_to_root);
    suite.add(HOST.alone(), the_job_can_unmount_the_users_own_mount);
}

/// Makes the folder `layer`, and `image.sqsh` of it. Its program works where that is mounted at `image`.
fn make_image(scratch: &Scratch, has_own_loader: bool) -> Result<()> {
    ["layer", "empty", "image", "lower"]
        .into_iter()
        .try_for_each(|name| fs::create_dir(scratch.path(name)))?;
    let loader = has_own_loader.then_some("-Wl,--dynamic-linker=image/ld-linux-x86-64.so.2");
    let program =
        Mpi::Open.workload("ring.c").flags(["-Wl,-rpath,$ORIGIN"]).flags(loader).build()?;
    scratch.copy(&program, "layer/ring")?;
    for name in ["ld-linux-x86-64.so.2", "libc.so.6", "libmpi.so.40"] {
        scratch
            .copy(&Path::new("/usr/lib/x86_64-linux-gnu").join(name), &format!("layer/{name}"))?;
    }
    scratch
        .command(machine::program("mksquashfs")?)
        .args(["layer", "image.sqsh"])
        .succeed()
        .map(drop)
}

/// The machine's own device may be closed to users, so the job gets another.
fn as_user_with_fuse(scratch: &Scratch, user: &User) -> Result<Command> {
    ["squashfuse", "fuse-overlayfs", "bwrap"]
        .into_iter()
        .try_for_each(|name| machine::program(name).map(drop))?;
    fs::create_dir(scratch.path("dev"))?;
    let setup = "mount -t tmpfs none dev && mknod -m 666 dev/fuse c 10 229 && mount --bind dev/fuse /dev/fuse";
    let mut command = user.with_sudo_after(setup)?;
    command.arg(&user.sonde).args(record_words("mpi,cpu", &[]));
    Ok(command)
}

fn launch(record: &mut Command, ranks: u32, namespaces: &str, script: &str) -> Result<()> {
    record.args(Mpi::Open.launch(ranks, "unshare")?).args([namespaces, "sh", "-c", script]);
    record.start()?.with_longer_deadline(3).finish()?.exited_with(0).map(drop)
}

fn expect_ring(report: &Report, ranks: u32) -> Result<()> {
    report.expect_rows("mpi_ranks", ranks as usize)?;
    for (op, calls, bytes) in [("Sendrecv", 101, 8000), ("Isend", 7, 104), ("Allreduce", 101, 8)] {
        let site = report.one("mpi_sites", json!({"op": op}))?;
        site.expect(json!({"line": line_of("ring.c", &format!("MPI_{op}("))?, "ranks": ranks}))?;
        site.expect(json!({"calls": ranks * calls, "sent_bytes": ranks * calls * bytes}))?;
        site.expect(json!({"exact": true, "estimated": false}))?;
    }
    report.expect_rows("mpi_peers", ranks as usize)?;
    // Where a job has used fusermount, a note says that it is set-uid.
    report.expect_rows("notes", report.note("fusermount").map_or(0, |_| 1))
}

fn a_hundred_ranks_on_overlays_of_one_layer(scratch: &Scratch) -> Result<()> {
    make_image(scratch, true)?;
    launch(&mut scratch.record("mpi", &[])?, 100, "-m", OVERLAY)?;
    expect_ring(&scratch.report()?, 100)
}

/// This is how Apptainer runs without privileges.
fn a_hundred_ranks_that_each_mount_the_image(scratch: &Scratch) -> Result<()> {
    make_image(scratch, true)?;
    let mounts =
        "serve lower squashfuse image.sqsh; mount -t overlay overlay -o lowerdir=lower:empty image";
    let user = User::new(scratch)?;
    launch(
        &mut as_user_with_fuse(scratch, &user)?,
        100,
        "-rm",
        &format!("{DAEMONS}; {mounts}; run"),
    )?;
    expect_ring(&scratch.report()?, 100)
}

fn probes_in_a_shared_layer_count_each_call_once(scratch: &Scratch) -> Result<()> {
    make_image(scratch, false)?;
    launch(&mut scratch.record("mpi", &["--calls", "exchange"])?, 3, "-m", OVERLAY)?;
    let report = scratch.report()?;
    report.expect_edges(&[("main", "exchange", 3 * 101)])?;
    report.expect_rows("losses", 0)?;
    expect_ring(&report, 3)
}

fn the_image_is_closed_to_root(scratch: &Scratch, daemon: &str) -> Result<()> {
    make_image(scratch, true)?;
    let source = if daemon == "squashfuse" { "image.sqsh" } else { "-o lowerdir=layer:empty" };
    let (user, script) =
        (User::new(scratch)?, format!("{DAEMONS}; serve image {daemon} {source}; run"));
    launch(&mut as_user_with_fuse(scratch, &user)?, 6, "-rm", &script)?;
    expect_ring(&scratch.report()?, 6)
}

fn the_job_can_unmount_the_users_own_mount(scratch: &Scratch) -> Result<()> {
    make_image(scratch, false)?;
    let user = User::new(scratch)?;
    chown(scratch.path("image"), Some(user::ID), None)?;
    let mut record = as_user_with_fuse(scratch, &user)?;
    record.args([
        "sh",
        "-c",
        r#"squashfuse image.sqsh image && "$@" && fusermount3 -u image"#,
        "job",
    ]);
    record.args(Mpi::Open.launch(2, "image/ring")?).succeed()?;
    let report = scratch.report()?;
    ensure!(report.function("main")?.text("module")?.ends_with("image/ring"), "main is elsewhere");
    expect_ring(&report, 2)
}
