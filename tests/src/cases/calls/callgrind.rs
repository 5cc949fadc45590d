//! Agreement with callgrind, on zlib as the distribution compiled it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use anyhow::{Context, Result, ensure};

use super::count;
use crate::cases::HOST;
use crate::harness::{Run, Scratch, Suite, Workload, machine};

type Graph<'a> = BTreeMap<(&'a str, &'a str), u64>;

pub fn register(suite: &mut Suite) {
    suite.add(HOST, the_edges_within_zlib_agree);
}

fn the_edges_within_zlib_agree(scratch: &Scratch) -> Result<()> {
    let program = Workload::new("gcc", "squeeze.c").flags(["-l:libz.a"]).build()?;
    scratch.copy(&program, "input")?;
    let mut valgrind = scratch.command(machine::program("valgrind")?);
    valgrind.args(["--tool=callgrind", "--callgrind-out-file=calls", "--vgdb=no"]);
    valgrind.args(["--compress-strings=no", "--separate-recs=1"]);
    valgrind.arg(&program).arg("input").succeed()?;
    let text = fs::read_to_string(scratch.path("calls"))?;
    let mut theirs = parse(&text)?;

    let report = count(scratch, "*", &program, &["input"])?;
    let mut ours = Graph::new();
    for row in report.rows("call_edges")? {
        *ours.entry((row.text("caller")?, row.text("callee")?)).or_default() +=
            row.whole("calls")?;
    }

    // callgrind sees into libc, and has no names for symbols of size 0.
    let symbols =
        scratch.command(machine::program("nm")?).arg("-S").arg(&program).succeed()?.stdout;
    let sized = symbols.lines().filter_map(|line| line.split_whitespace().nth(3));
    let shared: BTreeSet<_> = sized.map(without_clone_suffix).collect();
    for graph in [&mut ours, &mut theirs] {
        graph.retain(|(caller, callee), _| shared.contains(caller) && shared.contains(callee));
    }
    ensure!(theirs.len() >= 30, "callgrind found only {theirs:?}");
    let edges: BTreeSet<_> = ours.keys().chain(theirs.keys()).collect();
    let counts = edges.into_iter().map(|edge| (edge, ours.get(edge), theirs.get(edge)));
    let differences: Vec<_> = counts.filter(|(_, ours, theirs)| ours != theirs).collect();
    ensure!(differences.is_empty(), "(edge, sonde, callgrind): {differences:?}");
    Ok(())
}

fn parse(text: &str) -> Result<Graph<'_>> {
    let (mut graph, mut caller, mut callee) = (Graph::new(), "", "");
    for (key, value) in text.lines().filter_map(|line| line.split_once('=')) {
        match key {
            "fn" => caller = without_clone_suffix(value),
            "cfn" => callee = without_clone_suffix(value),
            "calls" => {
                let (calls, _) = value.split_once(' ').context("a call has no target")?;
                *graph.entry((caller, callee)).or_default() += calls.parse::<u64>()?;
            }
            _ => {}
        }
    }
    Ok(graph)
}

fn without_clone_suffix(name: &str) -> &str {
    let suffix = [".constprop", ".isra"].iter().filter_map(|suffix| name.find(suffix)).min();
    &name[..suffix.unwrap_or(name.len())]
}
