//! A rank's MPI time has its unfinished calls, and counts no moment twice.

use super::*;

#[test]
fn an_unfinished_call_counts_once() {
    let mut profile = recording();
    add_rank(&mut profile, (0, 0), 10_000, &[("Barrier", timed(1, 1000))]);
    add_rank(&mut profile, (0, 1), 10_000, &[("Barrier", timed(1, 1000))]);
    hang(&mut profile, "Recv", 7000, 0);
    assert_eq!(rows(&profile, TableId::MpiRanks, &[Col::AppPercent]), json!([[10.0], [80.0]]));
    assert_eq!(rows(&profile, TableId::MpiEfficiency, &[Col::MeanUsefulNs]), json!([[5500 * MS]]));
    assert_eq!(
        rows(&profile, TableId::MpiSites, &[Col::Op, Col::TimeNs]),
        json!([["Barrier", 2000 * MS]])
    );
}

#[test]
fn a_hang_is_no_imbalance() {
    let mut profile = lone_rank(10_000, &[("Send", timed(1, 1))]);
    add_rank(&mut profile, (0, 1), 10_000, &[]);
    hang(&mut profile, "Recv", 9000, 0);
    assert_eq!(
        rows(&profile, TableId::Findings, &[Col::Kind, Col::Seconds]),
        json!([["stuck", 9.0]])
    );
}

#[test]
fn a_listening_thread_costs_its_rank_nothing() {
    let profile = listener(2000);
    assert_eq!(
        rows(
            &profile,
            TableId::MpiSites,
            &[Col::TimeNs, Col::OverlappedNs, Col::AppPercent, Col::MpiPercent]
        ),
        json!([[2000 * MS, 1980 * MS, 1.0, 100.0]])
    );
    assert_eq!(
        rows(&profile, TableId::MpiRanks, &[Col::MpiNs, Col::Estimated]),
        json!([[20 * MS, true]])
    );
    assert_eq!(
        rows(&profile, TableId::MpiEfficiency, &[Col::ParallelPercent, Col::Estimated]),
        json!([[99.0, true]])
    );
    assert_eq!(rows(&profile, TableId::Findings, &[Col::Kind]), json!([]));
}

#[test]
fn a_thread_that_still_listens_is_not_stuck() {
    let mut profile = lone_rank(10_000, &[]);
    hang(&mut profile, "Recv", 10_000, 9900);
    assert_eq!(rows(&profile, TableId::MpiRanks, &[Col::AppPercent]), json!([[1.0]]));
    assert_eq!(rows(&profile, TableId::Findings, &[Col::Kind]), json!([]));
}

#[test]
fn threads_that_share_a_wait_are_stuck_together() {
    let mut profile = lone_rank(10_000, &[]);
    hang(&mut profile, "Recv", 10_000, 8500);
    hang(&mut profile, "Barrier", 3000, 1500);
    assert_eq!(rows(&profile, TableId::MpiRanks, &[Col::AppPercent]), json!([[30.0]]));
    assert_eq!(
        rows(&profile, TableId::Findings, &[Col::Kind, Col::Seconds]),
        json!([["stuck", 3.0]])
    );
}

#[test]
fn a_collective_that_overlaps_work_is_no_wait() {
    let mut profile = lone_rank(4000, &[("Barrier", timed(1, 1))]);
    let hidden = SiteTotals { overlapped_ns: 2990 * MS, ..timed(1, 3000) };
    add_rank(&mut profile, (0, 1), 4000, &[("Barrier", hidden)]);
    assert_eq!(
        rows(&profile, TableId::MpiWaits, &[Col::LateRank, Col::WaitedNs]),
        json!([[0, 10 * MS]])
    );
    assert_eq!(rows(&profile, TableId::Findings, &[Col::Kind]), json!([]));
}

#[test]
fn threads_of_an_old_profile_take_no_more_than_the_app_time() {
    let profile = lone_rank(1000, &[("Recv", timed(3, 2970))]);
    assert_eq!(
        rows(&profile, TableId::MpiRanks, &[Col::MpiNs, Col::AppPercent]),
        json!([[1000 * MS, 100.0]])
    );
    assert_eq!(
        rows(&profile, TableId::MpiSites, &[Col::TimeNs, Col::AppPercent]),
        json!([[2970 * MS, 100.0]])
    );
}

#[test]
fn listening_for_longer_is_no_regression() {
    assert_eq!(
        changes(
            [&listener(2000), &listener(3000)],
            DiffTableId::Sites,
            &[Col::TimeNs.change(), Col::ImpactPercent.into(), Col::Regression.into()]
        ),
        json!([[1e9, 0.0, false]])
    );
}
