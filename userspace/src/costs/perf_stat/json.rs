//! Reads what `perf stat -j` writes.

use super::{Line, Row, count, number};

/// Some versions and locales write lines that are not quite JSON, so this
/// only looks for the fields.
pub fn parse(line: &str) -> Option<Line> {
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
