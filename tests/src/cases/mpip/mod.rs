//! Reports in mpiP's format. The `.txt` files hold what the workloads' sources say they do.

mod peer;
mod sections;

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use self::sections::{Sections, expect_same, word};
use crate::cases::HOST;
use crate::harness::{Mpi, PROFILE, Run, Scratch, Suite, source};

pub fn register(suite: &mut Suite) {
    suite.add_for_each_mpi(HOST, ring_has_mpips_sections_and_columns);
    suite.add(HOST, times_are_those_of_the_tables);
    suite.add(HOST, options_change_what_mpips_change);
    suite.add(HOST, depth_0_has_no_callsites_and_no_cov);
    suite.add(HOST, deeper_sites_have_levels_up_to_main);
    suite.add(HOST, a_site_without_a_line_has_its_address);
    suite.add_for_each(HOST, ["file_io.c", "one_sided.c"], io_and_rma_have_their_sections);
    suite.add(HOST, ranks_that_send_nothing_are_left_out_of_a_sites_bytes);
    suite.add(HOST, histograms_have_mpips_bins);
    suite.add(HOST, the_header_names_estimates);
    suite.add(HOST, what_the_format_cannot_show_is_refused);
    peer::register(suite);
}

fn record(scratch: &Scratch, ranks: u32, workload: &str, options: &[&str]) -> Result<()> {
    scratch
        .run_once(scratch.record("mpi", options)?.args(Mpi::Open.job(ranks, workload)?))
        .map(drop)
}

fn report(scratch: &Scratch, options: &str) -> Result<Sections> {
    let mut sonde = scratch.sonde()?;
    Sections::parse(&sonde.args(["report", PROFILE]).args(options.split(' ')).succeed()?.stdout)
}

fn expect_line(sections: &Sections, title: &str, line: &str) -> Result<()> {
    let text = sections.masked_sections(&[title])?;
    ensure!(format!("\n{text}").contains(&format!("\n{line}\n")), "no\n{line}\nin\n{text}");
    Ok(())
}

fn ring_has_mpips_sections_and_columns(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    scratch.run_once(scratch.record("mpi", &[])?.args(mpi.job(2, "ring.c")?))?;
    scratch.sonde()?.args(["report", PROFILE, "-o", "ring.mpiP"]).succeed()?;
    let verbose = Sections::parse(&fs::read_to_string(scratch.path("ring.mpiP"))?)?;
    expect_same(&verbose.masked()?, include_str!("ring.txt"))?;
    let concise = report(scratch, "--format mpip-concise")?;
    expect_same(&concise.masked()?, include_str!("ring_concise.txt"))?;

    let tables = scratch.report()?;
    for rank in tables.rows("mpi_ranks")? {
        let task = format!(": {} {}", rank.whole("rank")?, rank.text("host")?);
        ensure!(verbose.header.iter().any(|line| line.ends_with(&task)), "{:#?}", verbose.header);
    }
    Ok(())
}

/// Checks that the words from `first` on are these figures, to three digits or two decimals.
fn expect_figures(row: &str, first: usize, figures: &[f64]) -> Result<()> {
    for (index, figure) in (first..).zip(figures) {
        let shown = word(row, index);
        let has_two_decimals = shown.split_once('.').is_some_and(|(_, end)| end.len() == 2);
        let slack = f64::max(figure * 0.0051, if has_two_decimals { 0.0051 } else { 1e-6 });
        ensure!((shown.parse::<f64>()? - figure).abs() <= slack, "expected {figures:?} in {row}");
    }
    Ok(())
}

