//! The functions that the patterns have matched, and how each has fared.

use std::ops::Range;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use hashbrown::HashSet;

use crate::profile::calls::Shortfall;
use crate::target::agent::counting::patching::needs_idle_code;
use crate::target::agent::counting::plan::Plan;
use crate::target::agent::counting::table::Table;
use crate::target::modules::Module;

/// What the instrumenter tells the collector.
pub enum Notice {
    /// This is sent when a function has been matched, and again when it changes.
    Function(MatchedFunction),
    /// The table is complete once the collector has the only reference to it.
    Table(Arc<Table>),
    /// A thread has waited this long for its patches.
    Waited(Duration),
}

#[derive(Clone)]
pub struct MatchedFunction {
    /// Functions are numbered from 0, without gaps. An edge names its callee by this number.
    pub number: u32,
    pub module: Arc<Module>,
    pub code: Range<u64>,
    pub alias: Option<String>,
    pub by_agent: bool,
    pub by_probes: bool,
    /// The kernel emulates the probed instruction, which is far cheaper than single-stepping it.
    pub is_emulated: bool,
    pub shortfall: Option<Shortfall>,
}

pub struct Functions {
    pub all: Vec<MatchedFunction>,
    pub collector: mpsc::Sender<Notice>,
}

impl Functions {
    pub fn add(&mut self, function: MatchedFunction) {
        let _ = self.collector.send(Notice::Function(function.clone()));
        self.all.push(function);
    }

    pub fn change(&mut self, number: u32, change: impl FnOnce(&mut MatchedFunction)) {
        let function = &mut self.all[number as usize];
        let state = |own: &MatchedFunction| (own.by_agent, own.by_probes, own.shortfall);
        let before = state(function);
        change(function);
        if state(function) != before {
            let _ = self.collector.send(Notice::Function(function.clone()));
        }
    }

    /// Marks counts as lower bounds. Any other reason says more than that they began late.
    pub fn fall_short(&mut self, numbers: impl IntoIterator<Item = u32>, reason: Shortfall) {
        for number in numbers {
            self.change(number, |own| {
                own.shortfall =
                    own.shortfall.filter(|_| reason == Shortfall::Late).or(Some(reason));
            });
        }
    }
}

/// A binary in which some functions have been matched.
pub struct Binary {
    pub module: Arc<Module>,
    pub numbers: Range<u32>,
    /// The error says why none of them can be patched.
    pub plan: Result<Arc<Plan>, String>,
}

/// The functions of a binary get probes in these two parts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Part {
    /// These can be patched while threads run them.
    Patchable,
    Rest,
}

impl Binary {
    pub fn part(&self, part: Part) -> Vec<u32> {
        let planned = self.plan.iter().flat_map(|plan| plan.functions());
        let patchable: HashSet<_> =
            planned.filter(|own| !needs_idle_code(own)).map(|own| own[0].function).collect();
        self.numbers
            .clone()
            .filter(|number| patchable.contains(number) == (part == Part::Patchable))
            .collect()
    }

    /// Lists the functions that have no patch even where no thread runs them.
    pub fn unplanned(&self) -> Vec<u32> {
        let planned: HashSet<_> =
            self.plan.iter().flat_map(|plan| &plan.patches).map(|own| own.function).collect();
        self.numbers.clone().filter(|number| !planned.contains(number)).collect()
    }
}
