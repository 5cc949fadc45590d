//! Compares a profile with the calls that a workload wrote down through `ledger.h`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::{Report, Row, Scratch};

const VOLUMES: [&str; 3] = ["sent_bytes", "io_bytes", "rma_bytes"];

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Site {
    op: String,
    file: String,
    line: u64,
    function: String,
}

impl Site {
    /// The pattern that selects the site's row of `mpi_sites`.
    pub fn pattern(&self) -> Value {
        json!({"op": self.op, "file": self.file, "line": self.line, "function": self.function})
    }
}

pub struct Call {
    rank: u64,
    pid: u64,
    /// The column that the call's bytes go to.
    column: String,
    bytes: u64,
}

#[derive(Default)]
pub struct Ledger {
    pub sites: BTreeMap<Site, Vec<Call>>,
}

/// Checks that the profile in `scratch` has the calls of the ledger there, and nothing else.
pub fn check(scratch: &Scratch) -> Result<Report> {
    let report = scratch.report()?;
    Ledger::read(scratch)?.compare(&report)?;
    Ok(report)
}

impl Ledger {
    pub fn read(scratch: &Scratch) -> Result<Self> {
        let mut ledger = Self::default();
        scratch.read_all("ledger")?.lines().try_for_each(|line| ledger.add(line))?;
        ensure!(!ledger.sites.is_empty(), "the workload wrote no ledger");
        Ok(ledger)
    }

    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        self.sites.values().flatten()
    }

    /// Reports every site that differs, since one cause often shows in several.
    pub fn compare(&self, report: &Report) -> Result<()> {
        let sites = self.sites.iter().map(|(site, calls)| compare_site(report, site, calls));
        let rest = [self.compare_ranks(report), report.expect_rows("losses", 0)];
        let faults: Vec<_> = [self.expect_no_other_sites(report), self.compare_operations(report)]
            .into_iter()
            .chain(sites)
            .chain(rest)
            .filter_map(|result| result.err().map(|fault| format!("{fault:#}")))
            .collect();
        ensure!(faults.is_empty(), "the profile differs from the ledger:\n{}", faults.join("\n"));
        Ok(())
    }

    fn add(&mut self, entry: &str) -> Result<()> {
        let fields: Vec<_> = entry.split('\t').collect();
        let [rank, pid, op, file, line, function, column, bytes] = fields[..] else {
            bail!("the ledger has the line {entry:?}");
        };
        let (op, file, function, column) = (op.into(), file.into(), function.into(), column.into());
        let site = Site { op, file, line: line.parse()?, function };
        let call = Call { rank: rank.parse()?, pid: pid.parse()?, column, bytes: bytes.parse()? };
        self.sites.entry(site).or_default().push(call);
        Ok(())
    }

    fn expect_no_other_sites(&self, report: &Report) -> Result<()> {
        let is_noted = |row: &Row| self.sites.keys().any(|site| row.matches(&site.pattern()));
        let rows = report.rows("mpi_sites")?;
        let others: Vec<_> = rows.iter().filter(|row| !is_noted(row)).map(Row::to_string).collect();
        ensure!(others.is_empty(), "sites that the ledger lacks:\n{}", others.join("\n"));
        Ok(())
    }

    fn compare_operations(&self, report: &Report) -> Result<()> {
        let operations: BTreeSet<_> = self.sites.keys().map(|site| &site.op).collect();
        for &op in &operations {
            let sites = self.sites.iter().filter(|(site, _)| site.op == *op);
            let calls: Vec<_> = sites.flat_map(|(_, calls)| calls).collect();
            expect_totals(report.one("mpi_ops", json!({"op": op}))?, &calls, &VOLUMES)?;
        }
        report.expect_rows("mpi_ops", operations.len())
    }

    fn compare_ranks(&self, report: &Report) -> Result<()> {
        let ranks: BTreeSet<_> = self.calls().map(|call| (call.rank, call.pid)).collect();
        for &(rank, pid) in &ranks {
            report.one("mpi_ranks", json!({"rank": rank, "pid": pid}))?;
            report.one("processes", json!({"pid": pid}))?;
        }
        report.expect_rows("mpi_ranks", ranks.len())
    }
}

fn compare_site(report: &Report, site: &Site, calls: &[Call]) -> Result<()> {
    let [row] = report.select("mpi_sites", site.pattern())?[..] else {
        bail!("expected one site like {}", site.pattern());
    };
    expect_totals(row, &calls.iter().collect::<Vec<_>>(), &VOLUMES)?;

    let id = row.value("site")?;
    let ranks: BTreeSet<_> = calls.iter().map(|call| call.rank).collect();
    for &rank in &ranks {
        let own: Vec<_> = calls.iter().filter(|call| call.rank == rank).collect();
        let row = report.one("mpi_site_ranks", json!({"site": id, "rank": rank}))?;
        expect_totals(row, &own, &["sent_bytes"]).with_context(|| site.pattern())?;
    }
    let rows = report.select("mpi_site_ranks", json!({"site": id}))?;
    ensure!(rows.len() == ranks.len(), "expected only the ranks {ranks:?} for {row}");
    Ok(())
}

fn expect_totals(row: Row, calls: &[&Call], volumes: &[&str]) -> Result<()> {
    let sizes = || calls.iter().map(|call| call.bytes);
    row.expect(json!({"calls": calls.len(), "exact": true, "unsized_calls": 0}))?;
    for &column in volumes {
        let moved = calls.iter().filter(|call| call.column == column).map(|call| call.bytes);
        row.expect(json!({column: moved.sum::<u64>()}))?;
    }
    row.expect(json!({"min_bytes": sizes().min(), "max_bytes": sizes().max()}))?;
    Ok(())
}
