//! A program whose function, source file, global and process have one hostile name.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::export;
use super::readers::{annotate, draw, flames, pprof, run, top};
use crate::cases::HOST;
use crate::harness::{Mpi, PROFILE, Report, Run, Scratch, Suite};

/// A process's name is the first 15 bytes of this, so most of the hostile ones are among those.
const NAME: &[u8; 40] = b"=A\n\x1b[2J\xff\";<b>\xc2\x9b,'&lt;\\N\r\t\xe2\x80\xaefn=x -> y 12";
/// How the name reads wherever the format has no escapes of its own.
const SHOWN: &str = "=A\\n\\u{1b}[2J\u{fffd}\";<b>\\u{9b},'&lt;\\N\\r\\t\\u{202e}fn=x -> y 12";

pub fn register(suite: &mut Suite) {
    suite.add(HOST, names_stay_inert_in_every_format);
}

fn names_stay_inert_in_every_format(scratch: &Scratch) -> Result<()> {
    let report = record(scratch)?;
    let name = String::from_utf8_lossy(NAME);
    let function = json!({"function": name, "file": format!("/{name}")});
    let samples =
        report.one("functions", function)?.expect(json!({"calls": 3}))?.whole("total_samples")?;
    report.one("mpi_sites", json!({"function": name, "op": "Barrier", "calls": 3}))?;
    report.one("memory_objects", json!({"name": name, "kind": "global"}))?;
    report.one("processes", json!({"name": String::from_utf8_lossy(&NAME[..15])}))?;

    for format in ["text", "json", "mpip", "mpip-concise", "callgrind", "dot", "folded"] {
        export(scratch, &["--format", format, "-o", format])?;
        let text = String::from_utf8(fs::read(scratch.path(format))?)?;
        ensure!(text.contains("=A\\"), "{format} lacks the name:\n{text}");
        expect_inert(&text)?;
    }
    tables(scratch, &["report", PROFILE])?;
    scratch.sonde()?.args(["record", "-o", "other", "--collect", "cpu", "--", "true"]).succeed()?;
    tables(scratch, &["diff", "other", PROFILE])?;

    let calls = annotate(scratch, "callgrind", "calls", &[])?;
    let is_function = |(calls, line): &(u64, String)| {
        *calls == 3 && line.starts_with(&format!("/{SHOWN}:{SHOWN}"))
    };
    ensure!(calls.iter().any(is_function), "callgrind_annotate shows {calls:?}");

    export(scratch, &["-o", "out.pprof"])?;
    let calls = top(scratch, "out.pprof", &["-sample_index=calls"])?;
    ensure!(calls.get(SHOWN) == Some(&[3, 3]), "pprof shows {calls:?}");
    expect_inert(&pprof(scratch, "out.pprof", &["-raw"])?)?;

    let drawing = draw(scratch, "dot")?;
    let edge = drawing.edges.get(&("main".into(), SHOWN.into()));
    ensure!(edge.is_some_and(|lines| lines.contains(&"3 calls".into())), "{:?}", drawing.edges);
    ensure!(!run(scratch, "dot", &["-Tsvg", "dot"])?.contains("<b>"), "Graphviz kept the markup");

    let boxes = flames(scratch, "folded")?;
    let is_function = |(name, _): &&(String, u64)| name.starts_with("=A") && name.ends_with("y_12");
    let width: u64 = boxes.iter().filter(is_function).map(|(_, width)| width).sum();
    ensure!(width == samples, "expected {samples} samples in {boxes:?}");
    Ok(())
}

fn record(scratch: &Scratch) -> Result<Report> {
    let program = scratch.folder().join(OsStr::from_bytes(NAME));
    fs::copy(Mpi::Mpich.workload("hostile.c").build()?, &program)?;
    let mut binary = fs::read(&program)?;
    let middle = b"_placeholder_of_forty_letters_";
    while let Some(at) = binary.windows(middle.len()).position(|bytes| bytes == middle) {
        binary[at - "symbol".len()..][..NAME.len()].copy_from_slice(NAME);
    }
    fs::write(&program, binary)?;
    let mut record = scratch.record("mpi,cpu,memory,counters", &["--calls", "*"])?;
    expect_inert(&record.args(Mpi::Mpich.launch(1, program)?).succeed()?.stderr)?;
    scratch.report()
}

/// Checks each table of a command that has the name, as text and as CSV.
fn tables(scratch: &Scratch, command: &[&str]) -> Result<()> {
    let show = |words: &[&str]| {
        let text = scratch.sonde()?.args(command).args(words).succeed()?.stdout;
        expect_inert(&text).map(|()| text)
    };
    let json: Value = serde_json::from_str(&show(&["--format", "json"])?)?;
    let mut has_name = false;
    for (table, rows) in json.as_object().context("the JSON is no object")? {
        if !rows.to_string().contains("=A") {
            continue;
        }
        show(&["--table", table])?;
        let text = show(&["--table", table, "--format", "csv"])?;
        for record in csv::Reader::from_reader(text.as_bytes()).records() {
            let record = record?;
            ensure!(!record.iter().any(|field| field.starts_with('=')), "a formula in {record:?}");
            has_name |= record.iter().any(|field| field.strip_prefix('\'') == Some(SHOWN));
        }
    }
    ensure!(has_name, "no table of {command:?} has the name");
    Ok(())
}

fn expect_inert(text: &str) -> Result<()> {
    let acts = |letter: char| letter.is_control() && letter != '\n' || letter == '\u{202e}';
    ensure!(!text.contains(acts) && !text.contains("=A\n"), "the name is active in {text:?}");
    Ok(())
}
