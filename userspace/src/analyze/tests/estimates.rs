//! Ranks with entry probes alone have times from samples, and in bursts their counts are scaled.

use super::*;
use crate::profile::mpi::{Bin, MessageTotals, Peer, Probes};

fn sampled(calls: u64, time_ms: u64) -> SiteTotals {
    SiteTotals { timed: Spread::default(), sampled_ns: time_ms * MS, ..timed(calls, 0) }
}

/// Gives a rank that ran for a second, and was sampled every 10 ms.
fn sampled_rank(calls: &[(&str, SiteTotals)]) -> Profile {
    let mut profile = lone_rank(1000, calls);
    (profile.cpu.period_ns, profile.mpi.ranks[0].sampled) = (10 * MS, true);
    profile
}

#[test]
fn a_sampled_time_is_marked_and_has_no_extremes() {
    let profile = sampled_rank(&[("Send", sampled(50, 200))]);
    for table in ["mpi_sites", "mpi_ops", "mpi_site_ranks"] {
        assert_eq!(
            rows(&profile, table, "time_ns mean_ns min_ns max_ns stddev_ns estimated exact"),
            json!([[200 * MS, 4 * MS, null, null, null, true, true]])
        );
    }
    assert_eq!(rows(&profile, "mpi_ranks", "mpi_ns estimated"), json!([[200 * MS, true]]));
    assert_has(&text_report(&profile), "Send ~200 ms 20.0% 0.00 50 400 B");
    assert_has(&mpip_report(&profile), "Times are estimates at sites 1");
}

#[test]
fn a_sampled_rank_borrows_no_time_from_a_timed_one() {
    let mut profile = sampled_rank(&[("Barrier", sampled(10, 20))]);
    add_rank(&mut profile, (0, 1), 1000, &[("Barrier", timed(10, 620))]);
    assert_eq!(
        rows(&profile, "mpi_site_ranks", "time_ns estimated"),
        json!([[20 * MS, true], [620 * MS, false]])
    );
    assert_eq!(
        rows(&profile, "mpi_waits", "late_rank waited_ns estimated"),
        json!([[0, 600 * MS, true]])
    );
}

#[test]
fn without_samples_the_time_is_unknown() {
    let mut profile = sampled_rank(&[("Barrier", sampled(10, 0))]);
    add_rank(&mut profile, (0, 1), 1000, &[("Barrier", timed(10, 620))]);
    profile.cpu.period_ns = 0;
    assert_eq!(rows(&profile, "mpi_ranks", "mpi_ns"), json!([[null], [620 * MS]]));
    for table in ["mpi_efficiency", "mpi_waits", "findings"] {
        assert_eq!(Analysis::new(&profile).table(table).rows, 0, "{table}");
    }
    assert_has(&text_report(&profile), "no MPI times without cpu in --collect");
}

#[test]
fn counts_from_bursts_are_estimates_and_no_lower_bounds() {
    let mut profile = sampled_rank(&[("Send", sampled(50, 200))]);
    let (rank, tally) = (
        &mut profile.mpi.ranks[0],
        MessageTotals { calls: 50, bytes: 400, ..MessageTotals::default() },
    );
    rank.in_bursts = true;
    rank.traffic.peers.push((Peer::World(0), tally));
    let bin =
        Bin { op: "Send".into(), collective: false, ranks_from: Some(1), bytes_from: Some(8) };
    rank.traffic.sizes.push((bin, tally));
    for table in ["mpi_sites", "mpi_ops", "mpi_site_ranks", "mpi_ranks"] {
        assert_eq!(rows(&profile, table, "calls_estimated exact"), json!([[true, false]]));
    }
    assert_eq!(rows(&profile, "mpi_sizes", "calls_estimated time_ns"), json!([[true, null]]));
    let (text, mpip) = (text_report(&profile), mpip_report(&profile));
    assert_eq!(text.matches("~50 ~400 B").count(), 3, "{text}");
    assert_has(&mpip, "Counts and sums are estimates at sites 1");
    assert!(!text.contains(">=") && !mpip.contains("lower bounds"), "{text}{mpip}");
    assert_eq!(changes([&profile, &profile], "sites", "change_calls"), json!([[null]]));
}

#[test]
fn a_site_that_only_samples_saw_keeps_its_time() {
    let profile =
        sampled_rank(&[("Recv", SiteTotals { sampled_ns: 300 * MS, ..SiteTotals::default() })]);
    assert_eq!(rows(&profile, "mpi_ranks", "app_percent"), json!([[30.0]]));
}

#[test]
fn a_diff_allows_for_the_noise_of_samples() {
    let before = sampled_rank(&[("Send", sampled(50, 200))]);
    let verdict = |after: &Profile| changes([&before, after], "sites", "estimated regression");
    assert_eq!(verdict(&sampled_rank(&[("Send", sampled(50, 300))])), json!([[true, false]]));
    assert_eq!(verdict(&lone_rank(1000, &[("Send", timed(50, 700))])), json!([[true, true]]));
}

#[test]
fn processes_say_what_counted_their_calls() {
    let mut profile = lone_rank(1, &[]);
    add_rank(&mut profile, (0, 1), 1, &[]).probes = Probes::Agent;
    profile.processes.add(Process { run: Id::new(0), pid: 9, name: "mpirun".into() });
    assert_eq!(rows(&profile, "processes", "probes"), json!([["kernel"], ["agent"], [null]]));
}
