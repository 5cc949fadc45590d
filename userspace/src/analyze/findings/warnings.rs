//! Warnings, which give reasons to doubt the profile.

use super::{Finding, MIN_SAVING_NS, MIN_SHARE};
use crate::analyze::amount::{count, time};
use crate::analyze::run::{busy_ns, cost_ns};
use crate::analyze::source_line::SourceLine;
use crate::analyze::table::total;
use crate::profile::{Overhead, OverheadSource, Profile, Run};

const USUAL_WAIT_NS: u64 = 2_000_000_000;

fn warning(
    kind: &'static str,
    title: &str,
    evidence: String,
    advice: &'static str,
) -> Finding<'static> {
    Finding {
        kind,
        title: title.into(),
        evidence,
        advice,
        saving_ns: None,
        source_line: SourceLine::default(),
    }
}

/// Returns the costs that slowed the target down. Reading samples may have had a CPU to itself, and
/// any job waits a little for the collector at its start, so those are left out.
fn in_target(run: &Run) -> impl Iterator<Item = &Overhead> {
    run.overhead.iter().filter(|cost| match cost.source {
        OverheadSource::ReadingSamples => false,
        OverheadSource::Waiting => cost_ns(cost) > USUAL_WAIT_NS,
        _ => true,
    })
}

pub fn overhead(profile: &Profile) -> Option<Finding<'static>> {
    let runs = profile.runs.iter().zip(busy_ns(profile)?).filter_map(|(run, busy_ns)| {
        let cost_ns = total(in_target(run).map(cost_ns)) as f64;
        (cost_ns >= MIN_SAVING_NS.max(MIN_SHARE * busy_ns as f64))
            .then_some((run, cost_ns / busy_ns as f64))
    });
    let (run, share) = runs.max_by(|a, b| a.1.total_cmp(&b.1))?;
    let most = in_target(run).max_by_key(|cost| cost_ns(cost))?;
    let advice = match most.source {
        OverheadSource::Waiting => {
            "The waits show as [sonde]. To do without them, use --collect cpu,counters alone."
        }
        OverheadSource::MpiAgent
        | OverheadSource::MpiCallers
        | OverheadSource::MpiEntry
        | OverheadSource::MpiReturn
        | OverheadSource::MpiStepped => {
            "Short MPI calls look longer than they are. For true CPU times, leave mpi out of --collect."
        }
        OverheadSource::CallProbes | OverheadSource::SteppedCallProbes => {
            "The counts hold. For true times, record again with fewer --calls, or none."
        }
        _ => "Lower -F, or record with fewer collectors.",
    };
    let evidence = format!(
        "They took about {:.0}% of the time, most of it for {} ({}).",
        100.0 * share.min(1.0),
        most.source.text(),
        time(cost_ns(most) as f64)
    );
    Some(warning("overhead", "sonde's probes slowed this run", evidence, advice))
}

pub fn losses(profile: &Profile) -> Option<Finding<'static>> {
    let most = profile.losses.iter().max_by_key(|loss| loss.count)?;
    let more = if profile.losses.len() > 1 { "; the table `losses` has more" } else { "" };
    let evidence = format!("Lost: {} {}{more}.", count(most.count), most.cause.text());
    let advice = match most.cause.has_limit() {
        true => "Record again with that limit raised.",
        false => "Take the counts as lower bounds, or record again.",
    };
    Some(warning("losses", "The profile is incomplete", evidence, advice))
}
