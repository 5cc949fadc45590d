//! Reads what `perf stat -x` writes, with any separator.

use std::collections::BTreeSet;

use super::{Line, Row, count, number};

/// The order decides between separators that fit equally well.
const SEPARATORS: &str = ",;\t| :#@!^~&*+$%=?\\";

/// Guesses the separator, as the one with which most lines can be parsed.
pub fn separator(lines: &[&str]) -> String {
    let is_mark = |letter: char| !letter.is_alphanumeric() && !"<>./_-".contains(letter);
    let runs: BTreeSet<_> = lines
        .iter()
        .flat_map(|line| line.split(|letter| !is_mark(letter)))
        .filter(|run| run.len() > 1 && !run.trim_matches(' ').is_empty())
        .collect();
    let candidates =
        SEPARATORS.chars().map(String::from).chain(runs.into_iter().take(100).map(String::from));
    let fits = |separator: &String| {
        lines.iter().filter(|line| matches!(parse(line, separator), Some(Line::Count(_)))).count()
    };
    candidates.min_by_key(|separator| std::cmp::Reverse(fits(separator))).unwrap_or_default()
}

/// A line may start with a time and a place, and then has the count,
/// its unit, the event, and the time for which the event was counted.
pub fn parse(line: &str, separator: &str) -> Option<Line> {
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
        // Where the count would be, a line of metrics has nothing. Versions differ in what comes next.
        let is_metric = match fields[fields.iter().position(|field| field.is_empty())?..] {
            ["", "", next, ..] => next.is_empty() || is_name(next),
            ["", running, percent, ..] => number(running).and(number(percent)).is_some(),
            _ => false,
        };
        return is_metric.then_some(Line::Metric);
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
    let cgroup =
        rest.first().filter(|field| field.starts_with(|letter: char| !letter.is_ascii_digit()));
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
    let place = place.iter().chain(cgroup.copied()).map(|&field| field.to_owned()).collect();
    Some(Line::Count(Row { place, event, count: count(&value, unit)?, share: percent / 100.0 }))
}
