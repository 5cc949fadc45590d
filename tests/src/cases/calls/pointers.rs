//! A call through a pointer is exact unless a tail call leaves its caller in doubt.

use anyhow::Result;
use serde_json::json;

use super::count;
use crate::cases::HOST;
use crate::harness::{Report, Scratch, Suite, Workload};

pub fn register(suite: &mut Suite) {
    suite.add(HOST, the_counts_show_which_function_jumped);
    suite.add(HOST, a_jump_from_a_function_that_is_not_counted_is_a_guess);
}

fn count_pointers(scratch: &Scratch, pattern: &str) -> Result<Report> {
    count(scratch, pattern, &Workload::new("gcc", "pointers.c").build()?, &[])
}

fn the_counts_show_which_function_jumped(scratch: &Scratch) -> Result<()> {
    let report = count_pointers(scratch, "*")?;
    report.expect_edges(&[
        ("ordinary", "plain", 11),
        ("ordinary", "chooses", 13),
        ("certain", "always", 17),
        ("always", "hidden", 17),
        ("mixed", "sometimes", 20),
        ("relayed", "relay", 29),
    ])?;
    report
        .one("call_edges", json!({"callee": "public"}))?
        .expect(json!({"calls": 28, "exact": false}))?;
    report
        .one("call_edges", json!({"callee": "last"}))?
        .expect(json!({"caller": "relay", "exact": false}))?;
    report.function("public")?.expect(json!({"calls": 28, "exact": true})).map(drop)
}

fn a_jump_from_a_function_that_is_not_counted_is_a_guess(scratch: &Scratch) -> Result<()> {
    let report = count_pointers(scratch, "{hidden,plain}")?;
    let edge = report.one("call_edges", json!({"callee": "hidden"}))?;
    edge.expect(json!({"caller": "always", "calls": 17, "exact": false}))?;
    report.expect_edges(&[("ordinary", "plain", 11)])
}
