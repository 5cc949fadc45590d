//! The accounting, on a host that has a made-up library and keeps its tables on the heap.

extern crate std;

use core::cell::{Cell, RefCell};
use core::ops::ControlFlow;
use std::boxed::Box;
use std::collections::HashMap;
use std::vec::Vec;

use bytemuck::{Pod, Zeroable};

use super::*;
use crate::loss::Loss;
use crate::mpi::frames::{Operand, StackKey, UnwindRequest, UnwindRule, Walk};
use crate::mpi::layout::{Chain, Layout, Load, Memory};
use crate::mpi::operations::{Form, ROWS};
use crate::mpi::tables::{Key, Table};
use crate::mpi::traffic::{CommMembership, Group, PeerKey, SizeKey};
use crate::mpi::{Arguments, Options, Rank, RankKey, SiteKey, SnapshotKey};

const WORLD: u64 = 0x1000;
const DOUBLE: u64 = 0x2000;
const ARRAY: u64 = 0x3000;
const HALF: u64 = 0x4000;
const IN_PLACE: u64 = 1;
const PROC_NULL: u64 = -2i64 as u64;

/// The caller is rank 1 of 3, and each call takes this long.
const CALL_NS: u64 = 100;

type Entries = HashMap<(Table, Vec<u8>), *mut u8>;

#[derive(Default)]
struct Machine {
    memory: RefCell<HashMap<u64, u8>>,
    entries: RefCell<Entries>,
    /// How many sites there may be, unless that is 0.
    max_sites: usize,
    depth: u32,
    time_ns: Cell<u64>,
    epoch: Cell<u32>,
    losses: RefCell<Vec<Loss>>,
}

impl Memory for &Machine {
    fn read<T: Pod>(self, address: u64) -> Option<T> {
        let bytes =
            (address..).take(size_of::<T>()).map(|at| self.memory.borrow().get(&at).copied());
        Some(bytemuck::pod_read_unaligned(&bytes.collect::<Option<Vec<_>>>()?))
    }
}

impl Host for &Machine {
    fn now_ns(self) -> u64 {
        self.time_ns.get()
    }

    fn options(self) -> Options {
        Options { message_threshold: 64, depth: self.depth, ..Options::zeroed() }
    }

    fn repeat(rounds: u32, body: impl FnMut(u32) -> ControlFlow<()>) -> bool {
        let _ = (0..rounds).try_for_each(body);
        true
    }

    #[expect(
        unsafe_code,
        reason = "hosts hand out their entries as the kernel does those of a map"
    )]
    fn find<K: Key>(self, key: &K) -> Option<&'static mut K::Value> {
        let entry = *self.entries.borrow().get(&(K::TABLE, bytemuck::bytes_of(key).to_vec()))?;
        // SAFETY: `find_or` leaked a value of this table's type there.
        Some(unsafe { &mut *entry.cast() })
    }

    fn find_or<K: Key>(self, key: &K, fresh: &K::Value) -> Option<&'static mut K::Value> {
        let is_full = K::TABLE == Table::Sites
            && self.max_sites != 0
            && self.all::<K>().len() == self.max_sites;
        if !is_full {
            let key = (K::TABLE, bytemuck::bytes_of(key).to_vec());
            self.entries
                .borrow_mut()
                .entry(key)
                .or_insert_with(|| Box::into_raw(Box::new(*fresh)).cast());
        }
        self.find(key)
    }

    fn add(figure: &mut u64, amount: u64) {
        *figure += amount;
    }

    /// Each function has a frame of 16 bytes. Those below 0x100 are bindings, and 0x900 is the last.
    fn ask(self, question: &UnwindRequest, _: u64) -> Option<&'static mut UnwindRule> {
        let (address, same) = (question.key.return_address, |register| Operand {
            offset: 0,
            register,
            is_address: 0,
        });
        let registers = [Operand { offset: 16, ..same(0) }, same(1), same(2)];
        let step = UnwindRule {
            registers,
            has_caller: (address != 0x900).into(),
            is_binding: (address < 0x100).into(),
        };
        self.find_or(&question.key, &step)
    }

    fn new_epoch(self) -> u32 {
        self.epoch.replace(self.epoch.get() + 1) + 1
    }

    fn announce_rank(self) {}

    fn lose(self, loss: Loss) {
        self.losses.borrow_mut().push(loss);
    }

    fn has_own_fortran_sizes(self) -> bool {
        false
    }
}

