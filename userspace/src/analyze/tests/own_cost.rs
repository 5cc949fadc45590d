//! sonde's own time is never the program's.

use super::*;
use crate::analyze::paths::step::{FrameNamer, PathStep};
use crate::profile::code::SONDE_MODULE;
use crate::profile::cpu::Sample;
use crate::profile::mpi::Probes;
use crate::profile::stack::Stack;
use crate::profile::{Overhead, OverheadSource, Thread};

const CALLS: u64 = 10_000_000;

/// Gives the findings of a rank that spends 3 of its 5 seconds in calls of 300 ns.
fn findings(op: &str, probes: Probes, costs: &[(OverheadSource, u64)]) -> Value {
    let mut profile = lone_rank(5000, &[(op, timed(CALLS, 3000))]);
    profile.mpi.ranks[0].probes = probes;
    let costs =
        costs.iter().cloned().map(|(source, each_ns)| Overhead { source, hits: CALLS, each_ns });
    profile.runs[Id::new(0)].overhead = costs.collect();
    rows(&profile, TableId::Findings, &[Col::Kind, Col::Seconds])
}

/// Adds samples at a new place in a module.
fn sample(profile: &mut Profile, module: &str, count: u64) {
    let thread = profile.threads.add(Thread { process: Id::new(0), tid: 1, name: "t".into() });
    let stack = Stack(location(profile, module), None);
    let stack = Some(profile.stacks.add(stack));
    profile.cpu.period_ns = MS;
    let (in_kernel, kernel_stack, truncated, activity, region) = Default::default();
    profile.cpu.samples.push((
        Sample { thread, stack, in_kernel, kernel_stack, truncated, activity, region },
        count,
    ));
}

#[test]
fn the_cost_of_probes_is_only_a_warning() {
    let kernel = [(OverheadSource::MpiEntry, 160), (OverheadSource::MpiReturn, 120)];
    let warning = json!([["overhead", null]]);
    for op in ["Test", "Allreduce", "Recv"] {
        assert_eq!(findings(op, Probes::Kernel, &kernel), warning, "{op}");
    }
}

#[test]
fn what_the_program_itself_spends_is_still_found() {
    for (op, kind) in
        [("Test", "polling"), ("Allreduce", "tiny_messages"), ("Recv", "communication")]
    {
        let found = findings(op, Probes::Kernel, &[(OverheadSource::MpiEntry, 20)]);
        assert_eq!(found, json!([[kind, 2.8]]));
        // The agent's work is no part of the times that it reports.
        let found = findings(op, Probes::Agent, &[(OverheadSource::MpiAgent, 280)]);
        assert_eq!(found, json!([[kind, 3.0], ["overhead", null]]));
    }
}

#[test]
fn a_rank_pays_only_for_its_own_kind_of_probes() {
    assert_eq!(
        findings("Test", Probes::Agent, &[(OverheadSource::MpiEntry, 280)])[0],
        json!(["polling", 3.0])
    );
}

#[test]
fn sondes_code_is_one_frame_without_an_offset() {
    let mut profile = lone_rank(1000, &[]);
    sample(&mut profile, SONDE_MODULE, 3);
    sample(&mut profile, SONDE_MODULE, 4);
    for table in [TableId::Functions, TableId::CallTree, TableId::Lines] {
        let found = rows(&profile, table, &[Col::Function, Col::File, Col::SelfSamples]);
        assert_eq!(found, json!([["[sonde]", null, 7]]), "{table:?}");
    }
    assert_eq!(rows(&profile, TableId::Lines, &[Col::Line, Col::Offset]), json!([[null, null]]));
    let (namer, step) = (FrameNamer::new(&profile), PathStep::At(Id::new(0)));
    let frames =
        namer.frames(step).into_iter().map(|(function, line)| (function.name, line.number));
    assert_eq!(Vec::from_iter(frames), [("[sonde]".into(), None)]);
    assert!(namer.location(step).is_none());
}

#[test]
fn more_time_in_sonde_is_no_regression() {
    let mut before = lone_rank(1000, &[]);
    sample(&mut before, "/bin/solver", 1000);
    for (module, is_regression) in [(SONDE_MODULE, false), ("/bin/solver", true)] {
        let mut after = before.clone();
        sample(&mut after, module, 900);
        let verdicts = changes([&before, &after], DiffTableId::Functions, &[Col::Regression]);
        assert_eq!(verdicts[0] == json!([true]), is_regression, "{verdicts}");
        // The total has the change too, but leaves the verdict to the row.
        let totals = changes(
            [&before, &after],
            DiffTableId::Totals,
            &[Col::Total, Col::ImpactPercent, Col::Regression],
        );
        let cpu = json!(["cpu", if is_regression { 90.0 } else { 0.0 }, false]);
        assert!(totals.as_array().unwrap().contains(&cpu), "{totals}");
    }
}

#[test]
fn a_cache_line_that_sonde_writes_is_no_finding() {
    for (module, found) in [(SONDE_MODULE, json!([])), ("/bin/solver", json!([["false_sharing"]]))]
    {
        let mut profile = lone_rank(1000, &[]);
        sample(&mut profile, module, 500);
        sample(&mut profile, module, 500);
        let writer =
            |id: u64| json!({"thread": id, "location": id, "bytes": 1 << id, "samples": 500});
        let memory = json!({
            "without_address": 1000,
            "objects": [{"process": 0, "kind": "global"}],
            "shared_lines": [{"object": 0, "address": 64, "samples": 1000, "writers": [writer(0), writer(1)]}],
        });
        profile.memory = serde_json::from_value(memory).unwrap();
        assert_eq!(rows(&profile, TableId::Findings, &[Col::Kind]), found);
    }
}

#[test]
fn faults_in_sonde_are_no_finding() {
    for (module, found) in [(SONDE_MODULE, json!([])), ("/bin/solver", json!([["event_cost"]]))] {
        let mut profile = lone_rank(1000, &[]);
        sample(&mut profile, module, 1000);
        let entry = json!({"costs": [{"ns": 1e3}, {"ns": 1e3}, {"ns": 1e3}], "origin": "test"});
        let counters = json!({
            "events": [{"name": "page-faults"}],
            "rows": [[{"process": 0, "tid": 1, "cpu": 0}, [[500_000, 1, 1]]]],
            "by_location": [[0, [500_000]]],
            "pricing": {"mhz": 1e3, "line_bytes": 64, "element_bytes": 8,
                "costs": {"mhz": 1e3, "events": {"page-faults": entry}}},
        });
        profile.counters = serde_json::from_value(counters).unwrap();
        assert_eq!(rows(&profile, TableId::Findings, &[Col::Kind]), found);
    }
}
