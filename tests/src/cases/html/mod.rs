//! The HTML page, as a browser shows it.

mod names;
mod pages;
mod parts;
mod scale;
mod using;
mod worlds;

use std::fs;

use anyhow::{Result, ensure};

use crate::harness::{Browser, PROFILE, Run, Scratch, Suite};

const PAGE: &str = "page.html";

/// The profile file's header, as docs/formats.md has it.
const HEADER: &[u8] = b"\x53\x2a\x4d\x18\x0c\0\0\0sondepro\x01\0\0\0";

pub fn register(suite: &mut Suite) {
    pages::register(suite);
    names::register(suite);
    parts::register(suite);
    using::register(suite);
    scale::register(suite);
    worlds::register(suite);
}

/// Opens the page of the case's profile.
fn open(scratch: &Scratch) -> Result<Browser> {
    scratch.sonde()?.args(["report", PROFILE, "-o", PAGE]).succeed()?;
    Browser::open(scratch, PAGE)
}

/// Makes this JSON the case's profile.
fn store(scratch: &Scratch, profile: &str) -> Result<()> {
    let packed = zstd::encode_all(profile.as_bytes(), 1)?;
    Ok(fs::write(scratch.path(PROFILE), [HEADER, &packed].concat())?)
}

fn expect_column(page: &mut Browser, table: &str, heading: &str, first: &[&str]) -> Result<()> {
    let cells = page.column(table, heading)?;
    ensure!(
        cells.iter().take(first.len()).eq(first),
        "{heading} in {table} should start with {first:?}: {cells:?}"
    );
    Ok(())
}

fn expect_sections(page: &mut Browser, titles: &[&str]) -> Result<()> {
    let mut found = page.texts("nav a")?;
    // Whether there are findings depends on how busy the machine is.
    found.retain(|title| title != "Findings");
    ensure!(found == titles, "expected the sections {titles:?}, not {found:?}");
    Ok(())
}
