//! Finds the calls that began before the probes went in, on the stacks of their threads.

use std::time::Duration;

use hashbrown::{HashMap, HashSet};
use sonde_common::mpi::frames::Glimpse;
use sonde_common::mpi::recipe::Kind;
use sonde_common::task::Pid;

use super::bindings::Bindings;
use super::harvest::Ranks;
use super::operations::{OPERATIONS, Operation};
use super::sites::Sites;
use crate::collect::Recording;
use crate::collect::unwind::Unwinder;
use crate::kernel::proc::{self, Memory};
use crate::profile::mpi::{InFlight, Rank, Site};
use crate::profile::{Id, Process};
use crate::symbols::Registers;
use crate::symbols::flow::{Target, called_before};
use crate::target::spaces::Place;

/// A thread that spins has moved on from the registers that the kernel last saved. Its walk then
/// fails more often than not, and one that reaches the start of the thread has the right callers.
const TRIES: usize = 40;
const BETWEEN_TRIES: Duration = Duration::from_millis(1);

const SIZE_VARIABLES: [&str; 3] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_NTASKS"];

#[derive(Default)]
pub struct Stuck {
    /// Processes that had an MPI library before they were probed.
    pub unexamined: HashSet<Pid>,
    /// By thread.
    calls: HashMap<Pid, Call>,
    unwinder: Unwinder,
}

struct Call {
    pid: Pid,
    process: Id<Process>,
    world_size: Option<u32>,
    site: Id<Site>,
    first_seen_ns: u64,
    last_seen_ns: u64,
    has_died: bool,
}

/// What a whole walk found.
type Sighting = Option<Id<Site>>;

impl Stuck {
    pub fn examine_newcomers(
        &mut self,
        recording: &mut Recording,
        sites: &mut Sites,
        bindings: &Bindings,
    ) {
        let pids = std::mem::take(&mut self.unexamined);
        let threads = pids
            .iter()
            .flat_map(|&pid| proc::threads(pid).into_iter().map(move |thread| (thread, pid)));
        let threads: HashMap<_, _> = threads.collect();
        for (thread, site) in
            self.look(threads.keys().copied().collect(), recording, sites, bindings)
        {
            let (pid, time_ns) = (threads[&thread], recording.caught_up_ns);
            let (Some(site), Some(life)) = (site, recording.spaces.life(pid, time_ns)) else {
                continue;
            };
            let world_size = proc::numeric_variable(pid, &SIZE_VARIABLES);
            let (process, first_seen_ns, last_seen_ns) = (life.process, time_ns, time_ns);
            self.calls.insert(
                thread,
                Call {
                    pid,
                    process,
                    world_size,
                    site,
                    first_seen_ns,
                    last_seen_ns,
                    has_died: false,
                },
            );
        }
    }

    /// Drops the calls that have ended, and gives all ranks with those that have not.
    pub fn harvest(
        &mut self,
        recording: &mut Recording,
        ranks: &mut Ranks,
        bindings: &Bindings,
    ) -> Vec<Rank> {
        self.examine_newcomers(recording, &mut ranks.sites, bindings);
        let living =
            self.calls.iter().filter(|(_, call)| !call.has_died).map(|(&thread, _)| thread);
        let seen = self.look(living.collect(), recording, &mut ranks.sites, bindings);
        let probed: HashMap<_, _> = ranks.ranks.iter().map(|rank| (rank.process, rank)).collect();
        self.calls.retain(|thread, call| {
            let died_ns =
                recording.spaces.life(call.pid, call.first_seen_ns).and_then(|life| life.died_ns);
            call.has_died |= died_ns.is_some();
            match seen.get(thread) {
                Some(&site) if !call.has_died => {
                    call.last_seen_ns = recording.caught_up_ns;
                    site == Some(call.site)
                }
                // A rank that went on has met a probe since, if only that of Finalize.
                _ => {
                    call.last_seen_ns = died_ns.unwrap_or(call.last_seen_ns);
                    !probed.contains_key(&call.process)
                        && ranks.sites.known.list[call.site].op != "Finalize"
                }
            }
        });
        let mut all = ranks.ranks.clone();
        let mut indexes: HashMap<_, _> =
            all.iter().enumerate().map(|(index, rank)| (rank.process, index)).collect();
        for call in self.calls.values() {
            let waited_ns = call.last_seen_ns.saturating_sub(call.first_seen_ns);
            let index = *indexes.entry(call.process).or_insert_with(|| {
                let rank = Rank::new(call.process, ranks.announced.get(&call.pid).copied());
                all.push(Rank {
                    world_size: call.world_size,
                    app_ns: waited_ns,
                    late: true,
                    ..rank
                });
                all.len() - 1
            });
            all[index].in_flight.push(InFlight {
                site: call.site,
                waited_ns,
                began_earlier: true,
                overlapped_ns: 0,
            });
        }
        all
    }

