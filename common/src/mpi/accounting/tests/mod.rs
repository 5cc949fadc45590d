//! Takes calls to a made-up MPI library through the accounting.

extern crate std;

mod machine;

use std::boxed::Box;
use std::vec::Vec;

use bytemuck::Zeroable;

use self::machine::Machine;
use super::*;
use crate::loss::Loss;
use crate::mpi::frames::{StackKey, Walk};
use crate::mpi::layout::{Chain, Layout, Load, Query};
use crate::mpi::operations::{Form, ROWS};
use crate::mpi::tables::Table;
use crate::mpi::traffic::{CommMembership, Group, MAX_GROUPS, PeerKey, SizeKey};
use crate::mpi::{Arguments, Rank, RankKey, SiteKey, SnapshotKey};

const WORLD: u64 = 0x1000;
const DOUBLE: u64 = 0x2000;
const ARRAY: u64 = 0x3000;
const HALF: u64 = 0x4000;
const IN_PLACE: u64 = 1;
const PROC_NULL: u64 = -2i64 as u64;

/// The caller is rank 1 of 3, and each call takes this long.
const CALL_NS: u64 = 100;

/// Takes one call through the accounting, and returns the bytes that its site has gained.
fn make_call(
    host: &Machine,
    process: &Shared<Process>,
    meter: &Shared<Meter>,
    (name, form, given): (&str, Form, &[u64]),
    succeeds: bool,
) -> u64 {
    let field = |offset| {
        let loads = [Load { offset, ..Load::default() }; _];
        let chain = Chain { loads, mask: u64::MAX, equals: 0, length: 1, from_handle: 1 };
        Query { chains: [chain; _], function: 0 }
    };
    let layout = Layout {
        type_size: field(0),
        comm_rank: field(0),
        comm_size: field(8),
        comm_remote_size: field(8),
        comm_is_inter: field(16),
        world: WORLD,
        in_place: IN_PLACE,
        proc_null: PROC_NULL as i32,
        root: -4,
        ..Layout::zeroed()
    };
    let recipe = ROWS.iter().find(|row| row.names.contains(&name)).unwrap().recipe(form, false);
    let mut arguments = Arguments::default();
    arguments[..given.len()].copy_from_slice(given);
    let start_ns = host.time_ns.replace(host.time_ns.get() + CALL_NS) + CALL_NS;
    let operation = name.bytes().map(u32::from).sum();
    let site = SiteKey { operation, epoch: process.epoch.get(), ..SiteKey::zeroed() };
    let mut call = Call { start_ns, site, ..Call::zeroed() };
    let view =
        CallView { host, call: &call, arguments: &arguments, recipe: &recipe, layout: &layout };
    call.counted = arrive(&view, process).into();
    let bytes = || host.find(&site).map_or(0, |sums| sums.bytes.get());
    let (before, view) = (
        bytes(),
        CallView { host, call: &call, arguments: &arguments, recipe: &recipe, layout: &layout },
    );
    end(&view, process, meter, start_ns + CALL_NS, succeeds);
    bytes() - before
}

/// A process, and its first thread.
struct Job {
    machine: Machine,
    process: &'static Shared<Process>,
    meter: Shared<Meter>,
}

impl Job {
    fn before_init(machine: Machine) -> Self {
        // A communicator has its rank, its size, and whether it joins two groups. A type has its size.
        machine.store(WORLD, &[1u64, 3, 0]);
        machine.store(HALF, &[0u64, 2, 0]);
        machine.store(DOUBLE, &[8u64]);
        Self {
            machine,
            process: Box::leak(Box::new(Zeroable::zeroed())),
            meter: Zeroable::zeroed(),
        }
    }

    fn new() -> Self {
        let job = Self::before_init(Machine::default());
        job.call("Init", Form::Own, &[]);
        job
    }

    /// Makes a call that succeeds, and gives the bytes that its site has gained.
    fn call(&self, name: &str, form: Form, given: &[u64]) -> u64 {
        self.make(name, form, given, true)
    }

    fn make(&self, name: &str, form: Form, given: &[u64], succeeds: bool) -> u64 {
        make_call(&self.machine, self.process, &self.meter, (name, form, given), succeeds)
    }

    /// Has a second thread make a call at `point` of the next one.
    fn interrupt(&self, point: Option<Table>, name: &'static str, given: &'static [u64]) {
        let process = self.process;
        let call = move |machine: &Machine| {
            make_call(machine, process, &Zeroable::zeroed(), (name, Form::Own, given), true);
        };
        self.machine.interruption.replace(Some((point, Box::new(call))));
    }

