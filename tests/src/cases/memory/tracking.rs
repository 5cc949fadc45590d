//! Which processes have their heaps tracked, and that none of them can tell.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::json;

use super::allocators::{ALLOCATORS, BLOCKS, preload};
use super::{TIMER, allocated_at, build, object_of, record};
use crate::cases::{EVERYWHERE, HOST};
use crate::harness::{
    Batches, PROFILE, Run, Running, Scratch, Suite, Workload, eventually, image, retry,
};

pub fn register(suite: &mut Suite) {
    suite.add_for_each(HOST, ALLOCATORS, a_program_sees_what_it_would_alone);
    suite.add_for_each(HOST, ["prctl", "syscall"], a_later_seccomp_filter_ends_it);
    suite.add(HOST, a_low_limit_on_file_sizes_is_kept);
    suite.add(HOST, a_program_whose_variables_fill_their_page_is_tracked);
    suite.add(HOST, a_static_program_has_its_mappings_and_a_note);
    suite.add(EVERYWHERE, the_c_library_gets_no_breakpoint);
    suite.add(HOST, another_process_is_patched_only_on_request);
    suite.add(HOST, a_rank_is_patched_unasked);
    suite.add(HOST, two_recordings_read_one_table);
    suite.add(HOST, a_program_that_has_been_brief_is_tracked_once_it_lasts);
}

fn a_program_sees_what_it_would_alone(scratch: &Scratch, allocator: &str) -> Result<()> {
    let program = Workload::new("g++", "no_memory.cpp").build()?;
    let job = ["setarch".into(), "-R".into(), "env".into(), preload(allocator).into(), program];
    let plain = scratch.command(&job[0]).args(&job[1..]).succeed()?;
    let recorded = scratch.record("memory", &[])?.args(&job).succeed()?;
    ensure!(
        recorded.stdout == plain.stdout && plain.stdout.contains("\nnew: bad_alloc"),
        "{plain}\n{recorded}"
    );
    scratch
        .report()?
        .one("heap_sites", json!({"bytes": 100_000, "unfreed_bytes": 100_000}))
        .map(drop)
}

fn a_later_seccomp_filter_ends_it(scratch: &Scratch, function: &str) -> Result<()> {
    let variable = format!("BY_{}=1", function.to_uppercase());
    let program = build(BLOCKS)?.display().to_string();
    let (report, _) = record(scratch, &[], "env", &[&variable, &program, "confined"])?;
    report.note("it has restricted its own system calls")?;
    report.one("heap_sites", json!({"bytes": 65536, "unfreed_bytes": null})).map(drop)
}

