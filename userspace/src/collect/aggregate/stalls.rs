//! Works out the access that a clock sample has interrupted, from its instruction and registers.

use hashbrown::HashMap;
use sonde_common::sample::ThreadState;

use crate::arch::{Registers, access};
use crate::collect::sources::records::Record;
use crate::target::modules::ModuleId;
use crate::target::processes::{ModuleAddress, TrackedProcess};

/// Past this number, the decoded functions are forgotten.
const MAX_BODIES: usize = 4096;

#[derive(Clone, Copy)]
pub struct Stall<'a> {
    pub code: ModuleAddress<'a>,
    pub address: u64,
    pub bytes: u8,
    pub writes: bool,
    pub is_approximate: bool,
    /// The address is only that of the array's start.
    pub lacks_index: bool,
}

#[derive(Default)]
pub struct Stalls(HashMap<(ModuleId, u64), access::Body>);

impl Stalls {
    pub fn find<'a>(&mut self, record: &Record, process: &'a TrackedProcess) -> Option<Stall<'a>> {
        let (header, context) = (&record.header, &record.stack.as_ref()?.context);
        let registers = Registers::of_sample(&context.registers);
        let ip = registers.get(Registers::IP).filter(|_| header.state == ThreadState::USER)?;
        let ModuleAddress { module, address } = process.code_at(ip, header.time_ns)?;
        let (elf, function) = (
            module.elf()?,
            module.frames().function(address).or_else(|| module.function(address))?,
        );
        if self.0.len() >= MAX_BODIES {
            self.0.clear();
        }
        let decode = || {
            access::Body::decode(
                &elf.read(function.start, function.end - function.start),
                &function,
            )
        };
        let access =
            self.0.entry((module.id, function.start)).or_insert_with(decode).stalled_on(address)?;
        Some(Stall {
            code: ModuleAddress { module, address: access.code() },
            address: access.address(
                &registers,
                context.thread_pointer,
                ip.wrapping_sub(address),
            )?,
            bytes: access.bytes,
            writes: access.writes,
            is_approximate: access.is_approximate,
            lacks_index: access.lacks_index,
        })
    }
}