    fn send(&self, count: u64, peer: u64, comm: u64) -> u64 {
        self.call("Send", Form::Own, &[ARRAY, count, DOUBLE, peer, 0, comm])
    }

    fn rank(&self) -> Rank {
        self.machine.all::<RankKey>()[0].1
    }
}

#[test]
fn a_message_goes_to_its_site_its_bin_and_its_peer() {
    let job = Job::new();
    assert_eq!(
        [job.send(5, 2, WORLD), job.send(9, 2, WORLD), job.send(9, PROC_NULL, WORLD)],
        [40, 72, 0]
    );
    let sums = job.machine.all::<SiteKey>()[0].1;
    assert_eq!(
        (sums.calls, sums.time_ns, sums.min_bytes, sums.max_bytes, sums.large),
        (3, 300, 0, 72, 1)
    );
    let [(key, totals)] = job.machine.all::<PeerKey>()[..] else { panic!("not one peer") };
    assert_eq!((key.group, key.peer, totals.calls, totals.bytes), (Group::WORLD, 2, 2, 112));
    let mut bins: Vec<_> =
        job.machine.all::<SizeKey>().iter().map(|(key, _)| key.bytes_bits).collect();
    bins.sort_unstable();
    assert_eq!((bins, job.meter.busy_ns.get()), ([6, 7].into(), 300));
    assert_eq!((job.rank().world_rank, job.rank().world_size, job.rank().late), (1, 3, 0));
}

#[test]
fn a_call_that_fails_is_counted_and_has_moved_nothing() {
    let job = Job::new();
    assert_eq!(job.make("Send", Form::Own, &[ARRAY, 5, 0xbad, 2, 0, 0xbad], false), 0);
    assert_eq!((job.meter.calls.get(), job.machine.all::<PeerKey>().len()), (1, 0));
}

#[test]
fn a_collective_in_place_counts_what_it_would_otherwise() {
    let job = Job::new();
    job.machine.store(ARRAY, &[2i32, 3, 4]);
    let in_place = |name, rest: &[u64]| job.call(name, Form::Own, &[&[IN_PLACE], rest].concat());
    assert_eq!(in_place("Allgather", &[0, 0, ARRAY, 5, DOUBLE, WORLD]), 40);
    assert_eq!(in_place("Allgatherv", &[0, 0, ARRAY, ARRAY, 0, DOUBLE, WORLD]), 24);
    assert_eq!(in_place("Alltoallv", &[0, 0, 0, ARRAY, ARRAY, 0, DOUBLE, WORLD]), 72);
    // The root's own block stays where it is.
    assert_eq!(in_place("Gather", &[7, DOUBLE, ARRAY, 5, DOUBLE, 1, WORLD]), 0);
}

#[test]
fn a_persistent_request_counts_at_each_start() {
    let job = Job::new();
    job.machine.store(ARRAY, &[0x77u64, 0x77]);
    assert_eq!(job.call("Send", Form::PersistentMessage, &[0, 5, DOUBLE, 2, 0, WORLD, ARRAY]), 0);
    assert_eq!(
        [job.call("Start", Form::Own, &[ARRAY]), job.call("Startall", Form::Own, &[2, ARRAY])],
        [40, 80]
    );
    assert_eq!(job.machine.all::<PeerKey>()[0].1.calls, 3);
}

#[test]
fn members_of_a_split_agree_on_its_name_and_other_colours_do_not() {
    let name = |colour| {
        let job = Job::new();
        job.machine.store(ARRAY, &[HALF]);
        job.call("Comm_split", Form::Own, &[WORLD, colour, 0, ARRAY]);
        job.send(1, 1, HALF);
        let (membership, size) = job.machine.all::<CommMembership>()[0];
        assert_eq!(
            (membership.rank, size, membership.group),
            (0, 2, job.machine.all::<PeerKey>()[0].0.group)
        );
        membership.group
    };
    assert!(name(7) == name(7) && name(7) != name(8));
}

#[test]
fn pcontrol_pauses_reports_and_resets() {
    let job = Job::new();
    for level in [0, 1, 3, 2] {
        job.call("Pcontrol", Form::Own, &[level]);
        job.send(1, 0, WORLD);
    }
    job.call("Finalize", Form::Own, &[]);
    job.send(1, 0, WORLD);
    let mut epochs: Vec<_> =
        job.machine.all::<SiteKey>().iter().map(|(key, sums)| (key.epoch, sums.calls)).collect();
    epochs.sort_unstable();
    assert_eq!(epochs, [(0, 1), (1, 1), (2, 1)]);
    let (snapshot, rank) = (job.machine.all::<SnapshotKey>()[0].1, job.rank());
    assert_eq!((snapshot.first_epoch, snapshot.last_epoch, snapshot.app_ns), (0, 0, 3 * CALL_NS));
    assert_eq!(
        (rank.first_epoch, rank.app_ns - rank.earlier_app_ns, rank.since_ns),
        (2, 2 * CALL_NS, 0)
    );
}

