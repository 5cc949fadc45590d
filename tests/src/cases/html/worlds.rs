//! The page of a generated profile with two MPI worlds.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{PAGE, expect_column, open, store};
use crate::cases::USER;
use crate::harness::{Browser, PROFILE, Run, Scratch, Suite};

const SECOND: u64 = 1_000_000_000;

pub fn register(suite: &mut Suite) {
    suite.add(USER, each_world_has_its_own_figures_and_pictures);
    suite.add(USER, a_world_and_its_ranks_can_be_chosen);
}

/// World 0 runs for 1 s and world 1 for 4 s, with probes in bursts. Both are balanced.
fn rank(process: u64) -> Value {
    let (world, rank) = (process / 2, process % 2);
    let (app_ns, calls) = [(SECOND, 3), (4 * SECOND, 5)][world as usize];
    let spread = |count, sum: u64| json!({"count": count, "sum": sum, "min": 0, "max": sum});
    let sums = json!({"calls": calls, "timed": spread(calls, app_ns / 10), "sized": spread(0, 0),
        "squared_ns": 0, "span_ns": 0, "large": 0});
    let tally = json!({"calls": calls, "bytes": 8 * calls, "time_ns": 0, "unsized_calls": 0});
    json!({
        "process": process, "world": 99 - world, "rank": rank, "app_ns": app_ns, "late": false,
        "in_bursts": world == 1, "sites": [[0, sums]], "in_flight": [],
        "traffic": {"sizes": [], "peers": [[{"world": rank}, tally]]},
    })
}

fn profile() -> String {
    let process = |pid| json!({"run": 0, "pid": pid, "name": "solver"});
    let profile = json!({
        "runs": [{"host": "a", "command": ["script"], "duration_ns": 5 * SECOND}],
        "processes": Value::from_iter((1..=4).map(process)),
        "mpi": {
            "sites": [{"op": "Wait", "stack": [], "polls": false}],
            "ranks": Value::from_iter((0..4).map(rank)),
        },
    });
    profile.to_string()
}

fn each_world_has_its_own_figures_and_pictures(scratch: &Scratch) -> Result<()> {
    store(scratch, &profile())?;
    let mut page = open(scratch)?;
    page.expect("header .aside", "4 ranks · 2 MPI worlds")?;
    expect_column(&mut page, "#worlds", "Load balance", &["100.0%", "100.0%"])?;
    expect_column(&mut page, "#rank-times", "World", &["0", "0", "1", "1"])?;
    expect_column(&mut page, "#site-times", "Least", &["400 ms#0"])?;
    expect_column(&mut page, "#site-times", "Calls", &["~16"])?;
    page.press("#matrix .cells", &[])?;
    page.expect("#matrix .readout", "rank 0 to rank 0: ~5 messages, ~40 B")?;
    page.press("#matrix select", &["ArrowDown"])?;
    page.press("#matrix .cells", &[])?;
    page.expect("#matrix .readout", "rank 0 to rank 0: 3 messages, 24 B")?;
    page.close()
}

fn a_world_and_its_ranks_can_be_chosen(scratch: &Scratch) -> Result<()> {
    store(scratch, &profile())?;
    for (choice, column, cells) in [
        (&["--rank", "1"][..], "World", &["0", "1"][..]),
        (&["--world", "1"], "App time", &["4.00 s", "4.00 s"]),
        (&["--world", "0", "--rank", "1"], "Rank", &["1"]),
    ] {
        scratch.sonde()?.args(["report", PROFILE, "-o", PAGE]).args(choice).succeed()?;
        let mut page = Browser::open(scratch, PAGE)?;
        let found = page.column("#rank-times", column)?;
        ensure!(found == cells, "with {choice:?}, {column} has {found:?}");
        page.close()?;
    }
    scratch
        .sonde()?
        .args(["report", PROFILE, "--world", "2"])
        .finish()?
        .refused("nothing")
        .map(drop)
}
