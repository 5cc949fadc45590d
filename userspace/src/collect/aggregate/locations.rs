//! Numbers the frames and the stacks that a recording meets. The
//! [symbolizer](crate::collect::symbolizer) names the frames later, on another thread.

use std::sync::Arc;

use hashbrown::HashMap;
use sonde_common::python::Line;

use super::stacks::Stacks;
use crate::collect::sources::python_lines::{Lines, PythonFrame};
use crate::profile::Id;
use crate::profile::code::Location;
use crate::target::modules::Module;
use crate::target::processes::ModuleAddress;

/// One level of a stack, in terms that are the same in every process.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Frame {
    /// The address was in no mapping. All such addresses are one frame.
    Unknown,
    /// The thread is in the kernel on sonde's account: in a hook, at a probe, or waiting for the collector.
    Sonde,
    /// This is machine code of the target. See [`ModuleAddress`].
    Native {
        module: Arc<Module>,
        address: u64,
    },
    /// This is a function of the kernel. The kernel's addresses are a secret, so no profile has them.
    Kernel {
        function: Arc<str>,
    },
    Python(PythonFrame),
}

pub struct Locations {
    pub stacks: Stacks,
    pub python: Lines,
    ids: HashMap<Frame, Id<Location>>,
    new: Vec<Frame>,
}

impl Locations {
    pub fn new(max_stacks: u32) -> Self {
        let (python, ids, new) = Default::default();
        Self { stacks: Stacks::new(max_stacks), python, ids, new }
    }

    pub fn id(&mut self, frame: Frame) -> Id<Location> {
        let next = Id::new(self.ids.len());
        *self.ids.entry(frame).or_insert_with_key(|frame| {
            self.new.push(frame.clone());
            next
        })
    }

    /// `code` is `None` for an address that was in no mapping.
    pub fn native(&mut self, code: Option<ModuleAddress>) -> Id<Location> {
        let native =
            |ModuleAddress { module, address }| Frame::Native { module: module.clone(), address };
        self.id(code.map_or(Frame::Unknown, native))
    }

    /// `line` is `None` for a Python frame whose names could not be read.
    pub fn python(&mut self, line: Option<&Line>) -> Id<Location> {
        self.id(Frame::Python(line.map(PythonFrame::of).unwrap_or_default()))
    }

    /// Gives the location of a line that the eBPF programs have sent.
    pub fn sent_line(&mut self, id: u64) -> Id<Location> {
        let frame = self.python.find(id).unwrap_or_default();
        self.id(Frame::Python(frame))
    }

    pub fn sonde(&mut self) -> Id<Location> {
        self.id(Frame::Sonde)
    }

    /// Gives the frames that have been numbered since the last call, in the order of their ids.
    pub(super) fn take_new(&mut self) -> Vec<Frame> {
        std::mem::take(&mut self.new)
    }
}
