//! Ranks of different worlds are never compared.

use super::*;
use crate::profile::job::gaps;
use crate::profile::merge::Merger;
use crate::profile::mpi::{CommMembership, MessageTotals, Peer, Snapshot, Timeline};

/// The keys are in another order than the starts.
const FIRST: u64 = 900;
const SECOND: u64 = 7;

/// Gives a short and a long job, each of two ranks that are perfectly balanced.
fn two_jobs() -> Profile {
    let mut profile = recording();
    for (world, app_ms, barrier_ms) in [(FIRST, 500, 100), (SECOND, 4000, 1000)] {
        for rank in 0..2 {
            add_rank(&mut profile, (world, rank), app_ms, &[("Barrier", timed(10, barrier_ms))]);
        }
    }
    profile
}

fn timeline(start_ms: u64, width_ms: u64, app_ms: &[u64]) -> Timeline {
    let buckets = app_ms.iter().map(|ms| (ms * MS, 0)).collect();
    Timeline { start_ns: start_ms * MS, width_ns: width_ms * MS, buckets }
}

#[test]
fn two_balanced_jobs_are_balanced() {
    let profile = two_jobs();
    assert_eq!(
        rows(&profile, "mpi_efficiency", "world ranks load_balance_percent parallel_percent"),
        json!([[0, 2, 100.0, 80.0], [1, 2, 100.0, 75.0]])
    );
    assert_eq!(rows(&profile, "mpi_sites", "calls ranks cov"), json!([[40, 4, 0.0]]));
    assert_eq!(rows(&profile, "mpi_waits", "world waited_ns"), json!([[0, 0], [1, 0]]));
    assert_eq!(rows(&profile, "findings", "kind"), json!([]));
    for table in ["mpi_ranks", "mpi_site_ranks"] {
        assert_eq!(rows(&profile, table, "world rank"), json!([[0, 0], [0, 1], [1, 0], [1, 1]]));
    }
}

#[test]
fn text_names_worlds_only_if_there_are_several() {
    let mut profile = two_jobs();
    assert_has(&text_report(&profile), "World Rank Host");
    assert_has(&text_report(&profile), "Note: there are 2 MPI worlds");
    profile.mpi.ranks.truncate(2);
    assert!(!text_report(&profile).to_lowercase().contains("world"));
}

#[test]
fn worlds_go_by_their_start_even_if_one_has_wide_buckets() {
    let mut profile = two_jobs();
    profile.mpi.ranks[0].timeline = timeline(5000, 100, &[100, 100]);
    // Its first bucket starts earlier, but it ran only in the last 400 ms of that.
    profile.mpi.ranks[2].timeline = timeline(0, 6400, &[400, 6400]);
    assert_eq!(rows(&profile, "mpi_timeline", "world"), json!([[0], [1], [1]]));
    assert_eq!(rows(&profile, "mpi_ranks", "pid")[0], json!([100]));
    profile.mpi.ranks[2].timeline = timeline(0, 6400, &[2000, 6400]);
    assert_eq!(rows(&profile, "mpi_ranks", "pid")[0], json!([102]));
}

#[test]
fn a_part_and_a_snapshot_keep_the_numbers_of_the_whole() {
    let mut profile = two_jobs();
    profile.mpi.ranks[3].snapshots.push(Snapshot::default());
    let earlier = profile.clone().at_snapshot(1).unwrap();
    assert_eq!(rows(&earlier, "mpi_ranks", "world rank"), json!([[1, 1]]));
    profile.narrow([Id::new(2)].into(), None);
    assert_eq!(rows(&profile, "mpi_ranks", "world rank"), json!([[1, 0]]));
}

#[test]
fn a_world_spans_hosts_and_lacks_only_its_own_ranks() {
    let mut merger = Merger::default();
    for ranks in [&[(FIRST, 0), (SECOND, 0)][..], &[(FIRST, 1)]] {
        let mut part = recording();
        for &rank in ranks {
            add_rank(&mut part, rank, 1000, &[]).world_size = Some(2);
        }
        merger.add(part).unwrap();
    }
    let profile = merger.finish();
    assert_eq!(rows(&profile, "mpi_efficiency", "world ranks"), json!([[0, 2], [1, 1]]));
    assert_eq!(gaps(&profile), ["the figures are missing 1 of world 1's 2 ranks: 1"]);
}

