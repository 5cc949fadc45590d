//! Callgrind's format, for callgrind_annotate and KCachegrind.

use std::io::{self, Write};

use hashbrown::HashMap;

use super::words::inert;
use crate::analyze::paths::graph::{Graph, MetricValues};
use crate::analyze::paths::{MetricSource, caveats};
use crate::profile::Profile;

const UNKNOWN: &str = "???";

pub fn write<'a>(
    profile: &'a Profile,
    sources: &[&MetricSource<'a>],
    out: &mut dyn Write,
) -> io::Result<()> {
    let graph = Graph::of(profile, sources);
    let events: Vec<_> = sources.iter().flat_map(|source| &source.metrics).collect();
    let costs = |values: &MetricValues| {
        (0..events.len()).map(|column| format!(" {}", values.get(column))).collect::<String>()
    };

    writeln!(out, "# callgrind format\nversion: 1\ncreator: sonde {}", env!("CARGO_PKG_VERSION"))?;
    if let Some(run) = profile.runs.first() {
        writeln!(out, "cmd: {}", inert(&run.command.join(" ")))?;
    }
    let mut notes = caveats(profile, sources);
    if graph.nodes.iter().flat_map(|node| node.calls.values()).any(|call| call.count.is_none()) {
        notes.push("a call that was sampled but not counted shows as 1x, its lower bound".into());
    }
    if sources.iter().any(|source| !source.has_whole_stacks) {
        notes.push("only samples and cpu have inclusive costs".into());
    }
    notes.iter().try_for_each(|note| writeln!(out, "desc: Note: {}", inert(note)))?;
    let names =
        events.iter().map(|event| event.name().replace(|c: char| !c.is_ascii_alphanumeric(), "_"));
    writeln!(out, "positions: line\nevents: {}", names.collect::<Vec<_>>().join(" "))?;
    writeln!(out, "summary:{}", costs(&graph.total))?;

    let [mut objects, mut files, mut functions] = [(); 3].map(|()| NameCompressor::default());
    for (function, node) in graph.functions.iter().zip(&graph.nodes) {
        if node.own.is_empty() && node.calls.is_empty() {
            continue;
        }
        writeln!(out, "\nob={}", objects.short(function.module))?;
        writeln!(out, "fl={}", files.short(function.file))?;
        writeln!(out, "fn={}", functions.short(Some(&function.name)))?;
        let mut current = function.file;
        let mut enter = |file: Option<&'a str>, files: &mut NameCompressor, out: &mut dyn Write| {
            let file = file.or(function.file);
            match std::mem::replace(&mut current, file) == file {
                true => Ok(()),
                false => writeln!(out, "fi={}", files.short(file)),
            }
        };
        for (line, values) in &node.own {
            enter(line.file, &mut files, out)?;
            writeln!(out, "{}{}", line.number.unwrap_or(0), costs(values))?;
        }
        for (&(line, callee), call) in &node.calls {
            let callee = &graph.functions[callee];
            enter(line.file, &mut files, out)?;
            // callgrind_annotate complains of a file that has calls and no cost of its own.
            if !node.own.contains_key(&line) {
                writeln!(out, "{} 0", line.number.unwrap_or(0))?;
            }
            writeln!(out, "cob={}", objects.short(callee.module))?;
            writeln!(out, "cfi={}", files.short(callee.file))?;
            writeln!(out, "cfn={}", functions.short(Some(&callee.name)))?;
            // After `calls=0`, callgrind_annotate would take the cost for the caller's own.
            writeln!(out, "calls={} 0", call.count.map_or(1, |count| count.calls.max(1)))?;
            writeln!(out, "{}{}", line.number.unwrap_or(0), costs(&call.values))?;
        }
    }
    Ok(())
}

/// Gives each name a number. That also keeps a name like `(1)` from being read as one.
#[derive(Default)]
struct NameCompressor(HashMap<String, usize>);

impl NameCompressor {
    fn short(&mut self, name: Option<&str>) -> String {
        let name = name.filter(|name| !name.trim().is_empty()).unwrap_or(UNKNOWN);
        if let Some(number) = self.0.get(name) {
            return format!("({number})");
        }
        let number = self.0.len() + 1;
        self.0.insert(name.to_owned(), number);
        format!("({number}) {}", inert(name))
    }
}
