//! Reads the counts that `perf stat` writes, in any of its forms.

mod json;
mod plain;
mod separated;
mod sum;
#[cfg(test)]
mod tests;

use anyhow::{Result, bail, ensure};

use crate::profile::counters::{Counters, NOT_COUNTED, NOT_SUPPORTED};

const MAX_LINE_BYTES: usize = 4096;

/// This bounds the memory, since each count takes about 1 KiB until all are summed.
const MAX_COUNTS: usize = 1 << 22;

#[derive(Debug)]
pub struct Counts {
    pub counters: Counters,
    /// These say which rows could not be used as they are.
    pub notes: Vec<String>,
}

struct Row {
    /// These fields say what the count is of: the time of an interval, a CPU, core or thread, and
    /// a cgroup. There may be none.
    place: Vec<String>,
    event: String,
    /// This is the count, or the reason why there is none.
    count: Result<f64, &'static str>,
    /// The event was counted for this share of the time.
    share: f64,
}

enum Line {
    Count(Row),
    /// The line has only a further metric of the line before it.
    Metric,
}

pub fn read(text: &str) -> Result<Counts> {
    let text = text
        .trim_start_matches('\u{feff}')
        .replace("\r\n", "\n")
        .replace('\r', "\n")
        .replace("<not counted>", "<notcounted>")
        .replace("<not supported>", "<notsupported>");
    let is_data = |line: &str| !line.starts_with('#') && line.contains(char::is_alphanumeric);
    if let Some(index) = text.lines().position(|line| line.len() > MAX_LINE_BYTES) {
        bail!("line {} is longer than {MAX_LINE_BYTES} bytes", index + 1);
    }
    let first: Vec<_> =
        text.lines().map(str::trim).filter(|line| is_data(line)).take(100).collect();
    let separator = separated::separator(&first);
    let fitting = |parse: &dyn Fn(&str) -> Option<Line>| {
        first.iter().filter(|line| matches!(parse(line), Some(Line::Count(_)))).count()
    };
    let as_machine = |line: &str| match line.trim_start().starts_with('{') {
        true => json::parse(line),
        false => separated::parse(line, &separator),
    };
    let has_titles = text.contains(plain::TITLE);
    let is_plain = has_titles || fitting(&plain::parse) > fitting(&as_machine);
    // Outside a run's counts, plain text has the program's own output and perf's hints.
    let (mut runs, mut rows, mut is_inside) = (0, Vec::new(), !has_titles);
    for (number, line) in (1..).zip(text.lines()) {
        runs += usize::from(line.starts_with("# started on") || line.contains(plain::TITLE));
        if line.contains(plain::TITLE) || plain::is_end(line) {
            is_inside = !plain::is_end(line);
        } else if is_data(line.trim()) && (is_inside || !has_titles && is_count(line)) {
            runs += usize::from(!std::mem::replace(&mut is_inside, true));
            ensure!(rows.len() < MAX_COUNTS, "it has more than {MAX_COUNTS} counts; split it");
            match if is_plain { plain::parse(line) } else { as_machine(line) } {
                Some(Line::Count(row)) => rows.push((runs, row)),
                Some(Line::Metric) => {}
                None => bail!(
                    "line {number} is not what `perf stat` writes: {}",
                    line.chars().take(80).collect::<String>()
                ),
            }
        }
    }
    ensure!(
        !rows.is_empty(),
        "it has no counts; perf stat writes them to standard error, or to its -o FILE"
    );
    sum::sum(rows)
}

/// Tells whether a line that follows the end of a run, and has no title, starts another.
fn is_count(line: &str) -> bool {
    !line.contains(" seconds ") && matches!(plain::parse(line), Some(Line::Count(_)))
}

fn number(text: &str) -> Option<f64> {
    text.starts_with(|letter: char| letter.is_ascii_digit())
        .then(|| text.replace(',', ".").parse().ok().filter(|value| *value <= u64::MAX as f64))?
}

fn count(text: &str, unit: &str) -> Option<Result<f64, &'static str>> {
    match text {
        "<notcounted>" => Some(Err(NOT_COUNTED)),
        "<notsupported>" => Some(Err(NOT_SUPPORTED)),
        _ => number(text)
            .map(|value| Ok(if unit.eq_ignore_ascii_case("msec") { value * 1e6 } else { value })),
    }
}