fn times_are_those_of_the_tables(scratch: &Scratch) -> Result<()> {
    record(scratch, 2, "ring.c", &[])?;
    let (tables, verbose) = (scratch.report()?, report(scratch, "--format mpip")?);
    let concise = report(scratch, "--format mpip-concise")?;
    // `*` stands for every rank.
    let select = |row, site: Option<usize>, rank: Option<usize>| {
        let keys = [("site", site), ("rank", rank)].into_iter();
        serde_json::Value::from_iter(
            keys.filter_map(|(key, index)| Some((key, word(row, index?).parse::<u64>().ok()?))),
        )
    };
    for row in verbose.find("MPI Time")?.rows() {
        let sum = |column| tables.sum("mpi_ranks", select(row, None, Some(0)), column);
        let (app, mpi) = (sum("app_ns")? as f64 / 1e9, sum("mpi_ns")? as f64 / 1e9);
        expect_figures(row, 1, &[app, mpi, 100.0 * mpi / app])?;
    }
    let top = verbose.find("Aggregate Time")?;
    for row in top.rows() {
        let site = tables.one("mpi_sites", select(row, Some(1), None))?;
        let [time, app, mpi, calls, cov] =
            ["time_ns", "app_percent", "mpi_percent", "calls", "cov"].map(|name| site.real(name));
        expect_figures(row, 2, &[time? / 1e6, app?, mpi?, calls?, cov?])?;
    }
    let times = top.rows().map(|row| word(row, 2).parse()).collect::<Result<Vec<f64>, _>>()?;
    ensure!(times.iter().rev().is_sorted(), "not descending: {times:?}");
    for row in verbose.find("Callsite Time")?.rows() {
        let table = if word(row, 2) == "*" { "mpi_sites" } else { "mpi_site_ranks" };
        let own = tables.one(table, select(row, Some(1), Some(2)))?;
        let [max, time, min, app, mpi] =
            ["max_ns", "time_ns", "min_ns", "app_percent", "mpi_percent"]
                .map(|name| own.real(name));
        let mean = time? / own.real("calls")?;
        expect_figures(row, 4, &[max? / 1e6, mean / 1e6, min? / 1e6, app?, mpi?])?;
    }

    // Rank 0 waits for rank 1, at the barrier.
    let of_ranks = |table, mut pattern: serde_json::Value, column, unit: f64| {
        [0, 1].map(|rank| {
            pattern["rank"] = rank.into();
            anyhow::Ok(tables.one(table, pattern.clone())?.real(column)? / unit)
        })
    };
    let row = |section, name| {
        let found = concise.find(section)?.rows().find(|row| word(row, 0) == name);
        found.with_context(|| format!("no {name} in {section}"))
    };
    let [long, short] = of_ranks("mpi_site_ranks", json!({"op": "Barrier"}), "time_ns", 1e6);
    let (long, short) = (long?, short?);
    let figures = [long, long.midpoint(short), short, 0.0, 1.0];
    expect_figures(row("Callsite Time", "Barrier")?, 3, &figures)?;
    for (index, column) in [(1, "app_ns"), (2, "mpi_ns")] {
        let [first, second] = of_ranks("mpi_ranks", json!({}), column, 1e9);
        let (first, second) = (first?, second?);
        let task = |name| row("Task Time", name);
        expect_figures(task("Max")?, index, &[first.max(second)])?;
        expect_figures(task("Max")?, index + 2, &[f64::from(second > first)])?;
        expect_figures(task("Mean")?, index, &[first.midpoint(second)])?;
        expect_figures(task("Min")?, index, &[first.min(second)])?;
        expect_figures(task("Min")?, index + 2, &[f64::from(second < first)])?;
        expect_figures(task("Stddev")?, index, &[(first - second).abs() / 2f64.sqrt()])?;
        expect_figures(task("Aggregate")?, index, &[first + second])?;
    }
    Ok(())
}

fn options_change_what_mpips_change(scratch: &Scratch) -> Result<()> {
    record(scratch, 2, "ring.c", &["--message-threshold", "104"])?;
    let changed = report(scratch, "--format mpip --fixed-point --full-paths --large-messages")?;
    let sent = "Aggregate Sent";
    expect_line(
        &changed,
        sent,
        "Isend                   #         14   1456.000    104.000   0.09",
    )?;
    let large = "\nTotal send/collective operation calls >= 104 bytes : 216 of 418 operations";
    expect_line(&changed, sent, large)?;
    for row in changed.find("Callsites")?.rows() {
        ensure!(source("ring.c").to_str() == Some(word(row, 2)), "no full path in {row}");
    }
    let options = "@ MPIP env var             : -e -m 104 -n".to_owned();
    ensure!(changed.header.contains(&options), "{:#?}", changed.header);

    for format in ["mpip", "mpip-concise"] {
        let short = report(scratch, &format!("--format {format} --no-detail"))?;
        let whole = report(scratch, &format!("--format {format}"))?;
        let kept = whole.titles().into_iter().filter(|title| !title.starts_with("Callsite"));
        ensure!(kept.eq(short.titles()), "--no-detail gave {:?}", short.titles());
    }

    let (tables, few) = (scratch.report()?, report(scratch, "--format mpip --min-percent 30")?);
    let listed = Vec::from_iter(few.find("Callsite Time")?.rows());
    for own in tables.rows("mpi_site_ranks")? {
        let (site, rank) = (own.whole("site")?.to_string(), own.whole("rank")?.to_string());
        let has =
            |rank: &str| listed.iter().any(|row| (word(row, 1), word(row, 2)) == (&site, rank));
        let is_right = has("*") && has(&rank) == (own.real("mpi_percent")? >= 30.0);
        ensure!(is_right, "{own} against {listed:#?}");
    }
    Ok(())
}

fn depth_0_has_no_callsites_and_no_cov(scratch: &Scratch) -> Result<()> {
    record(scratch, 2, "ring.c", &["--depth", "0"])?;
    let flat = report(scratch, "--format mpip")?;
    ensure!(flat.find("Callsites").is_err(), "{:?}", flat.titles());
    let (top, titles) =
        ("Aggregate Time", "Call                 Site       Time    App%    MPI%      Count");
    expect_line(&flat, top, titles)?;
    expect_line(&flat, top, "Sendrecv                #          #       #       #        202")?;
    let all = "Isend                #    *      14       104       104       104      1456";
    expect_line(&flat, "Callsite Message", all)
}

