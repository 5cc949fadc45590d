//! Reads what `perf stat` prints by default, in any locale.

use super::{Line, Row, count, number};

pub const TITLE: &str = "Performance counter stats for";

/// These stand between a count and its event. Any other second word is a cgroup.
const UNITS: [&str; 8] = ["msec", "ns", "usec", "Joules", "MiB", "Bytes", "bytes", "MB"];

/// Locales group digits with these, besides points and commas.
const GROUP_MARKS: [char; 6] = [' ', '\'', '’', '\u{a0}', '\u{202f}', '\u{2009}'];

/// Tells whether the line is the one that follows a run's counts.
pub fn is_end(line: &str) -> bool {
    line.contains(" seconds time elapsed")
}

/// A line may start with a time and a place. Then come the count, its unit, the event and a cgroup, and
/// last a metric, a variance, and the share of the time for which the event was counted.
pub fn parse(line: &str) -> Option<Line> {
    let (head, remarks) = line.split_at(line.find(['#', '(', '[']).unwrap_or(line.len()));
    let words = words(head);
    let is_name = |word: &String| word.starts_with(char::is_alphabetic) || word.starts_with('/');
    let is_count = |pair: &[String]| count(&bare(&pair[0]), "").is_some() && is_name(&pair[1]);
    // The time of an interval is followed by a name too, that of a CPU or of a group of metrics.
    let is_time =
        |word: &String| word.rsplit_once(['.', ',']).is_some_and(|(_, part)| part.len() == 9);
    let Some(at) = words.windows(2).rposition(|pair| is_count(pair) && !is_time(&pair[0])) else {
        return (remarks.starts_with('#') || words.iter().any(|word| word.starts_with("Topdown")))
            .then_some(Line::Metric);
    };
    let (unit, event, cgroup) =
        match words[at + 1..].iter().map(String::as_str).collect::<Vec<_>>()[..] {
            [event] => (if remarks.starts_with("(msec)") { "msec" } else { "" }, event, None),
            [unit, event] if UNITS.contains(&unit) => (unit, event, None),
            [event, cgroup] if number(cgroup).is_none() => ("", event, Some(cgroup)),
            [unit, event, cgroup] if UNITS.contains(&unit) && number(cgroup).is_none() => {
                (unit, event, Some(cgroup))
            }
            _ => return None,
        };
    // With --per-socket and its like, the number of CPUs comes before a group of metrics.
    if event.starts_with("Topdown") && remarks.starts_with('#') {
        return Some(Line::Metric);
    }
    let percent = remarks
        .trim_end()
        .strip_suffix([')', ']'])
        .and_then(|rest| number(rest.rsplit(['(', '[']).next()?.trim().strip_suffix('%')?));
    let place = words[..at].iter().map(String::as_str).chain(cgroup).map(str::to_owned).collect();
    let (count, share) =
        (count(&bare(&words[at]), unit)?, percent.unwrap_or(100.0).min(100.0) / 100.0);
    Some(Line::Count(Row { place, event: event.to_owned(), count, share }))
}

/// Splits a line at its spaces, except at those that group the digits of a number.
fn words(line: &str) -> Vec<String> {
    let (mut words, mut is_adjacent) = (Vec::<String>::new(), false);
    for word in line.split([' ', '\t']) {
        let is_group = word
            .split(['.', ','])
            .next()
            .is_some_and(|digits| digits.len() == 3 && number(digits).is_some());
        match words.last_mut() {
            _ if word.is_empty() => {}
            Some(last)
                if is_adjacent && is_group && last.bytes().all(|digit| digit.is_ascii_digit()) =>
            {
                *last += word
            }
            _ => words.push(word.to_owned()),
        }
        is_adjacent = !word.is_empty();
    }
    words
}

/// Takes the grouping out of a number. perf never prints three decimals, so a point or a comma before
/// three last digits is a group's.
fn bare(text: &str) -> String {
    let is_mark = |letter| letter == '.' || letter == ',' || GROUP_MARKS.contains(&letter);
    match text
        .rsplit_once(['.', ','])
        .filter(|(_, last)| last.chars().count() != 3 && !last.contains(is_mark))
    {
        Some((whole, fraction)) => format!("{}.{fraction}", whole.replace(is_mark, "")),
        None => text.replace(is_mark, ""),
    }
}
