//! A rank's sums by epoch, so that `MPI_Pcontrol` can report or reset some of them.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use sonde_common::mpi::traffic::{self, Group, PeerKey, SizeKey};

use super::operations::OPERATIONS;
use crate::profile::Id;
use crate::profile::mpi::{Bin, MessageTotals, Peer, Site, SiteTotals, Snapshot, Traffic};

#[derive(Clone, Default)]
pub struct Totals {
    sites: BTreeMap<(u32, Id<Site>), SiteTotals>,
    sizes: BTreeMap<(u32, Bin), MessageTotals>,
    peers: BTreeMap<(u32, Peer), MessageTotals>,
}

impl Totals {
    pub fn add_calls(&mut self, epoch: u32, site: Id<Site>, sums: &SiteTotals) {
        self.sites.entry((epoch, site)).or_default().add(sums);
    }

    pub fn add_size(&mut self, key: &SizeKey, raw: &traffic::MessageTotals) {
        let Some(operation) = OPERATIONS.get(key.operation as usize) else { return };
        let least = |bits: u8| Some(1u64.checked_shl(bits.into())? / 2);
        let bin = Bin {
            op: operation.name.clone(),
            collective: key.collective != 0,
            ranks_from: least(key.ranks_bits).filter(|&ranks| ranks > 0),
            bytes_from: least(key.bytes_bits),
        };
        self.sizes.entry((key.epoch, bin)).or_default().add(&published(raw));
    }

    /// `own` is the sender's rank in the world.
    pub fn add_peer(&mut self, key: &PeerKey, raw: &traffic::MessageTotals, own: Option<u32>) {
        let peer = match key.group {
            Group::UNKNOWN => Peer::Unknown,
            Group::WORLD => Peer::World(key.peer as u32),
            Group::SELF => own.map_or(Peer::Unknown, Peer::World),
            Group(name) => Peer::InGroup(name, key.peer as u32),
        };
        self.peers.entry((key.epoch, peer)).or_default().add(&published(raw));
    }

    pub fn forget_before(&mut self, epoch: u32) {
        self.sites.retain(|key, _| key.0 >= epoch);
    }

    pub fn over(&self, epochs: RangeInclusive<u32>, app_ns: u64) -> Snapshot {
        let (sizes, peers) = (
            summed(&self.sizes, &epochs, MessageTotals::add),
            summed(&self.peers, &epochs, MessageTotals::add),
        );
        Snapshot {
            app_ns,
            sites: summed(&self.sites, &epochs, SiteTotals::add),
            traffic: Traffic { sizes, peers },
        }
    }
}

fn published(
    &traffic::MessageTotals { calls, bytes, time_ns, unsized_calls }: &traffic::MessageTotals,
) -> MessageTotals {
    MessageTotals { calls, bytes, time_ns, unsized_calls }
}

fn summed<K: Clone + Ord, V: Default>(
    all: &BTreeMap<(u32, K), V>,
    epochs: &RangeInclusive<u32>,
    add: fn(&mut V, &V),
) -> Vec<(K, V)> {
    let mut sums = BTreeMap::new();
    for ((_, key), value) in all.iter().filter(|((epoch, _), _)| epochs.contains(epoch)) {
        add(sums.entry(key.clone()).or_default(), value);
    }
    sums.into_iter().collect()
}
