//! `dot`, drawn by Graphviz.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::json;

use super::readers::{draw, number, run};
use super::{EDGES, export, record};
use crate::cases::HOST;
use crate::harness::{Run, Scratch, Suite};

pub fn register(suite: &mut Suite) {
    suite.add_for_each(HOST, ["none", "cpu"], has_the_calls_and_the_samples);
    suite.add(HOST, keeps_the_heaviest_functions_of_a_big_program);
}

fn has_the_calls_and_the_samples(scratch: &Scratch, collect: &str) -> Result<()> {
    let report = record(scratch, collect)?;
    let metric: &[_] = if collect == "cpu" { &["--metric", "samples"] } else { &[] };
    export(scratch, &[&["-o", "out.dot"], metric].concat())?;
    let drawing = draw(scratch, "out.dot")?;
    let figure = |lines: Option<&Vec<String>>, start: &str, end: &str| {
        let line = lines?.iter().find(|line| line.starts_with(start) && line.contains(end))?;
        number(line[start.len()..].split(' ').next()?)
    };
    for (caller, callee, calls) in EDGES {
        let edge = drawing.edges.get(&(caller.into(), callee.into()));
        ensure!(figure(edge, "", " call") == Some(calls), "{caller} to {callee} has {edge:?}");
    }
    for name in ["inner", "jumped_to"].into_iter().filter(|_| collect == "cpu") {
        let [own, total] =
            ["self ", "total "].map(|word| figure(drawing.nodes.get(name), word, "%"));
        report.function(name)?.expect(json!({"self_samples": own, "total_samples": total}))?;
    }
    Ok(())
}

fn keeps_the_heaviest_functions_of_a_big_program(scratch: &Scratch) -> Result<()> {
    let functions: String = (1..=200).map(|n| format!("void f{n}(void) {{}}\n")).collect();
    let calls: String =
        (1..=200).map(|n| format!("for (int i = 0; i < {n}; i++) f{n}();\n")).collect();
    fs::write(scratch.path("big.c"), format!("{functions}int main(void) {{\n{calls}}}\n"))?;
    run(scratch, "gcc", &["big.c", "-o", "big"])?;
    scratch.record("none", &["--calls", "f[0-9]*"])?.arg("./big").succeed()?;
    for (options, kept) in
        [(&[][..], 60), (&["--max-nodes", "5"], 5), (&["--max-nodes", "999"], 201)]
    {
        export(scratch, &[&["-o", "out.gv"], options].concat())?;
        let drawing = draw(scratch, "out.gv")?;
        let mut expected: Vec<_> = (202 - kept..=200).map(|n| format!("f{n}")).collect();
        expected.push("main".into());
        expected.sort();
        ensure!(drawing.nodes.keys().eq(&expected), "it kept {:?}", drawing.nodes.keys());
        ensure!(drawing.edges.len() == kept - 1, "it has {} edges", drawing.edges.len());
        let count = format!("{kept} of 201 functions");
        ensure!(drawing.title.concat().contains(&count), "its title is {:?}", drawing.title);
    }
    Ok(())
}