#[test]
fn a_rank_whose_init_was_not_seen_is_late_unless_it_was_expected() {
    for (phase, late) in [(Phase::UNSEEN, 1), (Phase::EXPECTED, 0)] {
        let job = Job::before_init(Machine::default());
        job.process.phase.set(phase);
        assert_eq!((job.send(1, 0, WORLD), job.rank().late), (8, late));
    }
}

#[test]
fn a_call_that_finds_no_room_is_lost() {
    let job = Job::before_init(Machine { max_sites: 1, ..Machine::default() });
    for name in ["Wait", "Probe", "Wait", "Probe"] {
        job.call(name, Form::Own, &[]);
    }
    assert_eq!(job.machine.all::<SiteKey>()[0].1.calls, 2);
    assert_eq!(*job.machine.losses.borrow(), [Loss::MpiSite; 2]);
}

#[test]
fn a_timed_poll_stands_for_those_before_it() {
    let (job, call) = (Job::new(), Call { start_ns: 1000, ..Call::zeroed() });
    let sums = (0..10).filter_map(|_| count_poll(&job.machine, &call, &job.meter)).last().unwrap();
    time_poll(sums, &call, &job.meter, 1030, 10);
    let sums = sums.get();
    assert_eq!((sums.calls, sums.timed, sums.time_ns, sums.weighted_ns), (10, 1, 30, 300));
    assert_eq!((job.meter.polls.get(), job.meter.timed_polls_ns.get()), (10, 300));
}

#[test]
fn callers_leave_out_bindings_and_end_at_the_depth_or_the_stack() {
    for (depth, expected) in
        [(1, &[0x200u64][..]), (2, &[0x200, 0x300]), (8, &[0x200, 0x300, 0x900])]
    {
        let machine = Machine { depth, ..Machine::default() };
        machine.store(0x5000, &[0u64, 0x200, 0, 0x300, 0, 0x900]);
        let mut walk = Walk { registers: [0x5000; _], ..Walk::zeroed() };
        let digest = callers::find(&machine, &Zeroable::zeroed(), &mut walk, 0x10);
        let [(key, found)] = machine.all::<StackKey>()[..] else { panic!("not one stack") };
        assert_eq!(
            (key.digest, &found[..expected.len()], found[expected.len()]),
            (digest, expected, 0)
        );
    }
}

#[test]
fn two_threads_that_split_at_once_cannot_pass_the_limit_on_names() {
    const OTHER_RESULT: u64 = ARRAY + 8;
    let job = Job::new();
    job.process.groups.set(MAX_GROUPS - 1);
    job.machine.store(ARRAY, &[HALF, HALF + 0x100]);
    job.machine.store(HALF + 0x100, &[0u64, 2, 0]);
    job.interrupt(Some(Table::Memberships), "Comm_split", &[WORLD, 8, 0, OTHER_RESULT]);
    job.call("Comm_split", Form::Own, &[WORLD, 7, 0, ARRAY]);
    assert!(job.machine.interruption.borrow().is_none());
    let names = job.machine.all::<CommMembership>().len();
    assert_eq!((names, job.process.groups.get()), (1, MAX_GROUPS));
}

#[test]
fn two_threads_that_ask_for_a_report_at_once_leave_no_gap_in_the_numbers() {
    let job = Job::new();
    job.interrupt(Some(Table::Snapshots), "Pcontrol", &[3]);
    job.call("Pcontrol", Form::Own, &[3]);
    job.call("Pcontrol", Form::Own, &[3]);
    let mut numbers: Vec<_> =
        job.machine.all::<SnapshotKey>().iter().map(|(key, _)| key.number).collect();
    numbers.sort_unstable();
    assert_eq!(numbers, [0, 1, 2]);
}

#[test]
fn two_threads_that_pause_at_once_add_the_app_time_once() {
    let job = Job::new();
    job.interrupt(None, "Pcontrol", &[0]);
    job.call("Pcontrol", Form::Own, &[0]);
    let rank = job.rank();
    assert_eq!((rank.app_ns, rank.since_ns), (job.machine.time_ns.get() - rank.start_ns, 0));
    assert_eq!(rank.app_ns, 2 * CALL_NS);
}