impl Machine {
    fn store<T: Pod>(&self, address: u64, values: &[T]) {
        self.memory
            .borrow_mut()
            .extend((address..).zip(bytemuck::cast_slice(values).iter().copied()));
    }

    fn all<K: Key>(&self) -> Vec<(K, K::Value)> {
        let entries = self.entries.borrow();
        let keys = entries.keys().filter(|(table, _)| *table == K::TABLE);
        let keys = keys.map(|(_, key)| bytemuck::pod_read_unaligned(key));
        keys.map(|key| (key, *self.find(&key).unwrap())).collect()
    }
}

/// A process with one thread.
struct Job {
    machine: Machine,
    process: Process,
    meter: Meter,
}

impl Job {
    fn before_init(machine: Machine) -> Self {
        // A communicator has its rank, its size, and whether it joins two groups. A type has its size.
        machine.store(WORLD, &[1u64, 3, 0]);
        machine.store(HALF, &[0u64, 2, 0]);
        machine.store(DOUBLE, &[8u64]);
        Self { machine, process: Process::zeroed(), meter: Meter::zeroed() }
    }

    fn new() -> Self {
        let mut job = Self::before_init(Machine::default());
        job.call("Init", Form::Own, &[]);
        job
    }

    /// Makes a call that succeeds, and gives the bytes that its site has gained.
    fn call(&mut self, name: &str, form: Form, given: &[u64]) -> u64 {
        self.make(name, form, given, true)
    }

    fn make(&mut self, name: &str, form: Form, given: &[u64], succeeds: bool) -> u64 {
        let field = |offset| {
            let loads = [Load { offset, ..Load::default() }; _];
            [Chain { loads, mask: u64::MAX, equals: 0, length: 1, from_handle: 1 }; _]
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
        let (host, mut arguments) = (&self.machine, Arguments::default());
        arguments[..given.len()].copy_from_slice(given);
        let start_ns = host.time_ns.replace(host.time_ns.get() + CALL_NS) + CALL_NS;
        let operation = name.bytes().map(u32::from).sum();
        let site = SiteKey { operation, epoch: self.process.epoch, ..SiteKey::zeroed() };
        let mut call = Call { start_ns, site, ..Call::zeroed() };
        let view =
            View { host, call: &call, arguments: &arguments, recipe: &recipe, layout: &layout };
        call.counted = arrive(&view, &mut self.process).into();
        let bytes = || host.find(&site).map_or(0, |sums| sums.bytes);
        let (before, view) = (
            bytes(),
            View { host, call: &call, arguments: &arguments, recipe: &recipe, layout: &layout },
        );
        end(&view, &mut self.process, &mut self.meter, start_ns + CALL_NS, succeeds);
        bytes() - before
    }

    fn send(&mut self, count: u64, peer: u64, comm: u64) -> u64 {
        self.call("Send", Form::Own, &[ARRAY, count, DOUBLE, peer, 0, comm])
    }

    fn rank(&self) -> Rank {
        self.machine.all::<RankKey>()[0].1
    }
}

#[test]
fn a_message_goes_to_its_site_its_bin_and_its_peer() {
    let mut job = Job::new();
    assert_eq!(
        [job.send(5, 2, WORLD), job.send(9, 2, WORLD), job.send(9, PROC_NULL, WORLD)],
        [40, 72, 0]
    );
    let sums = job.machine.all::<SiteKey>()[0].1;
    assert_eq!(
        (sums.calls, sums.time_ns, sums.min_bytes, sums.max_bytes, sums.large),
        (3, 300, 0, 72, 1)
    );
    let [(key, tally)] = job.machine.all::<PeerKey>()[..] else { panic!("not one peer") };
    assert_eq!((key.group, key.peer, tally.calls, tally.bytes), (Group::WORLD, 2, 2, 112));
    let mut bins: Vec<_> =
        job.machine.all::<SizeKey>().iter().map(|(key, _)| key.bytes_bits).collect();
    bins.sort_unstable();
    assert_eq!((bins, job.meter.busy_ns), ([6, 7].into(), 300));
    assert_eq!((job.rank().world_rank, job.rank().world_size, job.rank().late), (1, 3, 0));
}

#[test]
fn a_call_that_fails_is_counted_and_has_moved_nothing() {
    let mut job = Job::new();
    assert_eq!(job.make("Send", Form::Own, &[ARRAY, 5, 0xbad, 2, 0, 0xbad], false), 0);
    assert_eq!((job.meter.calls, job.machine.all::<PeerKey>().len()), (1, 0));
}

#[test]
fn a_collective_in_place_counts_what_it_would_otherwise() {
    let mut job = Job::new();
    job.machine.store(ARRAY, &[2i32, 3, 4]);
    let mut in_place =
        |name, rest: &[u64]| job.call(name, Form::Own, &[&[IN_PLACE], rest].concat());
    assert_eq!(in_place("Allgather", &[0, 0, ARRAY, 5, DOUBLE, WORLD]), 40);
    assert_eq!(in_place("Allgatherv", &[0, 0, ARRAY, ARRAY, 0, DOUBLE, WORLD]), 24);
    assert_eq!(in_place("Alltoallv", &[0, 0, 0, ARRAY, ARRAY, 0, DOUBLE, WORLD]), 72);
    // The root's own block stays where it is.
    assert_eq!(in_place("Gather", &[7, DOUBLE, ARRAY, 5, DOUBLE, 1, WORLD]), 0);
}

#[test]
fn a_persistent_request_counts_at_each_start() {
    let mut job = Job::new();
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
        let mut job = Job::new();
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
    let mut job = Job::new();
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
        let mut job = Job::before_init(Machine::default());
        job.process.phase = phase;
        assert_eq!((job.send(1, 0, WORLD), job.rank().late), (8, late));
    }
}

