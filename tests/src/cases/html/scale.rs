//! The page of a generated profile of 10,000 ranks and 100,000 functions.

use std::fs;

use anyhow::{Result, ensure};

use super::{PAGE, expect_column, open, store};
use crate::cases::USER;
use crate::harness::{Scratch, Suite};

const RANKS: u64 = 10_000;
const FUNCTIONS: u64 = 100_000;
const SITES: u64 = 8;
const BUCKETS: u64 = 100;
const MS: u64 = 1_000_000;
/// This rank spends 1% of its time in MPI, and the others 40%. It also ends in a different call.
const STRAGGLER: u64 = 7777;

pub fn register(suite: &mut Suite) {
    suite.add(USER.long(), a_huge_profile_is_reduced_and_keeps_its_sums_and_its_straggler);
}

fn list(count: u64, item: impl Fn(u64) -> String) -> String {
    format!("[{}]", (0..count).map(item).collect::<Vec<_>>().join(","))
}

/// Each rank sends 1,000 messages of 1 KiB to each of four others.
fn rank(rank: u64) -> String {
    let mpi_ns = if rank == STRAGGLER { MS } else { 40 * MS };
    let sites = list(SITES, |site| {
        let (sum, none) = (mpi_ns * BUCKETS / SITES, r#"{"count":0,"sum":0,"min":0,"max":0}"#);
        format!(
            r#"[{site},{{"calls":1,"timed":{{"count":1,"sum":{sum},"min":{sum},"max":{sum}}},
            "squared_ns":0,"span_ns":0,"sized":{none},"large":0}}]"#
        )
    });
    let peers = list(4, |peer| {
        let to = (rank + [1, RANKS - 1, 2500, RANKS - 2500][peer as usize]) % RANKS;
        format!(
            r#"[{{"world":{to}}},{{"calls":1000,"bytes":1024000,"time_ns":0,"unsized_calls":0}}]"#
        )
    });
    let (width, buckets) = (100 * MS, list(BUCKETS, |_| format!("[{},{mpi_ns}]", 100 * MS)));
    format!(
        r#"{{"process":{rank},"rank":{rank},"app_ns":{},"late":{},"sites":{sites},"in_flight":[{{"site":{},"waited_ns":1}}],
        "traffic":{{"sizes":[],"peers":{peers}}},
        "timeline":{{"start_ns":0,"width_ns":{width},"buckets":{buckets}}}}}"#,
        BUCKETS * width,
        rank == 0,
        u8::from(rank == STRAGGLER),
    )
}

/// Each function calls ten others. The last has 100,000 samples of its own, and the others one.
fn profile() -> String {
    let caller = |at: u64| at.checked_sub(1).map_or("null".into(), |at| (at / 10).to_string());
    let functions = list(FUNCTIONS, |at| {
        format!(r#"{{"name":"solver::Grid<double>::step{at}(int)","module":0}}"#)
    });
    let locations = list(FUNCTIONS, |at| {
        format!(r#"{{"module":0,"offset":{at},"frames":[{{"function":{at}}}]}}"#)
    });
    let stacks = list(FUNCTIONS, |at| format!("[{at},{}]", caller(at)));
    let samples = list(FUNCTIONS, |at| {
        let count = if at == FUNCTIONS - 1 { FUNCTIONS + 1 } else { 1 };
        format!(r#"[{{"thread":0,"stack":{at},"in_kernel":false,"truncated":false}},{count}]"#)
    });
    let runs = list(1000, |host| {
        format!(r#"{{"host":"n{host}","command":["solver"],"duration_ns":{}}}"#, 100 * MS * BUCKETS)
    });
    let processes =
        list(RANKS, |at| format!(r#"{{"run":{},"pid":{at},"name":"solver"}}"#, at / 10));
    let sites = list(SITES, |at| format!(r#"{{"op":"Wait","stack":[{at}],"polls":false}}"#));
    let ranks = list(RANKS, rank);
    format!(
        r#"{{"runs":{runs},"processes":{processes},"threads":[{{"process":0,"tid":0,"name":""}}],
        "code":{{"paths":["solver"],"functions":{functions},"locations":{locations}}},
        "stacks":{stacks},"cpu":{{"period_ns":{MS},"samples":{samples}}},
        "mpi":{{"sites":{sites},"ranks":{ranks}}}}}"#
    )
}

fn a_huge_profile_is_reduced_and_keeps_its_sums_and_its_straggler(scratch: &Scratch) -> Result<()> {
    store(scratch, &profile())?;
    let mut page = open(scratch)?;
    let (bytes, elements) =
        (fs::metadata(scratch.path(PAGE))?.len(), page.evaluate("document.all.length")?);
    ensure!(bytes < 3 << 20, "the page has {bytes} bytes");
    ensure!(elements.as_u64() < Some(10_000), "the page has {elements} elements");
    for (part, text) in [
        ("header", "10,000 ranks · 10,000 processes · 1,000 hosts"),
        ("#timeline", "Each row stands for 128 ranks"),
        ("#rank-times", "500 of 10,000 rows"),
        ("#flame", "of 100,000 frames"),
        ("#functions", "of 100,000 rows"),
    ] {
        page.expect(&format!("{part} .aside"), text)?;
    }

    page.press("#timeline .cells", &["ArrowDown"; STRAGGLER as usize / 128])?;
    page.expect(
        "#timeline .readout",
        "ranks 7680–7807: >=39.7% of app time in MPI (1.0% to 40.0%)",
    )?;
    page.press("#matrix .cells", &[])?;
    // The cell holds 127 pairs of neighbours, in both directions.
    page.expect("#matrix .readout", "ranks 0–127 to ranks 0–127: 254,000 messages, 248 MiB")?;
    expect_column(&mut page, "#site-times", "Least", &["12.5 ms#7777"])?;
    expect_column(&mut page, "#site-times", "Calls", &[">=10,000"])?;
    expect_column(&mut page, "#in-flight", "Rank", &["7777", "0"])?;
    expect_column(&mut page, "#rank-times", "Rank", &["7777"])?;

    page.click(".flame div", "solver::Grid<double>::step9999(")?;
    page.press(".flame", &["ArrowDown"])?;
    page.expect(
        "#flame .readout",
        "50.0% of CPU time, 100 s, 100,001 samples: solver::Grid<double>::step99999(",
    )?;
    page.press(".flame", &["ArrowRight"])?;
    page.expect("#flame .readout", "8 samples: 8 small frames")?;
    expect_column(&mut page, "#callees", "Time", &["100 s", "8.00 ms"])?;
    page.type_text("#flame input", "step99999(")?;
    page.expect("#flame .tools", ">=50.0% of CPU time")?;
    page.type_text("#functions input", "STEP998(")?;
    expect_column(&mut page, "#functions", "Total time", &["111 ms"])?;
    page.close()
}
