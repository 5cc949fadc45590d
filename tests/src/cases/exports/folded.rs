//! `folded`, drawn by inferno.

use anyhow::{Result, ensure};
use serde_json::json;

use super::readers::flames;
use super::{SOURCE, export, record};
use crate::cases::HOST;
use crate::harness::{Scratch, Suite, line_of};

const FILE: &str = "out.folded";

pub fn register(suite: &mut Suite) {
    suite.add(HOST, has_the_reports_samples_lines_and_calls);
}

fn has_the_reports_samples_lines_and_calls(scratch: &Scratch) -> Result<()> {
    let report = record(scratch, "cpu")?;
    let width = |options: &[&str], name: &str| -> Result<u64> {
        export(scratch, &[&["-o", FILE], options].concat())?;
        let boxes = flames(scratch, FILE)?;
        ensure!(boxes.iter().any(|(own, _)| own == name), "no {name} in {boxes:?}");
        Ok(boxes.iter().filter(|(own, _)| own == name).map(|(_, width)| width).sum())
    };
    report.one("cpu_summary", json!({"samples": width(&[], "all")?}))?;
    report.one("cpu_processes", json!({"samples": width(&[], "exported")?}))?;
    for name in ["main", "inner", "jumped_to"] {
        report.function(name)?.expect(json!({"total_samples": width(&[], name)?}))?;
    }
    report.one("lines", json!({"function": "inlined", "total_samples": width(&[], "inlined")?}))?;
    let line = line_of(SOURCE, "the own line")?;
    let samples = width(&["--lines"], &format!("inner ({SOURCE}:{line})"))?;
    report.one("lines", json!({"function": "inner", "line": line, "total_samples": samples}))?;
    let calls = width(&["--metric", "calls"], "leaf")?;
    ensure!(calls == 1012, "leaf has {calls} calls");
    Ok(())
}
