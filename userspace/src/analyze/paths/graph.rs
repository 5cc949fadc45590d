//! Call paths, summed into functions and the calls between them.

use std::collections::{BTreeMap, BTreeSet};

use hashbrown::{HashMap, HashSet};

use super::step::{FrameNamer, Function, Line, PathStep};
use super::{CallCount, CallPath, MetricSource};
use crate::profile::{Id, Interner, List, Profile};

/// A value for each metric of each source, in their order.
#[derive(Clone, Default)]
pub struct MetricValues(Vec<u64>);

impl MetricValues {
    pub fn get(&self, column: usize) -> u64 {
        self.0.get(column).copied().unwrap_or(0)
    }

    fn add(&mut self, first: usize, values: &[u64]) {
        self.0.resize(self.0.len().max(first + values.len()), 0);
        for (sum, value) in self.0[first..].iter_mut().zip(values) {
            *sum = sum.saturating_add(*value);
        }
    }
}

#[derive(Default)]
pub struct Node<'a> {
    pub own: BTreeMap<Line<'a>, MetricValues>,
    /// This covers the function and its callees. A path that recurses counts once.
    pub total: MetricValues,
    pub calls: BTreeMap<(Line<'a>, Id<Function<'a>>), Call>,
}

#[derive(Default)]
pub struct Call {
    /// This is `None` if the call was only seen on stacks, and not counted.
    pub count: Option<CallCount>,
    /// These leave out recursive calls, so that the calls to a function add up to its total.
    pub values: MetricValues,
}

pub struct Graph<'a> {
    pub functions: List<Function<'a>>,
    /// There is a node for each of `functions`, at the same index.
    pub nodes: Vec<Node<'a>>,
    pub total: MetricValues,
}

type FunctionLine<'a> = (Id<Function<'a>>, Line<'a>);

impl CallCount {
    pub fn plus(self, earlier: Option<Self>) -> Self {
        earlier.map_or(self, |Self { calls, exact }| Self {
            calls: calls.saturating_add(self.calls),
            exact: exact && self.exact,
        })
    }
}

impl<'a> Graph<'a> {
    pub fn of(profile: &'a Profile, sources: &[&MetricSource<'a>]) -> Self {
        let (namer, mut functions, mut places) =
            (FrameNamer::new(profile), Interner::default(), HashMap::new());
        let mut place = |step: PathStep<'a>| {
            *places.entry(step).or_insert_with(|| {
                let line = namer.frames(step).first().map(|&(_, line)| line);
                (functions.id(namer.function(step)), line.unwrap_or_default())
            })
        };
        let jumps = TailCalls::of(profile, &mut place);
        let mut graph =
            Self { functions: List::default(), nodes: Vec::new(), total: MetricValues::default() };
        let mut first = 0;
        for source in sources {
            for path in source.paths() {
                let places: Vec<_> = path.steps.iter().map(|&step| place(step)).collect();
                let places = if source.has_whole_stacks { jumps.restore(&places) } else { places };
                graph.add(&places, &path, first);
            }
            first += source.metrics.len();
        }
        graph.nodes.resize_with(functions.list.len(), Node::default);
        Self { functions: functions.list, ..graph }
    }

    fn add(&mut self, places: &[FunctionLine<'a>], path: &CallPath, first: usize) {
        self.total.add(first, &path.values);
        let mut running = HashSet::new();
        for (depth, &(function, line)) in places.iter().enumerate().rev() {
            let is_outermost = running.insert(function);
            let node = self.node(function);
            if is_outermost {
                node.total.add(first, &path.values);
            }
            if depth == 0 {
                node.own.entry(line).or_default().add(first, &path.values);
            }
            let Some(&(caller, line)) = places.get(depth + 1) else { continue };
            let call = self.node(caller).calls.entry((line, function)).or_default();
            let count = path.count.filter(|_| depth == 0);
            call.count = count.map(|count| count.plus(call.count)).or(call.count);
            if is_outermost || count.is_some() {
                call.values.add(first, &path.values);
            }
        }
    }

    fn node(&mut self, function: Id<Function>) -> &mut Node<'a> {
        self.nodes.resize_with(self.nodes.len().max(function.index() + 1), Node::default);
        &mut self.nodes[function.index()]
    }
}

/// The tail calls that were counted. A function that ends in one is on no stack while its callee
/// runs, but the counts show that it was there.
#[derive(Default)]
struct TailCalls<'a> {
    counted: HashSet<(FunctionLine<'a>, Id<Function<'a>>)>,
    to: HashMap<Id<Function<'a>>, BTreeSet<FunctionLine<'a>>>,
}

impl<'a> TailCalls<'a> {
    fn of(profile: &'a Profile, mut place: impl FnMut(PathStep<'a>) -> FunctionLine<'a>) -> Self {
        let mut jumps = Self::default();
        for edge in &profile.calls.edges {
            let step = if edge.caller.line_is_known { PathStep::At } else { PathStep::Within };
            let from = place(step(edge.caller.location));
            let (callee, _) = place(PathStep::Entry(profile.calls.callees[edge.callee].entry));
            jumps.counted.insert((from, callee));
            // Only complete counts prove that a caller never called the function directly.
            let is_whole =
                !profile.calls.incomplete && profile.calls.callees[edge.callee].shortfall.is_none();
            if edge.caller.is_tail_call && is_whole {
                jumps.to.entry(callee).or_default().insert(from);
            }
        }
        jumps
    }

    /// Puts the functions that left by a tail call back into a stack, wherever only one of them can
    /// have been there.
    fn restore(&self, stack: &[FunctionLine<'a>]) -> Vec<FunctionLine<'a>> {
        let mut whole = Vec::with_capacity(stack.len());
        for (depth, &place) in stack.iter().enumerate() {
            let start = whole.len();
            whole.push(place);
            let Some(&caller) = stack.get(depth + 1) else { break };
            while let Some(jump) =
                whole.last().and_then(|&(callee, _)| self.between(caller, callee))
                && !whole[start..].contains(&jump)
            {
                whole.push(jump);
            }
        }
        whole
    }

    fn between(
        &self,
        caller: FunctionLine<'a>,
        callee: Id<Function<'a>>,
    ) -> Option<FunctionLine<'a>> {
        let jumps = self.to.get(&callee).filter(|_| !self.counted.contains(&(caller, callee)))?;
        let mut possible = jumps
            .iter()
            .filter(|jump| jumps.len() == 1 || self.counted.contains(&(caller, jump.0)));
        possible.next().copied().filter(|_| possible.next().is_none())
    }
}
