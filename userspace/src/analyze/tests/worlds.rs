//! Ranks of different worlds are never compared.

use super::*;
use crate::profile::job::gaps;
use crate::profile::merge::Merger;
use crate::profile::mpi::{CommMembership, MessageTotals, Peer, Snapshot, Timeline};

fn timeline(start_ms: u64, width_ms: u64, app_ms: &[u64]) -> Timeline {
    let buckets = app_ms.iter().map(|ms| (ms * MS, 0)).collect();
    Timeline { start_ns: start_ms * MS, width_ns: width_ms * MS, buckets }
}

#[test]
fn two_balanced_jobs_are_balanced() {
    let profile = two_jobs();
    assert_eq!(
        rows(
            &profile,
            TableId::MpiEfficiency,
            &[Col::World, Col::Ranks, Col::LoadBalancePercent, Col::ParallelPercent]
        ),
        json!([[0, 2, 100.0, 80.0], [1, 2, 100.0, 75.0]])
    );
    assert_eq!(
        rows(&profile, TableId::MpiSites, &[Col::Calls, Col::Ranks, Col::Cov]),
        json!([[40, 4, 0.0]])
    );
    assert_eq!(
        rows(&profile, TableId::MpiWaits, &[Col::World, Col::WaitedNs]),
        json!([[0, 0], [1, 0]])
    );
    assert_eq!(rows(&profile, TableId::Findings, &[Col::Kind]), json!([]));
    for table in [TableId::MpiRanks, TableId::MpiSiteRanks] {
        assert_eq!(
            rows(&profile, table, &[Col::World, Col::Rank]),
            json!([[0, 0], [0, 1], [1, 0], [1, 1]])
        );
    }
}

#[test]
fn worlds_go_by_their_start_even_if_one_has_wide_buckets() {
    let mut profile = two_jobs();
    profile.mpi.ranks[0].timeline = timeline(5000, 100, &[100, 100]);
    // This rank's first bucket starts earlier, but the rank ran only in the last 400 ms of it.
    profile.mpi.ranks[2].timeline = timeline(0, 6400, &[400, 6400]);
    assert_eq!(rows(&profile, TableId::MpiTimeline, &[Col::World]), json!([[0], [1], [1]]));
    assert_eq!(rows(&profile, TableId::MpiRanks, &[Col::Pid])[0], json!([100]));
    profile.mpi.ranks[2].timeline = timeline(0, 6400, &[2000, 6400]);
    assert_eq!(rows(&profile, TableId::MpiRanks, &[Col::Pid])[0], json!([102]));
}

#[test]
fn a_part_and_a_snapshot_keep_the_numbers_of_the_whole() {
    let mut profile = two_jobs();
    profile.mpi.ranks[3].snapshots.push(Snapshot::default());
    let earlier = profile.clone().at_snapshot(1).unwrap();
    assert_eq!(rows(&earlier, TableId::MpiRanks, &[Col::World, Col::Rank]), json!([[1, 1]]));
    profile.narrow([Id::new(2)].into(), None);
    assert_eq!(rows(&profile, TableId::MpiRanks, &[Col::World, Col::Rank]), json!([[1, 0]]));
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
    assert_eq!(
        rows(&profile, TableId::MpiEfficiency, &[Col::World, Col::Ranks]),
        json!([[0, 2], [1, 1]])
    );
    assert_eq!(gaps(&profile), ["the figures are missing 1 of world 1's 2 ranks: 1"]);
}

#[test]
fn communicators_of_one_name_have_their_members_in_each_world() {
    let mut profile = two_jobs();
    for (rank, membership) in profile.mpi.ranks.iter_mut().zip([0, 1, 1, 0]) {
        rank.memberships.push(CommMembership { group: 4, rank: membership, size: 2 });
    }
    for sender in [0, 2] {
        let totals = MessageTotals { calls: 1, ..MessageTotals::default() };
        profile.mpi.ranks[sender].traffic.peers.push((Peer::InGroup(4, 1), totals));
    }
    assert_eq!(
        rows(&profile, TableId::MpiPeers, &[Col::World, Col::From, Col::To]),
        json!([[0, 0, 1], [1, 0, 0]])
    );
}

#[test]
fn cov_uses_the_sample_deviation_and_weighs_worlds_by_their_time() {
    let mut profile = recording();
    for (rank, time_ms) in (0..).zip([2, 4, 6]) {
        add_rank(&mut profile, (FIRST, rank), 10, &[("Wait", timed(1, time_ms))]);
    }
    assert_eq!(rows(&profile, TableId::MpiSites, &[Col::Cov]), json!([[0.5]]));
    add_rank(&mut profile, (SECOND, 0), 100, &[("Wait", timed(1, 36))]);
    assert_eq!(rows(&profile, TableId::MpiSites, &[Col::Cov]), json!([[0.125]]));
}

#[test]
fn an_imbalance_is_found_within_its_world() {
    let mut profile = two_jobs();
    profile.mpi.ranks[2].sites[0].1 = timed(10, 3000);
    assert_eq!(
        rows(
            &profile,
            TableId::MpiWaits,
            &[Col::World, Col::LateRank, Col::WaitedNs, Col::AppPercent]
        )[0],
        json!([1, 1, 2000 * MS, 25.0])
    );
    assert_eq!(
        rows(&profile, TableId::Findings, &[Col::Kind, Col::Seconds]),
        json!([["imbalance", 1.0]])
    );
}

#[test]
fn ranks_of_a_job_that_ended_are_no_suspects_in_a_hang() {
    let mut profile = two_jobs();
    hang(&mut profile, "Recv", 2500, 0);
    assert_eq!(rows(&profile, TableId::MpiInFlight, &[Col::World, Col::Rank]), json!([[1, 1]]));
}

#[test]
fn a_diff_says_that_it_sums_over_worlds() {
    let profile = two_jobs();
    assert_eq!(
        changes([&profile, &profile], DiffTableId::Notes, &[Col::Text]),
        json!([["the figures are sums over all MPI worlds: 2 before and 2 after"]])
    );
}
