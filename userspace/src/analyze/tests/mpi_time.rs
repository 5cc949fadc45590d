//! A rank's MPI time has its unfinished calls, and counts no moment twice.

use super::*;

/// Gives a rank whose main thread computes while another waits in `MPI_Recv`.
fn listener(app_ms: u64) -> Profile {
    let listening = SiteTotals { overlapped_ns: (app_ms - 20) * MS, ..timed(1, app_ms) };
    let mut profile = lone_rank(app_ms, &[("Recv", listening)]);
    profile.mpi.ranks[0].threaded = true;
    profile
}

#[test]
fn an_unfinished_call_counts_once() {
    let mut profile = recording();
    add_rank(&mut profile, (0, 0), 10_000, &[("Barrier", timed(1, 1000))]);
    add_rank(&mut profile, (0, 1), 10_000, &[("Barrier", timed(1, 1000))]);
    hang(&mut profile, "Recv", 7000, 0);
    assert_eq!(rows(&profile, "mpi_ranks", "app_percent"), json!([[10.0], [80.0]]));
    assert_eq!(rows(&profile, "mpi_efficiency", "mean_useful_ns"), json!([[5500 * MS]]));
    assert_eq!(rows(&profile, "mpi_sites", "op time_ns"), json!([["Barrier", 2000 * MS]]));
    assert_eq!(page_data(&profile)["totals"]["mpi_percent"], 45.0);
}

#[test]
fn a_hang_is_no_imbalance() {
    let mut profile = lone_rank(10_000, &[("Send", timed(1, 1))]);
    add_rank(&mut profile, (0, 1), 10_000, &[]);
    hang(&mut profile, "Recv", 9000, 0);
    assert_eq!(rows(&profile, "findings", "kind seconds"), json!([["stuck", 9.0]]));
}

#[test]
fn a_listening_thread_costs_its_rank_nothing() {
    let profile = listener(2000);
    assert_eq!(
        rows(&profile, "mpi_sites", "time_ns overlapped_ns app_percent mpi_percent"),
        json!([[2000 * MS, 1980 * MS, 1.0, 100.0]])
    );
    assert_eq!(rows(&profile, "mpi_ranks", "mpi_ns estimated"), json!([[20 * MS, true]]));
    assert_eq!(
        rows(&profile, "mpi_efficiency", "parallel_percent estimated"),
        json!([[99.0, true]])
    );
    assert_eq!(rows(&profile, "findings", "kind"), json!([]));
    assert_has(&text_report(&profile), "2.00 s ~20.0 ms 1.0%");
    assert_has(&mpip_report(&profile), "Tasks whose threads make their MPI time an estimate: 1");
}

#[test]
fn a_thread_that_still_listens_is_not_stuck() {
    let mut profile = lone_rank(10_000, &[]);
    hang(&mut profile, "Recv", 10_000, 9900);
    assert_eq!(rows(&profile, "mpi_ranks", "app_percent"), json!([[1.0]]));
    assert_eq!(rows(&profile, "findings", "kind"), json!([]));
}

#[test]
fn threads_that_share_a_wait_are_stuck_together() {
    let mut profile = lone_rank(10_000, &[]);
    hang(&mut profile, "Recv", 10_000, 8500);
    hang(&mut profile, "Barrier", 3000, 1500);
    assert_eq!(rows(&profile, "mpi_ranks", "app_percent"), json!([[30.0]]));
    assert_eq!(rows(&profile, "findings", "kind seconds"), json!([["stuck", 3.0]]));
}

#[test]
fn a_collective_that_overlaps_work_is_no_wait() {
    let mut profile = lone_rank(4000, &[("Barrier", timed(1, 1))]);
    let hidden = SiteTotals { overlapped_ns: 2990 * MS, ..timed(1, 3000) };
    add_rank(&mut profile, (0, 1), 4000, &[("Barrier", hidden)]);
    assert_eq!(rows(&profile, "mpi_waits", "late_rank waited_ns"), json!([[0, 10 * MS]]));
    assert_eq!(rows(&profile, "findings", "kind"), json!([]));
}

#[test]
fn threads_of_an_old_profile_take_no_more_than_the_app_time() {
    let profile = lone_rank(1000, &[("Recv", timed(3, 2970))]);
    assert_eq!(rows(&profile, "mpi_ranks", "mpi_ns app_percent"), json!([[1000 * MS, 100.0]]));
    assert_eq!(rows(&profile, "mpi_sites", "time_ns app_percent"), json!([[2970 * MS, 100.0]]));
}

#[test]
fn listening_for_longer_is_no_regression() {
    assert_eq!(
        changes(
            [&listener(2000), &listener(3000)],
            "sites",
            "change_time_ns impact_percent regression"
        ),
        json!([[1e9, 0.0, false]])
    );
}
