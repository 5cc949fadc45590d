//! Harvests ranks from recorded tables.

use anyhow::Result;
use bytemuck::Zeroable;
use hashbrown::HashSet;
use sonde_common::mpi::frames::{Callers, LineKey, StackKey};
use sonde_common::mpi::tables::{Key, Table};
use sonde_common::mpi::{self as raw, Activity, Call, SiteKey, SiteSums};
use sonde_common::python::Line;
use sonde_common::task::Image;

use super::operations::OPERATIONS;
use super::ranks::Ranks;
use super::sources::{Entry, RankSource};
use crate::collect::aggregate::Resolver;
use crate::collect::aggregate::replay::{self, pid};
use crate::kernel::system::now_ns;
use crate::profile::mpi::Probes;
use crate::target::processes::ProcessChange;

/// Each rank's image has the number of its process.
#[derive(Default)]
struct Recorded {
    ranks: Vec<(Image, raw::Rank, Probes)>,
    threads: Vec<Activity>,
    sites: Vec<(SiteKey, SiteSums)>,
}

impl RankSource for Recorded {
    fn ranks(&mut self) -> Result<Vec<(Image, raw::Rank, Probes)>> {
        Ok(self.ranks.clone())
    }

    fn threads(&mut self) -> Result<Vec<Activity>> {
        Ok(self.threads.clone())
    }

    fn entries<K: Key>(&self) -> Result<Vec<Entry<K>>> {
        let sites = self.sites.iter().filter(|_| K::TABLE == Table::Sites);
        let entry = |&(key, sums)| Entry {
            key: bytemuck::cast(key),
            value: bytemuck::cast(sums),
            offset: None,
        };
        Ok(sites.map(entry).collect())
    }

    fn release<K: Key>(&mut self, entry: &mut Entry<K>) -> Result<()> {
        self.sites.retain(|(key, _)| bytemuck::bytes_of(key) != bytemuck::bytes_of(&entry.key));
        Ok(())
    }

    fn stack(&mut self, _: StackKey) -> Option<Callers> {
        None
    }

    fn python_line(&mut self, _: LineKey) -> Option<Line> {
        None
    }

    fn forget(&mut self, ended: &HashSet<Image>) -> Result<()> {
        self.ranks.retain(|(image, ..)| !ended.contains(image));
        self.threads.retain(|thread| !ended.contains(&thread.image));
        Ok(())
    }
}

struct Job {
    source: Recorded,
    resolver: Resolver,
    ranks: Ranks,
}

fn site(process: u32, thread: u32, name: &str) -> SiteKey {
    let operation = OPERATIONS.iter().position(|each| each.name == name).unwrap() as u32;
    SiteKey {
        return_address: 0x1000,
        image: Image(process),
        thread,
        operation,
        ..SiteKey::zeroed()
    }
}

impl Job {
    /// The processes are numbered from 1, and each has a thread with the id 1.
    fn new(size: u32, probes: Probes) -> Self {
        let mut job = Self {
            source: Recorded::default(),
            resolver: replay::resolver(),
            ranks: Ranks::new(1),
        };
        for process in 1..=size {
            replay::apply(&mut job.resolver, 1, process, ProcessChange::Forked { parent: pid(0) });
            job.add_rank(process, process - 1, size, probes);
        }
        job
    }

    fn add_rank(&mut self, process: u32, number: u32, size: u32, probes: Probes) {
        let (image, start_ns) = (Image(process), now_ns());
        let (world_rank, world_size) = (number as i32, size as i32);
        let rank = raw::Rank {
            start_ns,
            since_ns: start_ns,
            pid: pid(process),
            world_rank,
            world_size,
            ..Zeroable::zeroed()
        };
        self.source.ranks.push((image, rank, probes));
        self.source.threads.push(Activity {
            image,
            id: 1,
            tid: pid(process),
            ..Activity::zeroed()
        });
    }

    fn count(&mut self, key: SiteKey, calls: u64) {
        self.source.sites.push((key, SiteSums { first_ns: now_ns(), calls, ..SiteSums::zeroed() }));
    }