#[test]
fn a_call_that_finds_no_room_is_lost() {
    let mut job = Job::before_init(Machine { max_sites: 1, ..Machine::default() });
    for name in ["Wait", "Probe", "Wait", "Probe"] {
        job.call(name, Form::Own, &[]);
    }
    assert_eq!(job.machine.all::<SiteKey>()[0].1.calls, 2);
    assert_eq!(*job.machine.losses.borrow(), [Loss::MpiSite; 2]);
}

#[test]
fn a_timed_poll_stands_for_those_before_it() {
    let (mut job, call) = (Job::new(), Call { start_ns: 1000, ..Call::zeroed() });
    let sums =
        (0..10).filter_map(|_| count_poll(&job.machine, &call, &mut job.meter)).last().unwrap();
    time_poll(sums, &call, &mut job.meter, 1030, 10);
    assert_eq!((sums.calls, sums.timed, sums.time_ns, sums.weighted_ns), (10, 1, 30, 300));
    assert_eq!((job.meter.polls, job.meter.timed_polls_ns), (10, 300));
}

#[test]
fn callers_leave_out_bindings_and_end_at_the_depth_or_the_stack() {
    for (depth, expected) in
        [(1, &[0x200u64][..]), (2, &[0x200, 0x300]), (8, &[0x200, 0x300, 0x900])]
    {
        let machine = Machine { depth, ..Machine::default() };
        machine.store(0x5000, &[0u64, 0x200, 0, 0x300, 0, 0x900]);
        let mut walk = Walk { registers: [0x5000; _], ..Walk::zeroed() };
        let digest = callers::find(&machine, &Process::zeroed(), &mut walk, 0x10);
        let [(key, found)] = machine.all::<StackKey>()[..] else { panic!("not one stack") };
        assert_eq!(
            (key.digest, &found[..expected.len()], found[expected.len()]),
            (digest, expected, 0)
        );
    }
}
