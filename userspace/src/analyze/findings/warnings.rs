//! Warnings, which give reasons to doubt the profile.

use super::{Finding, MIN_SAVING_NS, MIN_SHARE};
use crate::analyze::amount::{count, time};
use crate::analyze::overhead::{Estimate, cost_ns};
use crate::analyze::source_line::SourceLine;
use crate::analyze::table::total;
use crate::profile::{Overhead, OverheadSource, Profile};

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

/// Any job waits a little for the collector at its start, which is no reason for a warning.
fn unusual<'p>(estimate: &Estimate<'p>) -> impl Iterator<Item = &'p Overhead> {
    estimate.parts().filter(|cost| match cost.source {
        OverheadSource::ReadingSamples | OverheadSource::Displaced | OverheadSource::Waiting => {
            cost_ns(cost) > USUAL_WAIT_NS
        }
        _ => true,
    })
}

pub fn overhead(profile: &Profile) -> Option<Finding<'static>> {
    let heavy = Estimate::of_runs(profile).into_iter().flatten().filter(|estimate| {
        total(unusual(estimate).map(cost_ns)) as f64
            >= MIN_SAVING_NS.max(MIN_SHARE * estimate.busy_ns as f64)
    });
    let heavy = heavy.filter_map(|estimate| Some((estimate, estimate.percent?)));
    let (estimate, percent) = heavy.max_by(|a, b| a.1.total_cmp(&b.1))?;
    let most = unusual(&estimate).max_by_key(|cost| cost_ns(cost))?;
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
        OverheadSource::Switches | OverheadSource::Hooks => {
            "Waits and system calls look longer than they are. For true CPU times, use --collect cpu alone."
        }
        _ => "Lower -F, or record with fewer collectors.",
    };
    let evidence = format!(
        "They took about {percent:.1}% of the time, much of it for {} ({}).",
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
