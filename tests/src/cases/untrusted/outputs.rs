//! Root writes through no link or pipe that another user has planted.

use std::fs;
use std::os::unix::fs::MetadataExt;

use anyhow::{Result, ensure};

use super::shell;
use crate::cases::HOST;
use crate::harness::{Run, Scratch, Suite};

const PLANT: &str = "mkdir roots; echo kept > roots/file; ln -s roots own
                     ln -s roots/file link; ln -s roots folder; ln -s folder chain; mkfifo pipe
                     chown -h 65534 link folder pipe";

pub fn register(suite: &mut Suite) {
    suite.add(HOST, what_is_planted_is_refused);
    suite.add(HOST, a_link_that_is_planted_during_the_run_is_not_followed);
    suite.add(HOST, roots_own_links_lead_to_a_private_profile);
}

fn what_is_planted_is_refused(scratch: &Scratch) -> Result<()> {
    shell(scratch, PLANT)?;
    for (path, cause) in [
        ("link", "symbolic link"),
        ("folder/file", "another user's symbolic link"),
        ("chain/file", "another user's symbolic link"),
        ("pipe", "another user's pipe"),
    ] {
        scratch.sonde()?.args(["record", "-o", path, "true"]).finish()?.refused(cause)?;
        let mut report = scratch.sonde()?;
        report
            .arg("report")
            .arg(scratch.fixture("v1.sonde")?)
            .args(["-o", path])
            .finish()?
            .refused(cause)?;
    }
    for path in ["folder", "folder/new"] {
        let mut rank = scratch.sonde()?;
        rank.env("PMI_RANK", "0").args(["record", "-o", path, "true"]);
        rank.finish()?.refused("another user's symbolic link")?;
    }
    expect_untouched(scratch)
}

fn a_link_that_is_planted_during_the_run_is_not_followed(scratch: &Scratch) -> Result<()> {
    shell(scratch, &format!("{PLANT}; mkdir out"))?;
    let record = |path, job| {
        scratch.sonde()?.args(["record", "--collect", "none", "-o", path, "sh", "-c", job]).finish()
    };
    record("late", "mv link late")?.exited_with(0)?;
    record("out/file", "rm -r out; mv folder out")?.exited_with(125)?;
    expect_untouched(scratch)
}

fn roots_own_links_lead_to_a_private_profile(scratch: &Scratch) -> Result<()> {
    shell(scratch, &format!("{PLANT}; chmod 666 roots/file"))?;
    scratch.sonde()?.args(["record", "--collect", "none", "-o", "own/file", "true"]).succeed()?;
    let mode = fs::metadata(scratch.path("roots/file"))?.mode() & 0o7777;
    ensure!(mode == 0o600, "the profile has the mode {mode:o}");
    scratch.sonde()?.args(["report", "roots/file"]).succeed().map(drop)
}

fn expect_untouched(scratch: &Scratch) -> Result<()> {
    let found = shell(scratch, "ls -A roots; cat roots/file")?;
    ensure!(found == "file\nkept\n", "root's folder holds {found}");
    Ok(())
}
