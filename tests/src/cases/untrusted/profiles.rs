//! A small file that would be costly to report is refused within little memory.

use std::fs;

use anyhow::Result;
use serde_json::{Value, json};

use super::capped;
use crate::cases::USER;
use crate::harness::{Run, Scratch, Suite};

const HEADER_BYTES: usize = 20;

pub fn register(suite: &mut Suite) {
    suite.add(USER, one_that_unpacks_without_end);
    suite.add(USER, one_that_grows_when_parsed);
    suite.add(USER, one_that_grows_when_spelled_out);
    suite.add(USER, a_newer_one);
    suite.add(USER, text_without_end);
}

fn one_that_unpacks_without_end(scratch: &Scratch) -> Result<()> {
    write(scratch, "{", " ", 100_000, "}")?;
    let mut command = capped(scratch, 512)?;
    command.args(["report", "bomb", "--max-size", "100000000"]).finish()?.refused("--max-size")?;
    Ok(())
}

fn one_that_grows_when_parsed(scratch: &Scratch) -> Result<()> {
    for (start, repeated, mib, end, cause) in [
        (r#"{"runs":["#, "{},", 60, "{}]}", "runs"),
        (r#"{"notes":["#, r#""","#, 600, r#"""]}"#, "--max-size"),
        (r#"{"runs":"#, "[", 8, "", "damaged"),
        (r#"{"unknown":"#, "[", 8, "", "damaged"),
    ] {
        write(scratch, start, repeated, mib, end)?;
        expect_refusal(scratch, cause)?;
    }
    Ok(())
}

fn one_that_grows_when_spelled_out(scratch: &Scratch) -> Result<()> {
    let chain = |depth: u32| (0..depth).map(|id| json!([0, id.checked_sub(1)])).collect::<Value>();
    let profile = |name: usize, depth: u32| {
        let sample =
            json!({"thread": 0, "stack": depth - 1, "in_kernel": false, "truncated": false});
        json!({
            "runs": [{}],
            "processes": [{"run": 0, "pid": 1, "name": ""}],
            "threads": [{"process": 0, "tid": 1, "name": ""}],
            "code": {
                "paths": [""],
                "functions": [{"name": "f".repeat(name), "module": 0}],
                "locations": [{"offset": 0, "frames": [{"function": 0}]}],
            },
            "stacks": chain(depth),
            "cpu": {"period_ns": 1, "samples": vec![json!([sample, 1]); 1000]},
        })
    };
    write(scratch, &profile(10, 100).to_string(), " ", 0, "")?;
    capped(scratch, 512)?.args(["report", "bomb"]).succeed()?;
    for (name, depth, cause) in
        [(60_000, 4000, "--max-size"), (1, 50_000, "deeper"), (1 << 20, 1, "too long")]
    {
        write(scratch, &profile(name, depth).to_string(), " ", 0, "")?;
        expect_refusal(scratch, cause)?;
    }
    Ok(())
}

fn a_newer_one(scratch: &Scratch) -> Result<()> {
    let mut bytes = fs::read(scratch.fixture("v1.sonde")?)?;
    bytes[HEADER_BYTES - 1] = 1;
    fs::write(scratch.path("bomb"), bytes)?;
    expect_refusal(scratch, "use a newer sonde")
}

fn text_without_end(scratch: &Scratch) -> Result<()> {
    let events: String = (0..50_000).map(|number| format!("1,,e{number},1,100.00\n")).collect();
    fs::write(scratch.path("events"), events)?;
    fs::write(scratch.path("line"), "1,,a/".repeat(1 << 20))?;
    let parts: String = (0..20_000).map(|number| format!("e{number}={{}}\n")).collect();
    fs::write(scratch.path("names"), format!("[{}]\n{parts}", "a".repeat(500_000)))?;
    fs::write(scratch.path("nested"), format!("a = {}", "[".repeat(500_000)))?;
    for (words, cause) in [
        (&["events"][..], "different events"),
        (&["line"], "line 1 is longer"),
        (&["--print-table", "--costs", "/dev/zero"], "larger than the limit"),
        (&["--print-table", "--costs", "names"], "a name is longer"),
        (&["--print-table", "--costs", "nested"], "nested, line 1"),
    ] {
        capped(scratch, 512)?.arg("cost").args(words).finish()?.refused(cause)?;
    }
    Ok(())
}

/// Writes the file `bomb`: a profile with about `mib` of `repeated` in its middle.
fn write(scratch: &Scratch, start: &str, repeated: &str, mib: usize, end: &str) -> Result<()> {
    let pack = |text: &str| zstd::encode_all(text.as_bytes(), 1);
    let header = fs::read(scratch.fixture("v1.sonde")?)?[..HEADER_BYTES].to_vec();
    let middle = pack(&repeated.repeat((1 << 20) / repeated.len()))?.repeat(mib);
    Ok(fs::write(scratch.path("bomb"), [header, pack(start)?, middle, pack(end)?].concat())?)
}

fn expect_refusal(scratch: &Scratch, cause: &str) -> Result<()> {
    capped(scratch, 768)?.args(["report", "bomb"]).finish()?.refused(cause).map(drop)
}
