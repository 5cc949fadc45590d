//! Reads the counts that `perf stat -x` and `perf stat -j` write.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};

use crate::profile::costs::usual_name;
use crate::profile::counters::{CountedEvent, Counters, MAX_EVENTS, NOT_COUNTED, NOT_SUPPORTED};

const MAX_LINE_BYTES: usize = 4096;

/// Each takes about 1 KiB until they are summed.
const MAX_COUNTS: usize = 1 << 22;

/// The order decides between separators that fit equally well.
const SEPARATORS: &str = ",;\t| :#@!^~&*+$%=?\\";

struct Row {
    /// The time of an interval, and a CPU, core or thread, where there are any.
    place: Vec<String>,
    event: String,
    /// Or why there is none.
    count: Result<f64, &'static str>,
    /// The share of the time that it was counted.
    share: f64,
}

enum Line {
    Count(Row),
    /// A further metric of the line before.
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

/// The one that makes sense of most lines.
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

/// Perhaps a time and a place; then the count, its unit, the event, and the time that it ran.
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
    // A decimal comma that is the separator too. Counts with these units always have decimals.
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

/// Some versions and locales make lines that are not quite JSON, so only the fields are looked for.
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

/// An event's kind of core, its name and its modifiers.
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
    (pmu, usual_name(name), modifiers)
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

/// perf scales the count of each kind of core up to the whole time, though a thread is only ever
/// on one of them.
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

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "12.50,msec,task-clock,12500000,100.00,0.9,CPUs utilized\n\
                         4000,,cycles,6000000,50.00,1.2,GHz\n\
                         <not supported>,,branches,0,100.00,,\n";

    fn counts(text: &str) -> Vec<(String, Option<u64>)> {
        let counters = read(text).unwrap();
        counters
            .events
            .into_iter()
            .zip(counters.totals)
            .map(|(event, total)| (event.name, total.map(|(count, _)| count)))
            .collect()
    }

    #[test]
    fn each_way_of_writing_gives_the_clean_result() {
        let clean = read(CLEAN).unwrap();
        assert_eq!(clean.totals, [Some((12_500_000, 1.0)), Some((4000, 0.5)), None]);
        assert_eq!(clean.events[2].missing.as_deref(), Some(NOT_SUPPORTED));
        let mut variants = [";", "\t", "|", " ", ":", "::", ", "]
            .map(|separator| CLEAN.replace(',', separator))
            .to_vec();
        variants.extend([
            format!("\u{feff}# started on Fri\r\n\r\n{}\n,,,,,,\n", CLEAN.replace('\n', "\r\n")),
            CLEAN.replace(',', ";").replace('.', ","),
            CLEAN.replace('.', ","),
CLEAN.replace('\n', "\r"),
            CLEAN.replace("cycles", "CPU-Cycles:u"),
            CLEAN.replace("cycles,", "cycles,0.31%,").replace("GHz\n", "GHz\n,,,,,0.25,stalled cycles per insn\n"),
            "{\"counter-value\" : \"12.500000\", \"unit\" : \"msec\", \"event\" : \"task-clock\", \"pcnt-running\" : 100.00, }\n\
             {\"counter-value\" : \"4000,000000\", \"unit\" : \"\", \"event\" : \"cycles\", \"pcnt-running\" : 50,00, \"metric-value\" : 1,2}\n\
             {\"metric-value\" : 0.25, \"metric-unit\" : \"stalled cycles per insn\"}\n\
             {\"counter-value\" : \"<not supported>\", \"unit\" : \"\", \"event\" : \"branches\"}\n".to_owned(),
        ]);
        variants.iter().for_each(|text| assert_eq!(read(text).unwrap(), clean, "{text}"));
    }

    #[test]
    fn intervals_cpus_and_kinds_of_core_add_up_once() {
        let cycles = |count| vec![("cycles".to_owned(), Some(count))];
        assert_eq!(
            counts(
                "  1.001,CPU0,5,,cycles,1,100.00\n  1.001,CPU1,7,,cycles,1,100.00\n  2.002,CPU0,<not counted>,,cycles,0,0.00\n  2.002,CPU1,1,,cycles,1,100.00\n summary,CPU1,8,,cycles,1,100.00\n"
            ),
            cycles(13)
        );
        assert_eq!(counts("S0,4,30,,cycles:u,1,100.00\nS0,4,12,,cycles:k,1,100.00\n"), cycles(42));
        assert_eq!(
            counts("42,,cycles,1,100.00\n30,,cycles:u,1,100.00\n42,,cycles,1,100.00\n"),
            cycles(42)
        );
        assert_eq!(
            counts("1000,,cpu_core/cycles/u,3,75.00\n200,,cpu_atom/cycles/u,1,25.00\n"),
            cycles(800)
        );
        assert_eq!(
            counts("9,,cpu/event=0x3c,umask=0/,1,100.00\n"),
            [("cpu/event=0x3c,umask=0/".to_owned(), Some(9))]
        );
    }

    #[test]
    fn a_bad_line_is_named() {
        assert!(
            read(&format!("{CLEAN}12x,,cycles,1,100.00,,,\n"))
                .unwrap_err()
                .to_string()
                .starts_with("line 4 ")
        );
        for grouped in [
            "4,000,,cs,1,100.00",
            "4.000;;cs;1;100,00",
            "4,,cs,1,063,443,100.00",
            "4;;cs;1.563;100,00",
        ] {
            assert!(read(grouped).unwrap_err().to_string().starts_with("line 1 "), "{grouped}");
        }
        assert!(read("# nothing\n").unwrap_err().to_string().contains("no counts"));
    }
}