    /// Gives the calls of each rank by operation.
    fn harvest(&mut self) -> Vec<Vec<(&str, u64)>> {
        self.ranks.announced_ns = self.resolver.catch_up();
        self.ranks.harvest(&mut self.source, &mut self.resolver, |_, _| {}).unwrap();
        let known = &self.ranks.sites.known.list;
        let sites = self.ranks.ranks.iter().map(|rank| rank.sites.iter());
        sites.map(|all| all.map(|(id, sums)| (&*known[*id].op, sums.calls)).collect()).collect()
    }
}

#[test]
fn each_harvest_gives_the_totals_so_far_whichever_source_has_counted() {
    for probes in [Probes::Agent, Probes::Kernel] {
        let mut job = Job::new(2, probes);
        job.count(site(1, 1, "Send"), 7);
        job.count(site(2, 1, "Recv"), 5);
        assert_eq!(job.harvest(), [[("Send", 7)], [("Recv", 5)]]);
        job.source.sites[1].1.calls = 7;
        assert_eq!(job.harvest(), [[("Send", 7)], [("Recv", 7)]]);
        assert!(job.ranks.ranks.iter().all(|rank| rank.probes == probes));
    }
}

#[test]
fn the_calls_of_ended_threads_and_ranks_leave_the_source_and_stay_in_the_profile() {
    let mut job = Job::new(1, Probes::Kernel);
    job.count(site(1, 1, "Send"), 7);
    job.count(site(1, 2, "Send"), 11);
    assert_eq!(job.harvest(), [[("Send", 18)]]);
    assert_eq!(job.source.sites.len(), 1);
    replay::apply(&mut job.resolver, now_ns(), 1, ProcessChange::Ended);
    job.source.sites[0].1.calls = 13;
    assert_eq!(job.harvest(), [[("Send", 24)]]);
    assert_eq!((job.source.sites.len(), job.source.ranks.len()), (0, 0));
    assert_eq!(job.harvest(), [[("Send", 24)]]);
}

#[test]
fn a_reset_by_pcontrol_drops_the_earlier_epochs() {
    let mut job = Job::new(1, Probes::Agent);
    job.count(site(1, 1, "Send"), 7);
    job.harvest();
    job.source.ranks[0].1.first_epoch = 1;
    job.count(SiteKey { epoch: 1, ..site(1, 1, "Send") }, 3);
    assert_eq!(job.harvest(), [[("Send", 3)]]);
}

#[test]
fn a_killed_rank_is_in_its_last_call_until_its_end() {
    let mut job = Job::new(1, Probes::Agent);
    let start_ns = now_ns();
    job.source.threads[0].call =
        Call { frame: 1, start_ns, site: site(1, 1, "Recv"), bias: 0, counted: 1 };
    replay::apply(&mut job.resolver, start_ns + 900, 1, ProcessChange::Ended);
    job.harvest();
    let known = &job.ranks.sites.known.list;
    let calls =
        job.ranks.ranks[0].in_flight.iter().map(|call| (&*known[call.site].op, call.waited_ns));
    assert_eq!(Vec::from_iter(calls), [("Recv", 900)]);
}

#[test]
fn two_jobs_in_a_row_are_two_worlds() {
    let mut job = Job::new(2, Probes::Agent);
    for process in [3, 4] {
        replay::apply(&mut job.resolver, 1, process, ProcessChange::Forked { parent: pid(0) });
        job.add_rank(process, process - 3, 2, Probes::Agent);
    }
    job.harvest();
    let worlds: Vec<_> = job.ranks.ranks.iter().map(|rank| rank.world).collect();
    assert!(worlds[0] == worlds[1] && worlds[1] != worlds[2] && worlds[2] == worlds[3]);
}

#[test]
fn a_rank_is_counted_as_unknown_until_its_process_is_adopted() {
    let mut job = Job::new(1, Probes::Kernel);
    job.add_rank(2, 1, 2, Probes::Kernel);
    job.count(site(2, 1, "Send"), 7);
    assert_eq!(job.harvest(), [[]]);
    assert_eq!(job.ranks.unknown, 1);
    replay::apply(&mut job.resolver, 0, 2, ProcessChange::Adopted { name: "late".into() });
    assert_eq!(job.harvest(), [vec![], vec![("Send", 7)]]);
    assert_eq!(job.ranks.unknown, 0);
}
