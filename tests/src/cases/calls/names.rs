//! Functions that share their code, or their name.

use anyhow::Result;
use serde_json::json;

use super::count;
use crate::cases::HOST;
use crate::harness::{Scratch, Suite, Workload};

pub fn register(suite: &mut Suite) {
    let ways = [
        "-DLINKAGE=static",
        "-DLINKAGE=static -g0",
        "-DLINKAGE= -ffunction-sections -fuse-ld=lld -Wl,--icf=all",
    ];
    suite.add_for_each(HOST, ways, folded_functions_have_one_count_under_both_names);
    suite.add(HOST, contained_procedures_are_named_with_their_hosts);
}

fn folded_functions_have_one_count_under_both_names(scratch: &Scratch, flags: &str) -> Result<()> {
    let program = Workload::new("gcc", "folded.c").flags(flags.split(' ')).build()?;
    let report = count(scratch, "add_mass", &program, &[])?;
    report.expect_edges(&[("main", "add_heat | add_mass", 13)])?;
    report
        .one("functions", json!({"calls": 13}))?
        .expect(json!({"function": "add_heat | add_mass"}))
        .map(drop)
}

fn contained_procedures_are_named_with_their_hosts(scratch: &Scratch) -> Result<()> {
    let program =
        Workload::new("gfortran", "contained.f90").flags(["-O1", "-fno-inline"]).build()?;
    let edges = [("raise_", "raise::inner", 5), ("lower_", "lower::inner", 7)];
    count(scratch, "inner", &program, &[])?.expect_edges(&edges)?;
    let report = count(scratch, "lower::inner", &program, &[])?;
    report.expect_edges(&edges[1..]).and(report.expect_rows("call_edges", 1))
}
