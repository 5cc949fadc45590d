//! What the `memory` collector costs.

use anyhow::{Result, ensure};

use super::footprint;
use super::lab::Lab;
use super::outcome::Outcome;
use super::pairing::{Series, interleave};
use super::profile::Profile;
use super::table::Row;

const OPTIONS: [&str; 2] = ["--collect", "memory"];
const LOOP_TIME: &str = "loop";

pub fn bandwidth(lab: &Lab) -> Result<Vec<Row>> {
    slowdown(lab, ["bandwidth", "100"], 1.03)
}

pub fn malloc(lab: &Lab) -> Result<Vec<Row>> {
    slowdown(lab, ["malloc", "10000000"], 1.05)
}

pub fn bounded(lab: &Lab) -> Result<Vec<Row>> {
    lab.compile("gcc", "memory_cost", &[])?;
    let peak_mb = |gibibytes| {
        let (_, bytes) = footprint::of_collector(|| record(lab, ["touch", gibibytes]))?;
        Ok(bytes as f64 / 1e6)
    };
    let [large, small] = interleave(
        lab.rounds,
        [("10 GiB", &mut || peak_mb("10")), ("1 GiB", &mut || peak_mb("1"))],
    )?;
    Ok(vec![Row::compare(&large, &small, "MB", Some(1.25)).about("peak RSS")])
}

fn slowdown(lab: &Lab, arguments: [&str; 2], target: f64) -> Result<Vec<Row>> {
    lab.compile("gcc", "memory_cost", &[])?;
    let mut costs = Vec::new();
    let mut sonde = || {
        let (outcome, profile) = record(lab, arguments)?;
        let cost_ns = profile.overhead_ns();
        ensure!(cost_ns > 0, "the profile does not say what its samples cost");
        costs.push(cost_ns as f64 / 1e9);
        outcome.number_after(LOOP_TIME)
    };
    let mut plain =
        || Outcome::of(lab.command("./memory_cost").args(arguments))?.number_after(LOOP_TIME);
    let [sonde, plain] = interleave(lab.rounds, [("sonde", &mut sonde), ("plain", &mut plain)])?;
    // Two plain runs can differ by more than the target, so the overhead is also worked out.
    let values = plain.values.iter().zip(costs).map(|(seconds, cost)| seconds + cost).collect();
    let modelled = Series { name: "(plain + hits x cost)", values };
    Ok([sonde, modelled].iter().map(|arm| Row::compare(arm, &plain, "s", Some(target))).collect())
}

fn record(lab: &Lab, [name, count]: [&str; 2]) -> Result<(Outcome, Profile)> {
    let (outcome, profile) = Profile::record(lab, &OPTIONS, &["./memory_cost", name, count])?;
    // Half the default rate leaves room for a busy machine.
    let least = (outcome.number_after(LOOP_TIME)? * 100.0) as u64;
    let samples = profile.memory_samples();
    ensure!(samples > least, "the profile has {samples} samples, not over {least}");
    Ok((outcome, profile))
}
