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
    slowdown(lab, ["bandwidth", "100"], 1.02)
}

pub fn malloc(lab: &Lab) -> Result<Vec<Row>> {
    const PAIRS: &str = "10000000";
    lab.compile("gcc", "memory_cost", &[])?;
    let plain = |name| {
        Outcome::of(lab.command("./memory_cost").args([name, PAIRS]))?.number_after(LOOP_TIME)
    };
    let recorded = |name| {
        let (outcome, profile) = Profile::record(lab, &OPTIONS, &["./memory_cost", name, PAIRS])?;
        ensure!(
            name != "large" || profile.overhead_ns() > 10_000_000,
            "the blocks were not tracked"
        );
        outcome.number_after(LOOP_TIME)
    };
    let [small, large, plain_small, plain_large] = interleave(
        lab.rounds,
        [
            ("small pairs", &mut || recorded("malloc")),
            ("pairs of 8 KiB", &mut || recorded("large")),
            ("plain small pairs", &mut || plain("malloc")),
            ("plain pairs of 8 KiB", &mut || plain("large")),
        ],
    )?;
    Ok(vec![
        Row::compare(&small, &plain_small, "s", Some(1.3)),
        Row::compare(&large, &plain_small, "s", Some(12.0)),
        Row::compare(&large, &plain_large, "s", None),
    ])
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
