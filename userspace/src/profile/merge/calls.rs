//! Call edges, summed over hosts.

use hashbrown::HashMap;

use super::{NewIds, Renumbering};
use crate::profile::Id;
use crate::profile::calls::{Callee, Caller, Calls, Edge};
use crate::profile::code::Location;

#[derive(Default)]
pub struct MergedCalls {
    calls: Calls,
    callees: HashMap<(Id<Location>, Option<String>), Id<Callee>>,
    /// The values are indexes in `calls.edges`.
    edges: HashMap<(Caller, Id<Callee>), usize>,
}

impl MergedCalls {
    pub(super) fn add(&mut self, Calls { callees, edges, incomplete }: Calls, ids: &NewIds) {
        let whole = &mut self.calls;
        whole.incomplete |= incomplete;
        let callees = Renumbering::of(callees, |callee| {
            let (entry, shortfall) = (ids.locations.get(callee.entry), callee.shortfall);
            let Callee { by_agent, by_probes, .. } = callee;
            let known = self.callees.entry((entry, callee.alias.clone()));
            let id = *known.or_insert_with(|| whole.callees.add(Callee { entry, ..callee }));
            // A count that is a lower bound on one host makes the sum one too.
            whole.callees[id].shortfall = whole.callees[id].shortfall.or(shortfall);
            whole.callees[id].by_agent |= by_agent;
            whole.callees[id].by_probes |= by_probes;
            id
        });
        for Edge { caller, callee, calls } in edges {
            let caller = Caller { location: ids.locations.get(caller.location), ..caller };
            let callee = callees.get(callee);
            let index = *self.edges.entry((caller, callee)).or_insert_with(|| {
                whole.edges.push(Edge { caller, callee, calls: 0 });
                whole.edges.len() - 1
            });
            whole.edges[index].calls = whole.edges[index].calls.saturating_add(calls);
        }
    }

    pub fn finish(self) -> Calls {
        self.calls
    }
}
