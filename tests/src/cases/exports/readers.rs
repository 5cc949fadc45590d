//! Runs the real readers, and takes their output apart. A reader that complains fails the case.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result, ensure};
use inferno::flamegraph;
use serde_json::Value;

use crate::harness::{Run, Scratch, machine};

pub fn run(scratch: &Scratch, program: &str, words: &[&str]) -> Result<String> {
    let outcome = scratch.command(machine::program(program)?).args(words).succeed()?;
    ensure!(outcome.stderr.is_empty(), "expected no complaint: {outcome}");
    Ok(outcome.stdout)
}

pub fn number(word: &str) -> Option<u64> {
    word.replace(',', "").parse().ok()
}

/// Returns the figure and the text of each line of `callgrind_annotate` that has one for `event`.
pub fn annotate(
    scratch: &Scratch,
    file: &str,
    event: &str,
    options: &[&str],
) -> Result<Vec<(u64, String)>> {
    let (show, sort) = (format!("--show={event}"), format!("--sort={event}"));
    let usual = [&show, &sort, "--threshold=100", "--show-percs=no", "--auto=no"];
    let text = run(scratch, "callgrind_annotate", &[&usual, options, &[file]].concat())?;
    let lines = text.lines().filter_map(|line| line.trim_start().split_once(' '));
    Ok(lines.filter_map(|(figure, rest)| Some((number(figure)?, rest.trim().into()))).collect())
}

pub fn pprof(scratch: &Scratch, file: &str, options: &[&str]) -> Result<String> {
    let usual = ["tool", "pprof", "-nodefraction=0", "-edgefraction=0"];
    run(scratch, "go", &[&usual, options, &[file]].concat())
}

/// The flat and the cumulative figure of each name in `pprof -top`.
pub fn top(scratch: &Scratch, file: &str, options: &[&str]) -> Result<BTreeMap<String, [u64; 2]>> {
    let row = |line: &str| {
        let words: Vec<_> = line.split_whitespace().collect();
        let figure = |index: usize| number(words.get(index)?.trim_end_matches("ns"));
        Some((words.get(5..)?.join(" "), [figure(0)?, figure(3)?]))
    };
    Ok(pprof(scratch, file, &[&["-top"], options].concat())?.lines().filter_map(row).collect())
}

/// The lines of text that Graphviz draws. A node is named by its first line.
pub struct Drawing {
    pub title: Vec<String>,
    pub nodes: BTreeMap<String, Vec<String>>,
    pub edges: BTreeMap<(String, String), Vec<String>>,
}

pub fn draw(scratch: &Scratch, file: &str) -> Result<Drawing> {
    let graph: Value = serde_json::from_str(&run(scratch, "dot", &["-Tjson", file])?)?;
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let lines = |part: &Value| -> Vec<String> {
        list(&part["_ldraw_"]).iter().filter_map(|op| Some(op["text"].as_str()?.into())).collect()
    };
    let nodes: Vec<_> = list(&graph["objects"]).iter().map(lines).collect();
    let name = |end: &Value| nodes.get(end.as_u64()? as usize)?.first().cloned();
    let edge = |edge: &Value| Some(((name(&edge["tail"])?, name(&edge["head"])?), lines(edge)));
    let edges: Option<_> = list(&graph["edges"]).iter().map(edge).collect();
    let nodes = nodes.iter().filter_map(|lines| Some((lines.first()?.clone(), lines.clone())));
    Ok(Drawing {
        title: lines(&graph),
        nodes: nodes.collect(),
        edges: edges.context("an edge has no node")?,
    })
}

/// The name and the width of each box that inferno draws. Names are as the SVG has them.
pub fn flames(scratch: &Scratch, file: &str) -> Result<Vec<(String, u64)>> {
    let (text, mut svg) = (fs::read_to_string(scratch.path(file))?, Vec::new());
    let mut options = flamegraph::Options::default();
    options.min_width = 0.0;
    flamegraph::from_lines(&mut options, text.lines(), &mut svg)?;
    let svg = String::from_utf8(svg)?;
    let titles = svg.split("<title>").skip(1).map(|rest| {
        let (name, figures) = rest.split_once("</title>")?.0.rsplit_once(" (")?;
        Some((name.to_owned(), number(figures.split(' ').next()?)?))
    });
    titles.collect::<Option<_>>().context("a box has no figure")
}
