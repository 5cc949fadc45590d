//! The table of results.

use std::{array, iter};

use super::pairing::{Series, Spread};

const HEADER: [&str; 7] =
    ["benchmark", "comparison", "medians", "ratio", "min..max", "target", "result"];

/// The cells that follow the benchmark's name.
pub struct Row([String; HEADER.len() - 1]);

impl Row {
    /// `target` is the highest median ratio that is good enough.
    pub fn compare(arm: &Series, base: &Series, unit: &str, target: Option<f64>) -> Self {
        let Spread { min, median, max } = arm.over(base);
        let result = match target {
            None => "",
            Some(target) if max <= target => "met",
            Some(target) if median <= target => "met, not in every round",
            Some(target) if min <= target => "MISSED, not in every round",
            Some(_) => "MISSED",
        };
        let [ours, theirs] = [arm, base].map(|series| figure(series.spread().median));
        Self([
            format!("{} / {}", arm.name, base.name),
            format!("{ours} / {theirs} {unit}"),
            format!("{median:.3}"),
            format!("{min:.3}..{max:.3}"),
            target.map(|target| format!("<= {target}")).unwrap_or_default(),
            result.to_owned(),
        ])
    }

    /// Names the case, where a benchmark compares the same arms more than once.
    pub fn about(mut self, case: &str) -> Self {
        self.0[0].insert_str(0, &format!("{case}: "));
        self
    }

    pub fn skipped(comparison: &str, reason: &str) -> Self {
        Self([comparison, "", "", "", "", &format!("skipped: {reason}")].map(str::to_owned))
    }
}

fn figure(value: f64) -> String {
    format!("{value:.*}", if value < 100.0 { 3 } else { 0 })
}

pub fn render(rows: &[(&str, Row)]) -> String {
    let body = rows.iter().map(|(name, Row(cells))| {
        array::from_fn(|column| if column == 0 { *name } else { cells[column - 1].as_str() })
    });
    let lines: Vec<_> = iter::once(HEADER).chain(body).collect();
    let width = |column: usize| lines.iter().map(|line| line[column].len()).max().unwrap_or(0);
    let padded = lines.iter().map(|line| {
        let cells = line.iter().enumerate().map(|(at, cell)| format!("{cell:0$}  ", width(at)));
        cells.collect::<String>().trim_end().to_owned() + "\n"
    });
    padded.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_result_says_when_the_rounds_disagree() {
        let arm = Series { name: "arm", values: vec![1.0, 2.0, 3.0] };
        let base = Series { name: "base", values: vec![1.0; 3] };
        let result = |target| Row::compare(&arm, &base, "s", Some(target)).0[5].clone();
        assert_eq!(
            [3.0, 2.0, 1.0, 0.5].map(result),
            ["met", "met, not in every round", "MISSED, not in every round", "MISSED"]
        );
    }
}
