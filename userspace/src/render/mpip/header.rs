//! The lines before the first section. They also say what the columns have no room to mark.

use std::fmt::Write as _;
use std::io;
use std::time::{Duration, UNIX_EPOCH};

use super::Options;
use super::job::{Job, MpipRow};
use super::page::Page;
use crate::analyze::TableId;
use crate::analyze::columns::Col;
use crate::analyze::table::Row;

pub fn write(job: &Job, options: &Options, page: &mut Page) -> io::Result<()> {
    let runs = job.analysis.table(TableId::Runs);
    let end = |run: Row| {
        run.integer(Col::StartedS)?.checked_add(run.integer(Col::DurationNs)? / 1_000_000_000)
    };
    let command = runs.rows().find_map(|run| run.text(Col::Command)).unwrap_or_default();
    page.line("@ mpiP")?;
    page.line(&format!("@ Command : {command} "))?;

    let first_rank = |column| number(job.ranks.rows().next().and_then(|rank| rank.integer(column)));
    let fields = [
        ("Version", "3.5.0".into()),
        ("MPIP Build date", concat!("none; written by sonde ", env!("CARGO_PKG_VERSION")).into()),
        ("Start time", date(runs.rows().filter_map(|run| run.integer(Col::StartedS)).min())),
        ("Stop time", date(runs.rows().filter_map(end).max())),
        ("Timer Used", "CLOCK_MONOTONIC".into()),
        ("MPIP env var", as_mpip_options(job, options)),
        ("Collector Rank", first_rank(Col::Rank)),
        ("Collector PID", first_rank(Col::Pid)),
        ("Final Output Dir", ".".into()),
        ("Report generation", "Single collector task".into()),
    ];
    let notes = caveats(job).into_iter().map(|text| ("Note", text));
    let tasks = job.ranks.rows().filter(|_| !options.concise).map(|rank| {
        let host = rank.text(Col::Host).unwrap_or_default();
        ("MPI Task Assignment", format!("{} {host}", number(rank.integer(Col::Rank))))
    });
    for (name, value) in fields.into_iter().chain(notes).chain(tasks) {
        page.line(&format!("@ {name:25}: {value}"))?;
    }
    page.line("")
}

fn number(value: Option<u64>) -> String {
    value.map_or("-1".into(), |value| value.to_string())
}

/// Writes a date in UTC, because the profile does not have the time zone.
fn date(seconds: Option<u64>) -> String {
    let time = seconds.and_then(|seconds| UNIX_EPOCH.checked_add(Duration::from_secs(seconds)));
    let mut text = String::new();
    match time.map(|time| write!(text, "{}", humantime::format_rfc3339_seconds(time))) {
        Some(Ok(())) => text.trim_end_matches('Z').replace(['-', 'T'], " "),
        _ => "[unknown]".into(),
    }
}

/// Returns the value of `MPIP` that would have made mpiP write this report.
fn as_mpip_options(job: &Job, options: &Options) -> String {
    let all = [
        (options.concise, "-c".into()),
        (options.no_detail, "-d".into()),
        (options.fixed_point, "-e".into()),
        (job.depth() != 1, format!("-k {}", job.depth())),
        (options.large_messages, format!("-m {}", job.analysis.profile.mpi.message_threshold)),
        (options.full_paths, "-n".into()),
        (options.point_to_point_histogram, "-p".into()),
        (options.min_percent > 0.0, format!("-t {}", options.min_percent)),
        (options.collective_histogram, "-y".into()),
    ];
    let given: Vec<_> = all.into_iter().filter_map(|(is_on, word)| is_on.then_some(word)).collect();
    if given.is_empty() { "[null]".into() } else { given.join(" ") }
}

fn caveats(job: &Job) -> Vec<String> {
    let table = |id| job.analysis.table(id);
    let sites = |subject: &str, applies: fn(Row) -> bool| {
        let chosen = job.sites().filter(|&site| applies(site));
        let numbers: Vec<_> = chosen.map(|site| number(site.integer(Col::Site))).collect();
        (!numbers.is_empty()).then(|| format!("{subject} at sites {}", numbers.join(" ")))
    };
    let threaded = job.analysis.threaded_ranks();
    let unfinished = table(TableId::MpiInFlight).row_count;
    let own = [
        job.analysis.only_world.map(|world| {
            format!("This is world {world}, the largest of several; --world N shows another")
        }),
        table(TableId::Runs)
            .rows()
            .any(|run| run.is(Col::Partial))
            .then(|| "The recording had not ended".into()),
        sites("Counts and sums are lower bounds", |site| {
            !site.is(Col::Exact) && !site.is(Col::CallsEstimated)
        }),
        sites("Counts and sums are estimates", |site| site.is(Col::CallsEstimated)),
        sites("Times are estimates", |site| site.is(Col::Estimated)),
        (threaded > 0)
            .then(|| format!("Tasks whose threads make their MPI time an estimate: {threaded}")),
        sites("Calls of unknown size are left out of the bytes", |site| {
            site.has(Col::UnsizedCalls)
        }),
        (unfinished > 0).then(|| format!("Calls that had not returned: {unfinished}")),
    ];
    let (losses, notes) = (table(TableId::Losses), table(TableId::Notes));
    let losses = losses.rows().map(|loss| {
        Some(format!("Lost {}: {}", loss.integer(Col::Count)?, loss.text(Col::Cause)?))
    });
    let notes = notes.rows().map(|note| Some(note.text(Col::Text)?.into_owned()));
    own.into_iter().chain(losses).chain(notes).flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_date_past_the_calendar_is_unknown() {
        assert_eq!(date(Some(1_000_000_000)), "2001 09 09 01:46:40");
        assert_eq!([1 << 40, u64::MAX].map(Some).map(date), ["[unknown]"; 2]);
    }
}
