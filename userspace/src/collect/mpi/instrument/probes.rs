//! The uprobes of MPI libraries, and what a hit of one costs.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use hashbrown::HashMap;
use sonde_common::config::State;
use sonde_common::mpi::layout::Layout;
use sonde_common::mpi::recipe::OperationKind;
use sonde_common::mpi::{MAX_LIBRARIES, Probe};

use crate::arch::placement::{Needs, place};
use crate::arch::stubs::{self, Stub};
use crate::collect::control::LiveTarget;
use crate::collect::control::calibration::{Stubs, cost_ns};
use crate::collect::mpi::notice::{Notice, Notifier};
use crate::collect::mpi::operations::OPERATIONS;
use crate::collect::mpi::sources::Maps;
use crate::collect::sources::ebpf::Ebpf;
use crate::kernel::uprobes::{Link, Point, Scope};
use crate::symbols::elf::Elf;
use crate::target::agent::plan::{MpiHook, Wanted};

pub struct Probes {
    collector: Notifier,
    libraries: u8,
    costs: Option<Costs>,
    pub links: Vec<Link>,
}

/// What a hit costs. The costs of a return and of single-stepping come on top of an entry's.
#[derive(Clone, Copy)]
pub struct Costs {
    pub entry_ns: u64,
    pub return_ns: u64,
    pub stepping_ns: u64,
}

/// Where the probes of one library go.
pub struct Points(Vec<(Point, &'static str, OperationKind)>);

impl Points {
    fn of(&self, is_wanted: impl Fn(OperationKind) -> bool) -> Vec<Point> {
        self.0.iter().filter(|&&(.., kind)| is_wanted(kind)).map(|&(point, ..)| point).collect()
    }

    fn note_refusals(&self, live: &LiveTarget, link: &Link) {
        let names: HashMap<_, _> =
            self.0.iter().map(|(point, name, _)| (point.file_offset, name)).collect();
        for name in link.refused.iter().filter_map(|offset| names.get(offset)) {
            live.diagnostics
                .note(format!("MPI_{name} is not counted: the kernel refuses to probe it"));
        }
    }

    /// Defines entry probes for chosen processes. The first link has those that a rank's start and end
    /// are known by, and the second has all others.
    pub fn entries_for_chosen(&self, live: &LiveTarget, elf: &Elf) -> Result<[Arc<Link>; 2]> {
        let is_steady = |kind| {
            matches!(
                kind,
                OperationKind::Init
                    | OperationKind::Finalize
                    | OperationKind::Pcontrol
                    | OperationKind::FortranInfo
            )
        };
        let attach = |points: Vec<Point>| {
            let link =
                live.ebpf()?.uprobes.attach("mpi_enter", &elf.file, &points, Scope::Chosen)?;
            self.note_refusals(live, &link);
            anyhow::Ok(Arc::new(link))
        };
        Ok([attach(self.of(is_steady))?, attach(self.of(|kind| !is_steady(kind)))?])
    }
}

impl Probes {
    pub fn new(collector: &Notifier) -> Self {
        Self { collector: collector.clone(), libraries: 0, costs: None, links: Vec::new() }
    }

    /// Tells the eBPF programs about a library, and finds where its probes go.
    pub fn prepare(
        &mut self,
        live: &LiveTarget,
        elf: &Elf,
        layout: Layout,
        functions: &[&Wanted],
    ) -> Result<Points> {
        ensure!(
            u32::from(self.libraries) < MAX_LIBRARIES,
            "{MAX_LIBRARIES} libraries are the limit"
        );
        if self.libraries == 0 {
            let recipes = live.ebpf()?.programs.map("MPI_RECIPES")?;
            (0u32..)
                .zip(&*OPERATIONS)
                .try_for_each(|(index, each)| recipes.insert(index, each.recipe))?;
            live.ebpf()?.programs.attach_raw_tracepoint("mpi_thread_exit", "sched_process_exit")?;
            self.collector.send(Notice::Maps(Box::new(Maps::open(live.ebpf()?)?)));
        }
        let number = self.libraries;
        self.libraries += 1;
        live.ebpf()?.programs.map("MPI_LIBRARIES")?.insert(u32::from(number), layout)?;
        let point = |Wanted { name, code, hook: MpiHook { operation, recipe } }: &Wanted| {
            let needs =
                Needs { arguments: recipe.arguments.into(), frame_bytes: 0, counts_repeats: false };
            let placed = place(&elf.read(code.start, code.end - code.start), code.start, needs);
            let Probe(cookie) =
                Probe::new(*operation as u16, !placed.is_emulated, number, placed.address)?;
            if !placed.is_emulated {
                self.collector.send(Notice::Stepped(name));
            }
            Some((
                Point { file_offset: elf.code_offset_of(placed.address)?, cookie },
                *name,
                recipe.kind,
            ))
        };
        Ok(Points(functions.iter().copied().filter_map(point).collect()))
    }

    /// Gives the whole target a library's probes. The return probes of polls, if there are to be any,
    /// are for chosen processes.
    pub fn attach_to_target(
        &mut self,
        live: &mut LiveTarget,
        elf: &Elf,
        points: &Points,
        has_returns: bool,
    ) -> Result<Option<Arc<Link>>> {
        let returns = |is_poll| {
            let points = points.of(|kind| (kind == OperationKind::Poll) == is_poll).into_iter();
            points.map(|point| Point { cookie: 0, ..point }).collect::<Vec<_>>()
        };
        let mut polls = None;
        // The return probes go in first, so that no call is entered and never left.
        if has_returns {
            self.links.push(live.attach("mpi_return", elf, &returns(false))?);
            polls = Some(Arc::new(live.ebpf()?.uprobes.attach(
                "mpi_poll_return",
                &elf.file,
                &returns(true),
                Scope::Chosen,
            )?));
        }
        let link = live.attach("mpi_enter", elf, &points.of(|_| true))?;
        points.note_refusals(live, &link);
        self.links.push(link);
        Ok(polls)
    }

    /// The costs are measured at the first call, on sonde's own code.
    pub fn costs(&mut self, ebpf: &Ebpf) -> Result<Costs> {
        if let Some(costs) = self.costs {
            return Ok(costs);
        }
        let cookie = |name| {
            OPERATIONS.iter().position(|each| each.name == name).context("no such operation")
        };
        let uprobes = &ebpf.uprobes;
        let [plain, slow, timed]: [Stub; 3] = [stubs::emulated, stubs::stepped, stubs::returning];
        let (test, wait) = (cookie("Test")? as u64, cookie("Wait")? as u64);
        self.links.push(Stubs::probe(uprobes, "mpi_return", &[(timed, 0)])?);
        self.links.push(Stubs::probe(
            uprobes,
            "mpi_enter",
            &[(plain, test), (slow, test), (timed, wait)],
        )?);
        let was_calibrating = ebpf.get(State::Calibrating);
        ebpf.set(State::Calibrating, 1)?;
        let [entry_ns, stepped_ns, timed_ns] = [plain, slow, timed].map(cost_ns);
        ebpf.set(State::Calibrating, was_calibrating)?;
        let (return_ns, stepping_ns) =
            (timed_ns.saturating_sub(entry_ns), stepped_ns.saturating_sub(entry_ns));
        Ok(*self.costs.insert(Costs { entry_ns, return_ns, stepping_ns }))
    }
}
