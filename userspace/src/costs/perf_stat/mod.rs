//! Reads the counts that `perf stat -x` and `perf stat -j` write.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};

use crate::profile::costs::canonical_name;
use crate::profile::counters::{CountedEvent, Counters, MAX_EVENTS, NOT_COUNTED, NOT_SUPPORTED};

const MAX_LINE_BYTES: usize = 4096;

/// This bounds the memory, since each count takes about 1 KiB until all are summed.
const MAX_COUNTS: usize = 1 << 22;

/// The order decides between separators that fit equally well.
const SEPARATORS: &str = ",;\t| :#@!^~&*+$%=?\\";

struct Row {
    /// These fields say what the count is of: the time of an interval, and a CPU, core or thread.
    /// There may be none.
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

pub fn read(text: &str) -> Result<Counters> {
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
    let separator = separator(
        &text.lines().map(str::trim).filter(|line| is_data(line)).take(100).collect::<Vec<_>>(),
    );
    let (mut runs, mut rows) = (0, Vec::new());
    for (number, line) in (1..).zip(text.lines()) {
        runs += usize::from(line.starts_with("# started on"));
        if is_data(line.trim()) {
            ensure!(rows.len() < MAX_COUNTS, "it has more than {MAX_COUNTS} counts; split it");
            match parse(line, &separator) {
                Some(Line::Count(row)) => rows.push((runs, row)),
                Some(Line::Metric) => {}
                None => bail!(
                    "line {number} is not what `perf stat -x` or `-j` writes: {}",
                    line.chars().take(80).collect::<String>()
                ),
            }
        }
    }
    ensure!(
        !rows.is_empty(),
        "it has no counts; perf stat writes them to standard error, or to its -o FILE"
    );
    sum(rows)
}

/// Guesses the separator, as the one with which most lines can be parsed.
fn separator(lines: &[&str]) -> String {
    let is_mark = |letter: char| !letter.is_alphanumeric() && !"<>./_-".contains(letter);
    let runs: BTreeSet<_> = lines
        .iter()
        .flat_map(|line| line.split(|letter| !is_mark(letter)))
        .filter(|run| run.len() > 1)
        .collect();
    let candidates =
        SEPARATORS.chars().map(String::from).chain(runs.into_iter().take(100).map(String::from));
    let fits = |separator: &String| {
        lines.iter().filter(|line| matches!(parse(line, separator), Some(Line::Count(_)))).count()
    };
    candidates.min_by_key(|separator| std::cmp::Reverse(fits(separator))).unwrap_or_default()
}

fn parse(line: &str, separator: &str) -> Option<Line> {
    if line.trim_start().starts_with('{') { json(line) } else { separated(line, separator) }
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

/// Parses a line of `perf stat -x`. It may start with a time and a place, and then has the count,
/// its unit, the event, and the time for which the event was counted.
fn separated(line: &str, separator: &str) -> Option<Line> {
    let fields: Vec<_> = line
        .trim_start_matches(' ')
        .split(separator)
        .map(|field| field.trim().trim_matches('"'))
        .collect();
    let is_name = |field: &str| field.starts_with(char::is_alphabetic);
    let fits = |at: &[&str]| {
        count(at[0], "").is_some()
            && at[1].chars().all(|letter| letter.is_ascii_alphabetic())
            && is_name(at[2])
    };
    let Some(at) = fields.windows(3).position(fits) else {
        let first_empty = fields.iter().position(|field| field.is_empty())?;
        return fields
            .get(first_empty..first_empty + 3)?
            .concat()
            .is_empty()
            .then_some(Line::Metric);
    };
    // A metric's value and name can look like a count, but only after empty fields.
    if fields[..at].contains(&"") {
        return Some(Line::Metric);
    }
    let (unit, mut place, mut value) = (fields[at + 1], &fields[..at], fields[at].to_owned());
    // A decimal comma may be the separator too, and so have split the count. Counts with a unit
    // other than ns always have decimals.
    let is_fraction = |field: &str| separator == "," && field.len() == 2 && number(field).is_some();
    if let Some((whole, rest)) =
        place.split_last().filter(|_| !["", "ns"].contains(&unit) && is_fraction(&value))
    {
        (value, place) = (format!("{whole}.{value}"), rest);
    }
    let mut rest = fields[at + 2..].iter().peekable();
    let mut event = rest.next()?.to_string();
    let is_modifier = |field: &&&str| {
        separator == ":"
            && !field.is_empty()
            && field.chars().all(|letter| "ukhGHp".contains(letter))
    };
    while let Some(part) =
        if event.matches('/').count() == 1 { rest.next() } else { rest.next_if(is_modifier) }
    {
        event = format!("{event}{separator}{part}");
    }
    // A cgroup and a variance may come before the running time.
    let rest: Vec<_> = rest.collect();
    let rest = &rest[rest
        .iter()
        .take(3)
        .position(|field| field.ends_with('%'))
        .map_or(0, |variance| variance + 1)..];
    let mut numbers =
        rest.iter().skip_while(|field| !field.starts_with(|letter: char| letter.is_ascii_digit()));
    let (running, whole) = (numbers.next(), numbers.next().filter(|field| !field.is_empty()));
    let fraction = numbers
        .next()
        .filter(|next| whole.is_some_and(|whole| !whole.contains('.')) && is_fraction(next));
    let percent = whole.map_or(Some(100.0), |whole| {
        number(&fraction.map_or(whole.to_string(), |fraction| format!("{whole}.{fraction}")))
    });

    // perf does not group digits here. If something else has, each field would be misread.
    let is_whole = |field: &str| field.bytes().all(|digit| digit.is_ascii_digit());
    let is_time = |first: &str| {
        !is_whole(first) || place.get(1).is_some_and(|nanos| nanos.len() == 9 && is_whole(nanos))
    };
    let is_group = |field: &str| field.len() == 3 && field.starts_with('0') && is_whole(field);
    let is_ungrouped = running.is_none_or(|running| is_whole(running))
        && whole.is_none_or(|whole| !is_group(whole))
        && place.first().is_none_or(|first| is_time(first))
        && (!unit.is_empty() || value.starts_with('<') || is_whole(&value));
    let percent = percent.filter(|&percent| is_ungrouped && percent <= 100.5)?;
    let place = place.iter().map(|&field| field.to_owned()).collect();
    Some(Line::Count(Row { place, event, count: count(&value, unit)?, share: percent / 100.0 }))
}

/// Parses a line of `perf stat -j`. Some versions and locales write lines that are not quite JSON,
/// so this only looks for the fields.
fn json(line: &str) -> Option<Line> {
    let field = |name: &str| {
        let value =
            line.split_once(&format!("\"{name}\""))?.1.trim_start().strip_prefix(':')?.trim_start();
        match value.strip_prefix('"') {
            Some(text) => text.split('"').next(),
            None => value.split(['"', '}']).next().map(|value| value.trim_end_matches([',', ' '])),
        }
    };
    let Some(event) = field("event") else {
        return field("metric-value").or(field("metricgroup")).map(|_| Line::Metric);
    };
    let place = [
        "interval", "cpu", "core", "cache", "cluster", "die", "socket", "node", "thread", "cgroup",
    ]
    .into_iter();
    Some(Line::Count(Row {
        place: place
            .filter_map(|name| {
                field(name).map(|value| {
                    if name == "interval" { value.into() } else { format!("{name}{value}") }
                })
            })
            .collect(),
        event: event.to_owned(),
        count: count(field("counter-value")?, field("unit").unwrap_or_default())?,
        share: field("pcnt-running").and_then(number).unwrap_or(100.0) / 100.0,
    }))
}

/// Splits an event into its kind of core, its name and its modifiers.
fn parts(event: &str) -> (&str, String, &str) {
    let (pmu, rest, after) = match event.splitn(3, '/').collect::<Vec<_>>()[..] {
        [pmu @ ("cpu" | "cpu_core" | "cpu_atom"), rest, after] if !rest.contains('=') => {
            (pmu, rest, after)
        }
        _ => ("", event, ""),
    };
    let is_modifier = |(_, letters): &(&str, &str)| {
        letters.chars().all(|letter| "ukhIGHpPSDWeb".contains(letter))
    };
    let (name, modifiers) = rest.rsplit_once(':').filter(is_modifier).unwrap_or((rest, after));
    (pmu, canonical_name(name), modifiers)
}

fn sum(rows: Vec<(usize, Row)>) -> Result<Counters> {
    // After intervals, --summary repeats their sum.
    let is_interval = |row: &Row| row.place.first().is_some_and(|time| number(time).is_some());
    let with_intervals: BTreeSet<_> =
        rows.iter().filter(|(_, row)| is_interval(row)).map(|&(run, _)| run).collect();
    let (mut order, mut events) =
        (Vec::new(), BTreeMap::<_, BTreeMap<_, BTreeMap<_, BTreeMap<_, &Row>>>>::new());
    for (run, row) in
        rows.iter().filter(|(run, row)| is_interval(row) || !with_intervals.contains(run))
    {
        let (pmu, name, modifiers) = parts(&row.event);
        order.extend((!events.contains_key(&name)).then(|| name.clone()));
        ensure!(order.len() <= MAX_EVENTS, "it has more than {MAX_EVENTS} different events");
        // An event that is in two groups is the same count twice.
        events
            .entry(name)
            .or_default()
            .entry(modifiers)
            .or_default()
            .entry((run, &row.place))
            .or_default()
            .entry(pmu)
            .or_insert(row);
    }
    let mut counters = Counters::default();
    for name in order {
        let forms = &events[&name];
        // `cycles` covers `cycles:u`, but `cycles:u` and `cycles:k` add up.
        let has_whole = forms.contains_key("");
        let places = || {
            forms
                .iter()
                .filter(|(modifiers, _)| modifiers.is_empty() || !has_whole)
                .flat_map(|(_, places)| places.values())
        };
        let counted: Vec<_> = places().filter_map(across_cores).collect();
        let total = (!counted.is_empty()).then(|| {
            let (count, shares) = counted
                .iter()
                .fold((0.0, 0.0), |(sum, shares), (count, share)| (sum + count, shares + share));
            (count.round() as u64, shares / counted.len() as f64)
        });
        let missing = places()
            .flat_map(BTreeMap::values)
            .find_map(|row| row.count.err())
            .filter(|_| total.is_none());
        counters.events.push(CountedEvent { name, missing: missing.map(String::from) });
        counters.totals.push(total);
    }
    Ok(counters)
}

/// Combines an event's counts from the kinds of core of a hybrid CPU. perf scales each of them up
/// to the whole time, though a thread is only ever on one kind.
fn across_cores(rows: &BTreeMap<&str, &Row>) -> Option<(f64, f64)> {
    let counted: Vec<_> =
        rows.values().filter_map(|row| Some((row.count.ok()?, row.share))).collect();
    let shares: f64 = counted.iter().map(|(_, share)| share).sum();
    match counted[..] {
        [] => None,
        [_, _, ..] if shares > 0.0 && shares < 1.005 => Some((
            counted.iter().map(|(count, share)| count * share).sum::<f64>() / shares,
            shares.min(1.0),
        )),
        _ => Some((counted.iter().map(|(count, _)| count).sum(), shares / counted.len() as f64)),
    }
}
