//! CSV and JSON have the tables and columns that the manual lists.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value};

use super::export;
use crate::cases::HOST;
use crate::harness::{Mpi, PROFILE, Run, Scratch, Suite};

const DOCS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs");

type Columns = BTreeMap<String, BTreeSet<String>>;

pub fn register(suite: &mut Suite) {
    suite.add(HOST, each_is_the_same_in_csv_json_and_the_manual);
}

fn each_is_the_same_in_csv_json_and_the_manual(scratch: &Scratch) -> Result<()> {
    let mut record = scratch.record("mpi,cpu,memory,counters", &["--calls", "*"])?;
    record.args(Mpi::Mpich.job(2, "ring.c")?).succeed()?;
    ensure!(export(scratch, &["--table", "mpi_sites", "--format", "csv"])?.contains("Sendrecv"));
    for (command, page) in
        [(&["report", PROFILE][..], "formats.md"), (&["diff", PROFILE, PROFILE], "diff.md")]
    {
        let (real, listed) = (columns(scratch, command)?, documented(page)?);
        let names: BTreeSet<_> = real.keys().chain(listed.keys()).collect();
        for name in names {
            let (real, listed) = (real.get(name), listed.get(name));
            ensure!(real == listed, "{name} has {real:?}, and {page} lists {listed:?}");
        }
    }
    Ok(())
}

/// Checks that each table has the same cells as CSV. Only CSV names an empty table's columns.
fn columns(scratch: &Scratch, command: &[&str]) -> Result<Columns> {
    let run = |words: &[&str]| scratch.sonde()?.args(command).args(words).succeed();
    let mut tables: Map<_, _> = serde_json::from_str(&run(&["--format", "json"])?.stdout)?;
    tables.remove("version");
    let mut columns = Columns::new();
    for (name, rows) in tables {
        let text = run(&["--format", "csv", "--table", &name])?.stdout;
        let mut reader = csv::Reader::from_reader(text.as_bytes());
        let (header, rows) = (reader.headers()?.clone(), rows.as_array().context("no list")?);
        let records = reader.records().collect::<Result<Vec<_>, _>>()?;
        ensure!(records.len() == rows.len(), "{name} has other rows as CSV:\n{text}");
        for (record, row) in records.iter().zip(rows) {
            let cells = row.as_object().context("a row is no object")?;
            ensure!(
                cells.keys().eq(&header) && cells.values().zip(record).all(is_same),
                "{name} has {row} as JSON, and {record:?} as CSV"
            );
        }
        columns.insert(name, header.iter().map(String::from).collect());
    }
    Ok(columns)
}

fn is_same((cell, field): (&Value, &str)) -> bool {
    match cell {
        Value::Null => field.is_empty(),
        Value::Bool(flag) => field.parse() == Ok(*flag),
        // serde_json may read the last bit wrong.
        Value::Number(number) => Option::zip(field.parse::<f64>().ok(), number.as_f64())
            .is_some_and(|(ours, theirs)| (ours - theirs).abs() <= theirs.abs() * 1e-15),
        _ => cell == field || field.strip_prefix('\'').is_some_and(|rest| cell == rest),
    }
}

/// Reads the columns from rows like ``| `table` | ... | a, b, *group* |``, and items like `-
/// *Group*: c, d. Prose.`
fn documented(page: &str) -> Result<Columns> {
    let text = fs::read_to_string(format!("{DOCS}/{page}"))?.replace("\n  ", " ");
    let groups: BTreeMap<_, _> = text
        .lines()
        .filter_map(|line| line.strip_prefix("- *")?.split_once("*: "))
        .map(|(name, rest)| (name.to_lowercase(), rest.split('.').next().unwrap_or_default()))
        .collect();
    let expand = |item: &str| -> Vec<String> {
        let list =
            groups.get(&item.trim_matches('*').to_lowercase()).filter(|_| item.starts_with('*'));
        list.unwrap_or(&item).split(", ").map(String::from).collect()
    };
    let rows = text.lines().skip_while(|line| !line.starts_with("| Table |")).skip(2);
    let rows = rows.take_while(|line| line.starts_with('|')).map(|line| {
        let cells: Vec<_> = line.trim_matches(['|', ' ']).split(" | ").collect();
        let columns = cells.last()?.split(", ").flat_map(expand).collect();
        Some((cells.first()?.trim_matches('`').to_owned(), columns))
    });
    rows.collect::<Option<_>>().with_context(|| format!("{page} has a broken row"))
}
