//! Functions whose symbols or first instructions are unusual.

use anyhow::Result;
use serde_json::json;

use super::count;
use crate::cases::{EVERYWHERE, HOST};
use crate::harness::{Report, Scratch, Suite, Workload, source};

pub fn register(suite: &mut Suite) {
    suite.add(HOST, an_alias_has_the_name_that_was_asked_for);
    suite.add(HOST, a_function_that_matches_by_two_names_counts_once);
    suite.add(HOST, an_ifunc_counts_calls_and_not_its_resolver);
    suite.add(HOST, a_symbol_of_size_0_is_a_callee_and_a_caller);
    suite.add(HOST, two_static_functions_with_one_name_stay_apart);
    suite.add(HOST, a_loop_at_the_entry_counts_once_a_call);
    suite.add(EVERYWHERE, a_function_that_starts_with_lock_is_counted);
}

fn an_alias_has_the_name_that_was_asked_for(scratch: &Scratch) -> Result<()> {
    let edges = [("main", "nickname", 3 + 5), ("sizeless", "nickname", 17)];
    count_odd(scratch, "nickname")?.expect_edges(&edges)
}

fn a_function_that_matches_by_two_names_counts_once(scratch: &Scratch) -> Result<()> {
    let report = count_odd(scratch, "*i*na*")?;
    report.one("call_edges", json!({"caller": "main", "calls": 3 + 5, "exact": true}))?;
    report.one("call_edges", json!({"caller": "sizeless", "calls": 17, "exact": true}))?;
    report.expect_rows("call_edges", 2)
}

fn an_ifunc_counts_calls_and_not_its_resolver(scratch: &Scratch) -> Result<()> {
    count_odd(scratch, "chosen")?.expect_edges(&[("main", "chosen", 7)])
}

fn a_symbol_of_size_0_is_a_callee_and_a_caller(scratch: &Scratch) -> Result<()> {
    let report = count_odd(scratch, "*")?;
    report.one("call_edges", json!({"caller": "sizeless", "calls": 17}))?;
    report.expect_edges(&[("main", "sizeless", 17)])
}

fn two_static_functions_with_one_name_stay_apart(scratch: &Scratch) -> Result<()> {
    let report = count_odd(scratch, "twin")?;
    for (file, calls) in [("odd_symbols.c", 11), ("twin.c", 13)] {
        report.one("call_edges", json!({"callee_file": source(file), "calls": calls}))?;
        report
            .one("functions", json!({"function": "twin", "file": source(file), "calls": calls}))?;
    }
    report.expect_edges(&[("main", "twin", 11), ("call_other_twin", "twin", 13)])
}

fn a_loop_at_the_entry_counts_once_a_call(scratch: &Scratch) -> Result<()> {
    let edges = [("main", "loop_only", 19), ("main", "loop_with_push", 23)];
    count_odd(scratch, "loop_*")?.expect_edges(&edges)
}

fn a_function_that_starts_with_lock_is_counted(scratch: &Scratch) -> Result<()> {
    count_odd(scratch, "locked")?.expect_edges(&[("main", "locked", 29)])
}

fn count_odd(scratch: &Scratch, pattern: &str) -> Result<Report> {
    let twin = Workload::new("gcc", "twin.c").flags(["-c"]).build()?;
    count(scratch, pattern, &Workload::new("gcc", "odd_symbols.c").flags([twin]).build()?, &[])
}
