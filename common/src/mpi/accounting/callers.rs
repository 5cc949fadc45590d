//! Finds a call's callers, without frame pointers.
//!
//! The first time that a process meets a return address, its thread waits while the collector looks
//! up the way out of that function.

use core::ops::ControlFlow;

use super::Host;
use crate::loss::Loss;
use crate::mpi::digest;
use crate::mpi::frames::{MAX_DEPTH, StackKey, UnwindKey, Walk};
use crate::task::Process;

/// Room for the frames of a binding besides those of the site.
const MAX_STEPS: u32 = 2 * MAX_DEPTH as u32;

/// The digest of the callers, or 0 if they could not be kept. The host has put the registers of the
/// first caller in `walk`.
#[inline(always)]
pub fn find<H: Host>(host: H, process: &Process, walk: &mut Walk, return_address: u64) -> u64 {
    walk.at.key = UnwindKey { return_address, image: process.image, unloads: process.unloads };
    (walk.callers, walk.depth, walk.digest) = ([0; MAX_DEPTH], 0, 0);
    let steps = &mut *walk;
    H::repeat(MAX_STEPS, move |_| {
        step(host, steps).map_or(ControlFlow::Break(()), ControlFlow::Continue)
    });
    let key = StackKey { digest: walk.digest, image: process.image, reserved: 0 };
    if host.find_or(&key, &walk.callers).is_none() {
        host.lose(Loss::MpiCallers);
        return 0;
    }
    walk.digest
}

/// `None` once the walk is over.
#[inline(always)]
fn step(host: impl Host, walk: &mut Walk) -> Option<()> {
    let step = host.find(&walk.at.key).or_else(|| host.ask(&walk.at, walk.registers[0]));
    if step.is_none() {
        host.lose(Loss::MpiCallers);
    }
    if step.as_ref().is_none_or(|step| step.is_binding == 0 || step.has_caller == 0) {
        walk.callers[walk.depth as usize % MAX_DEPTH] = walk.at.key.return_address;
        walk.digest = digest(walk.digest, walk.at.key.return_address) | 1;
        walk.depth += 1;
    }
    let is_short = walk.depth < host.options().depth.max(1).into();
    let step = step.filter(|step| step.has_caller != 0 && is_short)?;
    for (index, operand) in step.registers.iter().enumerate() {
        let base = walk.registers[usize::from(operand.register) % walk.registers.len()];
        let value = base.wrapping_add_signed(operand.offset.into());
        walk.registers[index] = if operand.is_address == 0 { value } else { host.read(value)? };
    }
    walk.at.key.return_address = host.read(walk.registers[0].wrapping_sub(8))?;
    Some(())
}
