//! The tables of `sonde report --format json`.

use std::fmt;
use std::ops::RangeBounds;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::{PROFILE, Run, Scratch};

pub struct Report(Value);

impl Scratch {
    /// The report of the profile that was recorded here. It must show the case's kind of probes.
    pub fn report(&self) -> Result<Report> {
        let report = self.report_of(PROFILE)?;
        if let Some(probes) = self.probes {
            report.expect_probes(probes)?;
        }
        Ok(report)
    }

    /// The report of any profile here, however its calls were counted.
    pub fn report_of(&self, file: &str) -> Result<Report> {
        Report::parse(&self.sonde()?.args(["report", file, "--format", "json"]).succeed()?.stdout)
    }

    /// The JSON in the file of the profile that was recorded here.
    pub fn stored(&self) -> Result<Value> {
        Ok(serde_json::from_slice(&zstd::decode_all(&std::fs::read(self.path(PROFILE))?[..])?)?)
    }
}

impl Report {
    pub fn parse(text: &str) -> Result<Self> {
        let tables: Value = serde_json::from_str(text).context("the report is not JSON")?;
        ensure!(tables["version"] == 1, "the report's version is {}", tables["version"]);
        Ok(Self(tables))
    }

    pub fn rows(&self, table: &str) -> Result<Vec<Row<'_>>> {
        self.select(table, json!({}))
    }

    /// The rows that have all the values of the object `pattern`.
    pub fn select(&self, table: &str, pattern: Value) -> Result<Vec<Row<'_>>> {
        let rows = self.0[table].as_array().with_context(|| format!("no table {table}"))?;
        Ok(rows.iter().map(Row).filter(|row| row.matches(&pattern)).collect())
    }

    /// The only row that has all the values of `pattern`.
    pub fn one(&self, table: &str, pattern: Value) -> Result<Row<'_>> {
        match self.select(table, pattern.clone())?[..] {
            [row] => Ok(row),
            _ => bail!("expected one row like {pattern} in {}", self.show(table)?),
        }
    }

    pub fn expect_rows(&self, table: &str, count: usize) -> Result<()> {
        ensure!(self.rows(table)?.len() == count, "expected {count} rows in {}", self.show(table)?);
        Ok(())
    }

    /// The sum of a column over the rows that have all the values of `pattern`.
    pub fn sum(&self, table: &str, pattern: Value, column: &str) -> Result<u64> {
        self.select(table, pattern)?.iter().map(|row| row.whole(column)).sum()
    }

    /// How much was lost for causes that name the flag which would have helped.
    pub fn lost_to(&self, flag: &str) -> Result<u64> {
        let losses = self.rows("losses")?;
        let named =
            losses.iter().filter(|loss| loss.text("cause").is_ok_and(|why| why.contains(flag)));
        named.map(|loss| loss.whole("count")).sum()
    }

    pub fn function(&self, name: &str) -> Result<Row<'_>> {
        self.one("functions", json!({"function": name}))
    }

    /// The first note that contains `subject`.
    pub fn note(&self, subject: &str) -> Result<&str> {
        let mut texts = self.rows("notes")?.into_iter().filter_map(|row| row.text("text").ok());
        match texts.find(|text| text.contains(subject)) {
            Some(text) => Ok(text),
            None => bail!("expected {subject:?} in {}", self.show("notes")?),
        }
    }

    pub fn show(&self, table: &str) -> Result<String> {
        let rows: Vec<_> = self.rows(table)?.iter().map(Row::to_string).collect();
        Ok(format!("{table}:\n{}", rows.join("\n")))
    }
}

#[derive(Clone, Copy)]
pub struct Row<'a>(&'a Value);

impl<'a> Row<'a> {
    /// Checks that the row has all the values of the object `pattern`. A missing column is not a
    /// null.
    pub fn expect(self, pattern: Value) -> Result<Self> {
        match self.mismatch(&pattern) {
            Some((column, value)) => bail!("expected {column} to be {value} in {self}"),
            None => Ok(self),
        }
    }

    pub fn within(self, column: &str, range: impl RangeBounds<f64> + fmt::Debug) -> Result<Self> {
        ensure!(
            range.contains(&self.real(column)?),
            "expected {column} within {range:?} in {self}"
        );
        Ok(self)
    }

    pub fn matches(self, pattern: &Value) -> bool {
        self.mismatch(pattern).is_none()
    }

    pub fn value(self, column: &str) -> Result<&'a Value> {
        self.0.get(column).with_context(|| format!("no column {column} in {self}"))
    }

    pub fn whole(self, column: &str) -> Result<u64> {
        self.value(column)?.as_u64().with_context(|| format!("{column} is no count in {self}"))
    }

    pub fn real(self, column: &str) -> Result<f64> {
        self.value(column)?.as_f64().with_context(|| format!("{column} is no number in {self}"))
    }

    pub fn text(self, column: &str) -> Result<&'a str> {
        self.value(column)?.as_str().with_context(|| format!("{column} is no text in {self}"))
    }

    fn mismatch(self, pattern: &Value) -> Option<(&String, &Value)> {
        let mut wanted = pattern.as_object().expect("a pattern is an object").iter();
        wanted.find(|&(column, value)| self.0.get(column) != Some(value))
    }
}

impl fmt::Display for Row<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}
