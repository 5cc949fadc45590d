//! Names come from the traced program, and stay text.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{PAGE, open, store};
use crate::cases::{HOST, USER};
use crate::harness::{Browser, Mpi, PROFILE, Run, Scratch, Suite, Workload, machine};

const HOSTILE: &str = "=1</script><!--<img src=x onerror=alert(1)>\"'&amp;\n\x1b[2J\u{202e}";
const SHOWN: &str = r#"=1</script><!--<img src=x onerror=alert(1)>"'&amp;\n\u{1b}[2J\u{202e}"#;

pub fn register(suite: &mut Suite) {
    suite.add(HOST, a_programs_hostile_symbol_and_argument_stay_text);
    suite.add(HOST, every_name_in_a_profile_stays_text);
    suite.add(USER, the_policy_refuses_markup_and_other_scripts);
}

fn a_programs_hostile_symbol_and_argument_stay_text(scratch: &Scratch) -> Result<()> {
    let name = [HOSTILE.as_bytes(), b"\xff"].concat();
    scratch
        .command(machine::program("objcopy")?)
        .args(["--strip-debug", "--redefine-sym"])
        .arg(OsStr::from_bytes(&[b"inner=", &name[..]].concat()))
        .arg(Workload::new("gcc", "shares.c").build()?)
        .arg("program")
        .succeed()?;
    scratch.record("cpu", &[])?.arg("./program").arg(OsStr::from_bytes(&name)).succeed()?;
    let mut page = open(scratch)?;
    for selector in ["title", "h1", "#neighbours code"] {
        page.expect(selector, &format!("{SHOWN}\u{fffd}"))?;
    }
    expect_inert(scratch, page)
}

fn every_name_in_a_profile_stays_text(scratch: &Scratch) -> Result<()> {
    scratch.record("mpi,cpu,memory,counters", &[])?.args(Mpi::Mpich.job(2, "ring.c")?).succeed()?;
    let mut profile = scratch.stored()?;
    profile["notes"] = ["a note"].into();
    poison(&mut profile, false);
    store(scratch, &profile.to_string())?;
    let mut page = open(scratch)?;
    let parts = ["rank-times", "site-times", "waits", "functions", "objects", "events", "hosts"];
    for part in parts.into_iter().chain(["findings", "caveats"]) {
        page.expect(&format!("#{part}"), "<img src=x onerror=alert(1)>")?;
    }
    expect_inert(scratch, page)
}

fn the_policy_refuses_markup_and_other_scripts(scratch: &Scratch) -> Result<()> {
    store(scratch, "{}")?;
    scratch.sonde()?.args(["report", PROFILE, "-o", PAGE]).succeed()?;
    let file = fs::read_to_string(scratch.path(PAGE))?;
    let intruder = "<script>window.intruded = true</script></body>";
    fs::write(scratch.path(PAGE), file.replace("</body>", intruder))?;
    let mut page = Browser::open(scratch, PAGE)?;
    page.expect("footer", "Written by sonde")?;
    ensure!(page.evaluate("'intruded' in window")? == false, "a foreign script ran");
    let markup = "try { document.body.innerHTML = '<b>'; 'made' } catch (error) { error.name }";
    ensure!(page.evaluate(markup)? == "TypeError", "a string became markup");
    let console = page.close().err().context("the console shows no violation")?.to_string();
    ensure!(console.contains("Content Security Policy"), "{console}");
    Ok(())
}

fn poison(value: &mut Value, is_name: bool) {
    const NAMES: [&str; 8] = ["name", "paths", "host", "kernel", "command", "op", "notes", "cause"];
    match value {
        Value::String(text) if is_name => text.push_str(HOSTILE),
        Value::Array(items) => items.iter_mut().for_each(|item| poison(item, is_name)),
        Value::Object(fields) => {
            fields.iter_mut().for_each(|(key, field)| poison(field, NAMES.contains(&&**key)));
        }
        _ => {}
    }
}

fn expect_inert(scratch: &Scratch, mut page: Browser) -> Result<()> {
    let file = fs::read_to_string(scratch.path(PAGE))?;
    ensure!(!file.contains(['\x1b', '\u{202e}']) && !file.contains("<img"), "a name is unescaped");
    ensure!(page.texts("img, script")?.len() == 2, "a name became an element");
    let has_controls =
        page.evaluate("/[\\0-\\x1f]/.test(document.querySelector('main').textContent)")?;
    ensure!(has_controls == false, "a control character is shown as it is");
    page.close()
}
