//! The call graph for Graphviz, pruned to its heaviest functions.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use hashbrown::HashSet;

use super::words::{self, inert, shortened};
use crate::analyze::paths::graph::Graph;
use crate::analyze::paths::{CallCount, Metric, MetricSource, caveats};
use crate::analyze::table::{Cell, percent, total};
use crate::profile::{Id, Profile};

const NAME_WIDTH: usize = 48;
const TITLE_WIDTH: usize = 100;
const EDGES_FOR_EACH_NODE: usize = 3;
/// An edge with less than the total divided by this is clutter, unless its calls were counted.
const MIN_EDGE_DIVISOR: u64 = 500;

#[derive(Clone, Copy, Default)]
struct Edge {
    value: u64,
    count: Option<CallCount>,
}

/// Writes the graph. `metric` is an index in the metrics of the first of `sources`, and any other
/// source adds call counts.
pub fn write<'a>(
    profile: &'a Profile,
    sources: &[&MetricSource<'a>],
    metric: usize,
    max_nodes: usize,
    out: &mut dyn Write,
) -> io::Result<()> {
    let Some(source) = sources.first() else { return Ok(()) };
    let (graph, measure) = (Graph::of(profile, sources), &source.metrics[metric]);
    let all_edges = edges(&graph, metric);
    let mut received = vec![None; graph.nodes.len()];
    let mut traffic = vec![0u64; graph.nodes.len()];
    for (&(caller, callee), count) in all_edges.iter().filter_map(|(k, e)| Some((k, e.count?))) {
        received[callee] = Some(count.plus(received[callee]));
        for end in [caller, callee] {
            traffic[end] = traffic[end].saturating_add(count.calls);
        }
    }
    let weight = |node: usize| (graph.nodes[node].total.get(metric), traffic[node]);
    let mut nodes: Vec<_> = (0..graph.nodes.len()).filter(|&node| weight(node) > (0, 0)).collect();
    nodes.sort_by_key(|&node| (Reverse(weight(node)), &graph.functions[Id::new(node)]));
    let all_nodes = nodes.len();
    nodes.truncate(max_nodes);
    let most = max_nodes.saturating_mul(EDGES_FOR_EACH_NODE);
    let edges = heaviest(&all_edges, &nodes, most, graph.total.get(metric) / MIN_EDGE_DIVISOR);

    let mut title = Vec::from_iter(profile.runs.first().map(|run| run.command.join(" ")));
    title.push(format!(
        "{}: {} of {all_nodes} functions, {} of {} edges",
        measure.name(),
        nodes.len(),
        edges.len(),
        all_edges.len()
    ));
    title.extend(caveats(profile, sources));
    let title = title.iter().map(|line| line.chars().take(TITLE_WIDTH).collect());
    writeln!(out, "digraph sonde {{")?;
    writeln!(out, "  graph [label={}, labelloc=t, fontname=Helvetica];", label(title))?;
    writeln!(out, "  node [shape=box, style=filled, fontname=Helvetica];")?;
    writeln!(out, "  edge [fontname=Helvetica];")?;

    let share = |value| percent(value, graph.total.get(metric)).unwrap_or(0.0);
    // Calls are shown as counts, whatever the metric.
    let figure = |word: &str, value: u64| {
        (value > 0 && !matches!(measure, Metric::Calls | Metric::MpiCalls)).then(|| {
            format!(
                "{word}{} ({:.1}%)",
                words::cell(&Cell::Integer(value), measure.unit()),
                share(value)
            )
        })
    };
    for &index in &nodes {
        let (function, node) = (&graph.functions[Id::new(index)], &graph.nodes[index]);
        let own = total(node.own.values().map(|values| values.get(metric)));
        let hottest = node.own.iter().max_by_key(|(_, values)| values.get(metric));
        let hottest = hottest.and_then(|(line, _)| line.file.zip(line.number));
        let place = match hottest {
            Some((file, line)) => Some(format!("{}:{line}", last_part(file))),
            None => function.file.or(function.module).map(|path| last_part(path).to_owned()),
        };
        let lines = [
            Some(shortened(&function.name, NAME_WIDTH)),
            place.map(|place| shortened(&place, NAME_WIDTH)),
            figure("total ", node.total.get(metric)).filter(|_| source.has_whole_stacks),
            figure("self ", own),
            received[index].map(calls),
        ];
        let (label, heat) = (label(lines.into_iter().flatten()), (share(own) / 100.0).sqrt());
        writeln!(out, "  n{index} [label={label}, fillcolor=\"0.05 {:.2} 1\"];", 0.7 * heat)?;
    }
    for ((caller, callee), edge) in edges {
        let lines = figure("", edge.value).into_iter().chain(edge.count.map(calls));
        let width = 1.0 + share(edge.value) / 25.0;
        writeln!(out, "  n{caller} -> n{callee} [label={}, penwidth={width:.1}];", label(lines))?;
    }
    writeln!(out, "}}")
}

type Edges = BTreeMap<(usize, usize), Edge>;

fn edges(graph: &Graph, metric: usize) -> Edges {
    let mut edges = Edges::new();
    for (caller, node) in graph.nodes.iter().enumerate() {
        for ((_, callee), call) in &node.calls {
            let edge = edges.entry((caller, callee.index())).or_default();
            edge.value = edge.value.saturating_add(call.values.get(metric));
            edge.count = call.count.map(|count| count.plus(edge.count)).or(edge.count);
        }
    }
    edges
}

/// Chooses at most `most` edges among `nodes`. Each function keeps its heaviest caller, and any
/// other edge needs a count or a value of at least `least`.
fn heaviest(edges: &Edges, nodes: &[usize], most: usize, least: u64) -> Edges {
    let nodes: HashSet<_> = nodes.iter().collect();
    let mut edges: Vec<_> =
        edges.iter().filter(|((from, to), _)| nodes.contains(from) && nodes.contains(to)).collect();
    edges.sort_by_key(|(_, edge)| Reverse((edge.value, edge.count.map(|count| count.calls))));
    let mut reached = HashSet::new();
    let (first, others): (Vec<_>, Vec<_>) =
        edges.into_iter().partition(|((from, to), _)| from != to && reached.insert(*to));
    let others = others.into_iter().filter(|(_, edge)| edge.count.is_some() || edge.value >= least);
    first.into_iter().chain(others).take(most).map(|(&ends, &edge)| (ends, edge)).collect()
}

fn calls(CallCount { calls, exact }: CallCount) -> String {
    let (mark, plural) = (if exact { "" } else { ">=" }, if calls == 1 { "" } else { "s" });
    format!("{mark}{} call{plural}", words::count(calls))
}

fn last_part(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Quotes a label of several lines. Graphviz acts on backslashes and on entities, even within
/// quotes.
fn label(lines: impl Iterator<Item = String>) -> String {
    let escape =
        |line: String| inert(&line).replace('\\', r"\\").replace('"', "\\\"").replace('&', "&amp;");
    format!("\"{}\"", lines.map(escape).collect::<Vec<_>>().join(r"\n"))
}
