//! Folded stacks, for flame graphs: the frames from the outermost in, and a figure.

use std::collections::BTreeMap;
use std::io::{self, Write};

use hashbrown::HashMap;

use super::words::inert;
use crate::analyze::paths::MetricSource;
use crate::analyze::paths::step::{FrameNamer, PathStep};
use crate::profile::Profile;

/// Writes a line for each stack. `metric` is an index in the metrics of `source`.
pub fn write<'a>(
    profile: &'a Profile,
    source: &MetricSource<'a>,
    metric: usize,
    with_lines: bool,
    out: &mut dyn Write,
) -> io::Result<()> {
    let (namer, mut texts, mut stacks) =
        (FrameNamer::new(profile), HashMap::new(), BTreeMap::new());
    for path in source.paths().filter(|path| path.values[metric] > 0) {
        let process = path.thread.map(|id| &profile.processes[profile.threads[id].process]);
        let mut stack = process.map(|process| frame(&process.name) + ";").unwrap_or_default();
        for &step in path.steps.iter().rev() {
            stack += texts.entry(step).or_insert_with(|| frames(&namer, step, with_lines));
        }
        stack.pop();
        let sum: &mut u64 = stacks.entry(stack).or_default();
        *sum = sum.saturating_add(path.values[metric]);
    }
    stacks.iter().try_for_each(|(stack, value)| writeln!(out, "{stack} {value}"))
}

/// Writes a step's frames from the outermost in, each with a semicolon after it.
fn frames(namer: &FrameNamer, step: PathStep, with_lines: bool) -> String {
    let frames =
        namer.frames(step).into_iter().rev().enumerate().map(|(depth, (function, line))| {
            let name = match line.file.and_then(|path| path.rsplit('/').next()).zip(line.number) {
                Some((file, number)) if with_lines => {
                    format!("{} ({file}:{number})", function.name)
                }
                _ => function.name.into_owned(),
            };
            format!("{}{};", frame(&name), if depth > 0 { "_[i]" } else { "" })
        });
    frames.collect()
}

/// Makes a name safe for the format, which has no escapes. Readers take `#` for a comment, and a
/// last word that is a number for a second figure.
fn frame(name: &str) -> String {
    let name = inert(name).trim().replace(';', ":");
    let is_number = |word: &str| word.chars().all(|c| c.is_ascii_digit() || c == '.');
    let name = match name.rsplit_once(char::is_whitespace) {
        Some((start, last)) if is_number(last) => format!("{start}_{last}"),
        _ => name,
    };
    if name.is_empty() || name.starts_with('#') { format!("_{name}") } else { name }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_one_frame_and_no_figure() {
        assert_eq!(
            ["a;b", "worker 12", "# x", " ", "f(int, int)", "a\nb 1.5 "].map(frame),
            ["a:b", "worker_12", "_# x", "_", "f(int, int)", r"a\nb_1.5"]
        );
    }
}
