//! Ranks with entry probes alone have times from samples, and in bursts their counts are scaled.

use super::*;
use crate::profile::mpi::Probes;

#[test]
fn a_sampled_time_is_marked_and_has_no_extremes() {
    let profile = sampled_rank(&[("Send", sampled(50, 200))]);
    for table in [TableId::MpiSites, TableId::MpiOps, TableId::MpiSiteRanks] {
        assert_eq!(
            rows(
                &profile,
                table,
                &[
                    Col::TimeNs,
                    Col::MeanNs,
                    Col::MinNs,
                    Col::MaxNs,
                    Col::StddevNs,
                    Col::Estimated,
                    Col::Exact
                ]
            ),
            json!([[200 * MS, 4 * MS, null, null, null, true, true]])
        );
    }
    assert_eq!(
        rows(&profile, TableId::MpiRanks, &[Col::MpiNs, Col::Estimated]),
        json!([[200 * MS, true]])
    );
}

#[test]
fn a_sampled_rank_borrows_no_time_from_a_timed_one() {
    let mut profile = sampled_rank(&[("Barrier", sampled(10, 20))]);
    add_rank(&mut profile, (0, 1), 1000, &[("Barrier", timed(10, 620))]);
    assert_eq!(
        rows(&profile, TableId::MpiSiteRanks, &[Col::TimeNs, Col::Estimated]),
        json!([[20 * MS, true], [620 * MS, false]])
    );
    assert_eq!(
        rows(&profile, TableId::MpiWaits, &[Col::LateRank, Col::WaitedNs, Col::Estimated]),
        json!([[0, 600 * MS, true]])
    );
}

#[test]
fn without_samples_the_time_is_unknown() {
    let mut profile = sampled_rank(&[("Barrier", sampled(10, 0))]);
    add_rank(&mut profile, (0, 1), 1000, &[("Barrier", timed(10, 620))]);
    profile.cpu.period_ns = 0;
    assert_eq!(rows(&profile, TableId::MpiRanks, &[Col::MpiNs]), json!([[null], [620 * MS]]));
    for table in [TableId::MpiEfficiency, TableId::MpiWaits, TableId::Findings] {
        assert_eq!(Analysis::new(&profile).table(table).row_count, 0, "{table:?}");
    }
}

#[test]
fn counts_from_bursts_are_estimates_and_no_lower_bounds() {
    let profile = rank_in_bursts();
    for table in [TableId::MpiSites, TableId::MpiOps, TableId::MpiSiteRanks, TableId::MpiRanks] {
        assert_eq!(
            rows(&profile, table, &[Col::CallsEstimated, Col::Exact]),
            json!([[true, false]])
        );
    }
    assert_eq!(
        rows(&profile, TableId::MpiSizes, &[Col::CallsEstimated, Col::TimeNs]),
        json!([[true, null]])
    );
    assert_eq!(
        changes([&profile, &profile], DiffTableId::Sites, &[Col::Calls.change()]),
        json!([[null]])
    );
}

#[test]
fn a_site_that_only_samples_saw_keeps_its_time() {
    let profile =
        sampled_rank(&[("Recv", SiteTotals { sampled_ns: 300 * MS, ..SiteTotals::default() })]);
    assert_eq!(rows(&profile, TableId::MpiRanks, &[Col::AppPercent]), json!([[30.0]]));
}

#[test]
fn a_diff_allows_for_the_noise_of_samples() {
    let before = sampled_rank(&[("Send", sampled(50, 200))]);
    let verdict = |after: &Profile| {
        changes([&before, after], DiffTableId::Sites, &[Col::Estimated, Col::Regression])
    };
    assert_eq!(verdict(&sampled_rank(&[("Send", sampled(50, 300))])), json!([[true, false]]));
    assert_eq!(verdict(&lone_rank(1000, &[("Send", timed(50, 700))])), json!([[true, true]]));
}

#[test]
fn processes_say_what_counted_their_calls() {
    let mut profile = lone_rank(1, &[]);
    add_rank(&mut profile, (0, 1), 1, &[]).probes = Probes::Agent;
    profile.processes.add(Process { run: Id::new(0), pid: 9, name: "mpirun".into() });
    assert_eq!(
        rows(&profile, TableId::Processes, &[Col::Probes]),
        json!([["kernel"], ["agent"], [null]])
    );
}