#[test]
fn communicators_of_one_name_have_their_members_in_each_world() {
    let mut profile = two_jobs();
    for (rank, membership) in profile.mpi.ranks.iter_mut().zip([0, 1, 1, 0]) {
        rank.memberships.push(CommMembership { group: 4, rank: membership, size: 2 });
    }
    for sender in [0, 2] {
        let tally = MessageTotals { calls: 1, ..MessageTotals::default() };
        profile.mpi.ranks[sender].traffic.peers.push((Peer::InGroup(4, 1), tally));
    }
    assert_eq!(rows(&profile, "mpi_peers", "world from to"), json!([[0, 0, 1], [1, 0, 0]]));
}

#[test]
fn cov_uses_the_sample_deviation_and_weighs_worlds_by_their_time() {
    let mut profile = recording();
    for (rank, time_ms) in (0..).zip([2, 4, 6]) {
        add_rank(&mut profile, (FIRST, rank), 10, &[("Wait", timed(1, time_ms))]);
    }
    assert_eq!(rows(&profile, "mpi_sites", "cov"), json!([[0.5]]));
    add_rank(&mut profile, (SECOND, 0), 100, &[("Wait", timed(1, 36))]);
    assert_eq!(rows(&profile, "mpi_sites", "cov"), json!([[0.125]]));
}

#[test]
fn an_imbalance_is_found_within_its_world() {
    let mut profile = two_jobs();
    profile.mpi.ranks[2].sites[0].1 = timed(10, 3000);
    assert_eq!(
        rows(&profile, "mpi_waits", "world late_rank waited_ns app_percent")[0],
        json!([1, 1, 2000 * MS, 25.0])
    );
    assert_eq!(rows(&profile, "findings", "kind seconds"), json!([["imbalance", 1.0]]));
    assert_has(&text_report(&profile), "World 1: Outside MPI, rank 1 works for 3.00 s");
}

#[test]
fn ranks_of_a_job_that_ended_are_no_suspects_in_a_hang() {
    let mut profile = two_jobs();
    hang(&mut profile, "Recv", 2500, 0);
    assert_eq!(rows(&profile, "mpi_in_flight", "world rank"), json!([[1, 1]]));
    assert_has(&text_report(&profile), "rank 1 in Recv at a.c:2; 1 rank in no such call.");
}

#[test]
fn mpips_format_has_the_largest_world_and_says_so() {
    let report = mpip_report(&two_jobs());
    assert_has(&report, "This is world 1, the largest of several");
    assert_has(&report, "   *          8          2    25.00");
    assert_eq!(report.matches("MPI Task Assignment").count(), 2);
}

#[test]
fn the_page_draws_each_world_by_itself() {
    let mut profile = two_jobs();
    for (sender, calls) in [(0, 3), (2, 5)] {
        let tally = MessageTotals { calls, ..MessageTotals::default() };
        profile.mpi.ranks[sender].traffic.peers.push((Peer::World(1), tally));
    }
    let data = page_data(&profile);
    for (index, number, messages) in [(0, 1, 5), (1, 0, 3)] {
        assert_eq!(data["worlds"][index]["number"], number);
        assert_eq!(data["worlds"][index]["peers"]["cells"], json!([[0, 1, messages, 0, 0]]));
    }
    assert_eq!(data["spreads"]["1"]["world"], 1);
    assert_eq!(data["spreads"]["1"]["least"], json!([1000 * MS, 0]));
}

#[test]
fn a_diff_says_that_it_sums_over_worlds() {
    let profile = two_jobs();
    assert_eq!(
        changes([&profile, &profile], "notes", "text"),
        json!([["the figures are sums over all MPI worlds: 2 before and 2 after"]])
    );
}