    pub fn processes_mut(&mut self) -> impl Iterator<Item = &mut Id<Process>> {
        self.calls.values_mut().map(|call| &mut call.process)
    }

    /// Leaves out the threads whose stacks could not be walked, as in a call that the probes saw.
    fn look(
        &mut self,
        mut threads: HashSet<Pid>,
        recording: &mut Recording,
        sites: &mut Sites,
        bindings: &Bindings,
    ) -> HashMap<Pid, Sighting> {
        let mut seen = HashMap::new();
        for _ in 0..TRIES {
            if threads.is_empty() {
                break;
            }
            recording.refresh();
            let glimpses =
                recording.programs.each_task::<Glimpse>("glimpse").unwrap_or_else(|error| {
                    recording.note(format!(
                        "MPI calls that began before the recording are not shown: {error:#}"
                    ));
                    Vec::new()
                });
            let wanted: Vec<_> =
                glimpses.iter().filter(|glimpse| threads.contains(&glimpse.thread)).collect();
            threads.clear();
            for glimpse in wanted {
                match self.walk(glimpse, recording, sites, bindings) {
                    Some(sighting) => drop(seen.insert(glimpse.thread, sighting)),
                    None => drop(threads.insert(glimpse.thread)),
                }
            }
            std::thread::sleep(BETWEEN_TRIES);
        }
        seen
    }

    fn walk(
        &mut self,
        glimpse: &Glimpse,
        recording: &mut Recording,
        sites: &mut Sites,
        bindings: &Bindings,
    ) -> Option<Sighting> {
        let (time_ns, memory) = (recording.caught_up_ns, Memory::open(glimpse.thread)?);
        let life = recording.spaces.life(glimpse.pid, time_ns)?;
        let (registers, read) =
            (Registers::of_sample(&glimpse.registers), |address| memory.word(address));
        let walk =
            self.unwinder.walk(registers, false, &read, (life, time_ns), &mut recording.places);
        if walk.truncated {
            return None;
        }
        let mut calls = walk.places.windows(2).enumerate().rev();
        let Some((inner, operation)) =
            calls.find_map(|(inner, pair)| Some((inner, called(&pair[0], &pair[1])?)))
        else {
            return Some(None);
        };
        let callers =
            walk.places.into_iter().skip(inner + 1).filter(|place| !bindings.contain(place));
        let site =
            sites.id(operation, &callers.map(Some).collect::<Vec<_>>(), &mut recording.places);
        Some(site.filter(|_| operation.recipe.kind != Kind::Poll))
    }
}

/// A function that ends in a jump is no longer on the stack, but the call still names it.
fn called(callee: &Place, caller: &Place) -> Option<&'static Operation> {
    let operation = |name: &[u8]| {
        let name = name.strip_prefix(b"P").unwrap_or(name).strip_prefix(b"MPI_")?;
        OPERATIONS.iter().find(|operation| operation.name.as_bytes() == name)
    };
    let name_at = |Place { module, address }: &Place| {
        operation(module.symbols().name(module.symbols().at(*address)?))
    };
    name_at(callee).or_else(|| match called_before(caller.module.elf()?, caller.address + 1) {
        Target::Slot(slot) => operation(caller.module.import(slot)?),
        Target::Code(address) => name_at(&Place { address, ..*caller }),
        Target::Unknown => None,
    })
}
