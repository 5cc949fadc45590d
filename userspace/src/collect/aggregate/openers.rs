//! Puts the stacks of OpenMP's workers under the code that has opened their region.
//!
//! A worker's own stack starts in the runtime. The thread that opens a region works in it too, so its
//! samples show where each region is opened. A region that is opened from several places gets the
//! latest, which over many samples shares it out as the opener's own time is shared.

use hashbrown::HashMap;

use super::activity::{Classification, TeamRole};
use super::unwind::Walk;
use crate::profile::Id;
use crate::profile::code::Location;
use crate::target::modules::ModuleId;
use crate::target::processes::{ProcessTable, TrackedProcess};

/// A region is known by the binary and the start of its function.
type Region = (ModuleId, u64);

/// The locations from the call of the runtime outwards.
type Callers = Vec<Id<Location>>;

#[derive(Default)]
struct Team {
    by_region: HashMap<Region, Callers>,
    /// This is the opener's thread id, and where it was in the runtime when it was last sampled.
    opener: u32,
    open: Option<Callers>,
}

/// The key is the serial number of a process.
#[derive(Default)]
pub struct Openers(HashMap<u64, Team>);

impl Openers {
    /// Learns from an opener's stack, or gives a worker's `walk.locations` the opener's callers.
    pub fn graft(
        &mut self,
        process: &TrackedProcess,
        thread: u32,
        found: Classification,
        walk: &mut Walk,
    ) {
        let region = found.region.and_then(|index| {
            let code = walk.frames[index];
            Some((code.module.id, code.module.frames().function(code.address)?.start))
        });
        match (found.team, self.0.get_mut(&process.serial)) {
            _ if walk.is_truncated => {}
            (Some(TeamRole::Opener(index)), _) => {
                let (team, callers) = (
                    self.0.entry(process.serial).or_default(),
                    &walk.locations[walk.location_of(index)..],
                );
                team.by_region.extend(region.map(|region| (region, callers.to_vec())));
                (team.opener, team.open) = (thread, Some(callers.to_vec()));
            }
            (Some(TeamRole::Worker(index)), Some(team)) => {
                // An opener that has no work in a region is seen only as it waits for the others.
                let is_free = |open: &&Callers| {
                    team.by_region.values().all(|own| own.first() != open.first())
                };
                let open = team.open.as_ref().filter(|open| region.is_none() || is_free(open));
                if let Some(callers) =
                    region.and_then(|region| team.by_region.get(&region)).or(open)
                {
                    walk.locations.truncate(walk.location_of(index) + 1);
                    walk.locations.extend(callers);
                }
            }
            (None, Some(team)) if team.opener == thread => team.open = None,
            _ => {}
        }
    }

    pub fn forget_ended(&mut self, processes: &ProcessTable) {
        let serials: hashbrown::HashSet<_> =
            processes.all().map(|process| process.serial).collect();
        self.0.retain(|serial, _| serials.contains(serial));
    }
}