fn a_low_limit_on_file_sizes_is_kept(scratch: &Scratch) -> Result<()> {
    let program = build(BLOCKS)?.display().to_string();
    let (report, _) =
        record(scratch, &[], "sh", &["-c", r#"ulimit -f 1; exec "$0" turns"#, &program])?;
    report.note("a low limit on file sizes").map(drop)
}

/// Debian's shell leaves under 150 bytes, and its C library hardly more.
fn a_program_whose_variables_fill_their_page_is_tracked(scratch: &Scratch) -> Result<()> {
    scratch.record("memory", &[])?.args(["sh", "-c", "words=$(seq 9999)"]).succeed()?;
    let report = scratch.report()?;
    ensure!(report.note("known only by their mappings").is_err(), report.show("notes")?);
    Ok(())
}

fn a_static_program_has_its_mappings_and_a_note(scratch: &Scratch) -> Result<()> {
    let program = Workload::new("gcc", "data.c").flags(["-static"]).build()?;
    let (report, _) = record(scratch, &[], program, &["large"])?;
    object_of(&report, "reader", allocated_at("data.c", "the earlier")?)?;
    report.note("known only by their mappings: it is linked statically").map(drop)
}

/// A program that copies that code would die of one.
fn the_c_library_gets_no_breakpoint(scratch: &Scratch) -> Result<()> {
    let mut sonde = scratch.sonde()?;
    let mut sonde =
        sonde.args(["record", "-o", PROFILE]).arg(build(BLOCKS)?).arg("renewing").start()?;
    let pid = sonde.wait_for_pid(&scratch.path("ready.0"))?;
    let changes = image::changed_code(pid, &["libc.so"])?;
    // A patch is a jump, whose distance may have any bytes.
    let starts = changes.iter().filter(|own| {
        !changes.iter().any(|other| (1..5).contains(&own.address.wrapping_sub(other.address)))
    });
    let bytes: Vec<_> = starts.map(|change| change.byte).collect();
    ensure!(
        !bytes.is_empty() && bytes.iter().all(|byte| [0xe9, 0xeb].contains(byte)),
        "{bytes:x?}"
    );
    fs::write(scratch.path("stop"), "")?;
    sonde.finish()?.exited_with(0).map(drop)
}

fn start_renewing(scratch: &Scratch) -> Result<Running> {
    let mut target = scratch.command(build(BLOCKS)?).arg("renewing").start()?;
    target.wait_for_pid(&scratch.path("ready.0")).map(|_| target)
}

fn attach(scratch: &Scratch, target: &Running, file: &str, options: &[&str]) -> Result<Running> {
    let mut sonde = scratch.sonde()?;
    sonde.args(["record", "-o", file, "--collect", "memory", "-p", &target.pid().to_string()]);
    let mut sonde = sonde.args(TIMER).args(options).start()?;
    sonde.wait_for_file(&scratch.path(file)).map(|()| sonde)
}

fn expect_renewed(scratch: &Scratch, file: &str) -> Result<()> {
    let block = scratch.report_of(file)?;
    block
        .one("memory_objects", allocated_at(BLOCKS, "renewed")?)?
        .within("percent", 50.0..)
        .map(drop)
}

fn another_process_is_patched_only_on_request(scratch: &Scratch) -> Result<()> {
    let target = start_renewing(scratch)?;
    let sonde = attach(scratch, &target, PROFILE, &[])?;
    image::expect_none(&image::changes(target.pid(), &["libc.so"])?)?;
    sonde.interrupt()?;
    scratch.report()?.note("--track-allocations tracks its new blocks")?;

    let mut mappings = Vec::new();
    for file in ["first.sonde", "second.sonde"] {
        attach(scratch, &target, file, &["--track-allocations"])?.interrupt()?;
        expect_renewed(scratch, file)?;
        image::expect_none(&image::changed_code(target.pid(), &["libc.so"])?)?;
        mappings.push(image::mappings(target.pid())?.lines().count());
    }
    ensure!(
        mappings[0] == mappings[1],
        "the second recording has left more mappings: {mappings:?}"
    );
    fs::write(scratch.path("stop"), "")?;
    target.finish()?.exited_with(0).map(drop)
}

fn a_rank_is_patched_unasked(scratch: &Scratch) -> Result<()> {
    let mut rank = Batches::start_by(
        scratch,
        image::without_hooks(&mut scratch.command(Batches::program()?)),
    )?;
    let sonde = rank.attach(PROFILE, &[])?;
    rank.run_one()?;
    eventually("malloc has a patch", || {
        Ok(!image::changed_code(rank.pid, &["libc.so"])?.is_empty())
    })?;
    sonde.interrupt()?;
    image::expect_none(&image::changed_code(rank.pid, &["libc.so"])?)?;
    rank.finish()
}

fn two_recordings_read_one_table(scratch: &Scratch) -> Result<()> {
    let target = start_renewing(scratch)?;
    let first = attach(scratch, &target, "first.sonde", &["--track-allocations"])?;
    let second = attach(scratch, &target, "second.sonde", &["--track-allocations"])?;
    first.interrupt()?;
    ensure!(
        !image::changed_code(target.pid(), &["libc.so"])?.is_empty(),
        "the first has taken the patches"
    );
    second.interrupt()?;
    image::expect_none(&image::changed_code(target.pid(), &["libc.so"])?)?;
    expect_renewed(scratch, "first.sonde").and(expect_renewed(scratch, "second.sonde"))?;
    fs::write(scratch.path("stop"), "")?;
    target.finish()?.exited_with(0).map(drop)
}

fn a_program_that_has_been_brief_is_tracked_once_it_lasts(scratch: &Scratch) -> Result<()> {
    let script = r#"for run in $(seq 30); do "$0"; done; "$0" renewing"#;
    let mut sonde =
        scratch.record("memory", &TIMER)?.args(["sh", "-c", script]).arg(build(BLOCKS)?).start()?;
    sonde.wait_for_pid(&scratch.path("ready.0"))?;
    retry(|| expect_renewed(scratch, PROFILE))?;
    fs::write(scratch.path("stop"), "")?;
    sonde.finish()?.exited_with(0).map(drop)
}