fn deeper_sites_have_levels_up_to_main(scratch: &Scratch) -> Result<()> {
    record(scratch, 2, "ring.c", &["--depth", "3"])?;
    let sites = report(scratch, "--format mpip")?.masked_sections(&["Callsites"])?;
    expect_same(&sites, include_str!("ring_levels.txt"))
}

fn a_site_without_a_line_has_its_address(scratch: &Scratch) -> Result<()> {
    let stripped = Mpi::Open.workload("ring.c").flags(["-s"]).build()?;
    scratch.record("mpi", &[])?.args(Mpi::Open.launch(2, stripped)?).succeed()?;
    let offset = scratch.report()?.one("mpi_sites", json!({"op": "Barrier"}))?.whole("offset")?;
    let line = format!("  #   0 {offset:<#24x} [unknown]                Barrier");
    expect_line(&report(scratch, "--format mpip")?, "Callsites", &line)
}

fn io_and_rma_have_their_sections(scratch: &Scratch, workload: &str) -> Result<()> {
    record(scratch, 2, workload, &[])?;
    let subjects = ["Sent", "I/O", "RMA"];
    let text = report(scratch, "--format mpip")?.masked_sections(&subjects)?
        + &report(scratch, "--format mpip-concise")?.masked_sections(&["callsites, bytes"])?;
    let is_io = workload == "file_io.c";
    expect_same(
        &text,
        if is_io { include_str!("file_io.txt") } else { include_str!("one_sided.txt") },
    )
}

fn ranks_that_send_nothing_are_left_out_of_a_sites_bytes(scratch: &Scratch) -> Result<()> {
    record(scratch, 3, "collectives.c", &[])?;
    let verbose = report(scratch, "--format mpip")?;
    let only_the_root = "
Scatter              #    1       2        52        52        52       104
Scatter              #    *       2        52        52        52       104
";
    let uneven = "
Gatherv              #    0       2        12        12        12        24
Gatherv              #    1       2        20        20        20        40
Gatherv              #    2       2        44        44        44        88
Gatherv              #    *       6        44     25.33        12       152
";
    expect_line(&verbose, "Callsite Message", only_the_root)?;
    expect_line(&verbose, "Callsite Message", uneven)?;
    for top in ["Aggregate Time", "Aggregate Sent"] {
        ensure!(verbose.find(top)?.rows().count() == 20, "{top} is no top twenty");
    }
    let extremes = "Scatter              #       3       104     34.67         0      1      0";
    expect_line(&report(scratch, "--format mpip-concise")?, "Callsite Message", extremes)
}

fn histograms_have_mpips_bins(scratch: &Scratch) -> Result<()> {
    record(scratch, 2, "ring.c", &[])?;
    let both = report(scratch, "--format mpip --collective-histogram --point-to-point-histogram")?;
    let text = both.masked_sections(&["Collective", "Point-To-Point"])?;
    expect_same(&text, include_str!("ring_histograms.txt"))?;
    let tables = scratch.report()?;
    both.find("Collective")?.rows().try_for_each(|row| {
        let op = tables.one("mpi_ops", json!({"op": word(row, 0)}))?;
        expect_figures(row, 1, &[op.real("mpi_percent")?])
    })
}

fn the_header_names_estimates(scratch: &Scratch) -> Result<()> {
    record(scratch, 2, "polling.c", &[])?;
    let (tables, header) = (scratch.report()?, report(scratch, "--format mpip")?.header);
    let polls = tables.select("mpi_sites", json!({"estimated": true}))?;
    let numbers = polls.iter().map(|site| Ok(format!(" {}", site.whole("site")?)));
    let numbers = numbers.collect::<Result<String>>()?;
    let note = format!("@ Note                     : Times are estimates at sites{numbers}");
    ensure!(header.contains(&note), "no {note:?} in {header:#?}");
    Ok(())
}

fn what_the_format_cannot_show_is_refused(scratch: &Scratch) -> Result<()> {
    scratch.record("mpi", &[])?.arg("true").succeed()?;
    for (options, subject) in [
        ("report test.sonde -o none.mpiP", "no MPI ranks"),
        ("report test.sonde --format mpip --table mpi_sites", "--table"),
        ("report test.sonde --fixed-point", "--format mpip"),
        ("cache --format mpip", "text, json, csv, html"),
    ] {
        scratch.sonde()?.args(options.split(' ')).finish()?.refused(subject)?;
    }
    ensure!(!scratch.has("none.mpiP"), "a refused report left a file");
    Ok(())
}
