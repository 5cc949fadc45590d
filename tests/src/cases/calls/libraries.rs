//! Calls into shared libraries, and the patterns that name them.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use super::count;
use crate::cases::HOST;
use crate::harness::{Edge, Scratch, Suite, Workload};

const LIBRARY: &str = "libparts-2.so.1";
const EDGES: &[Edge] = &[("main", "part_outer", 7), ("part_outer", "part_inner", 21)];

pub fn register(suite: &mut Suite) {
    suite.add_for_each(HOST, ["libparts", "libparts-2.so", "libp*ts*"], a_library_is_named_by);
    suite.add(HOST, a_library_is_named_by_its_path);
    suite.add_for_each(
        HOST,
        ["-Wl,-z,lazy", "-Wl,-z,now", "-fno-plt", "-fuse-ld=mold"],
        an_ifunc_of_libc,
    );
    suite.add(HOST, a_pattern_without_a_library_is_for_the_executable);
}

fn a_library_is_named_by(scratch: &Scratch, name: &str) -> Result<()> {
    let report = count(scratch, &format!("{name}:part_*"), &install(scratch, &[])?, &[])?;
    report.expect_edges(EDGES)?;
    let modules =
        json!({"module": scratch.path("program"), "callee_module": scratch.path(LIBRARY)});
    report.one("call_edges", json!({"caller": "main"}))?.expect(modules)?;
    report.expect_rows("call_edges", EDGES.len())
}

fn a_library_is_named_by_its_path(scratch: &Scratch) -> Result<()> {
    a_library_is_named_by(scratch, &scratch.path(LIBRARY).to_string_lossy())
}

fn an_ifunc_of_libc(scratch: &Scratch, binding: &str) -> Result<()> {
    let report = count(scratch, "libc:strlen", &install(scratch, &[binding])?, &[])?;
    let edge = report.one("call_edges", json!({"caller": "measure"}))?;
    edge.expect(json!({"callee": "strlen", "calls": 11, "exact": true})).map(drop)
}

fn a_pattern_without_a_library_is_for_the_executable(scratch: &Scratch) -> Result<()> {
    let report = count(scratch, "part_*", &install(scratch, &[])?, &[])?;
    report.expect_edges(&[("main", "part_of_the_program", 1)])?;
    report.expect_rows("call_edges", 1)
}

/// Puts the program beside its library, and returns its path.
fn install(scratch: &Scratch, flags: &[&str]) -> Result<PathBuf> {
    let soname = format!("-Wl,-soname,{LIBRARY}");
    let library = Workload::new("gcc", "parts.c").shared().flags([soname]).build()?;
    scratch.copy(&library, LIBRARY)?;
    let program = Workload::new("gcc", "parts_user.c").flags([library]).flags(flags);
    scratch.copy(&program.flags(["-Wl,-rpath,$ORIGIN"]).build()?, "program")
}
