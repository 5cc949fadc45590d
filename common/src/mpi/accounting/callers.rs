//! Finds a call's callers, without frame pointers.
//!
//! The first time that a process meets a return address, its thread waits while the collector looks
//! up the unwind rule there.

use core::ops::ControlFlow;

use super::host::Host;
use crate::arch::return_address_slot;
use crate::loss::Loss;
use crate::mpi::digest::digest;
use crate::mpi::frames::{MAX_DEPTH, StackKey, UnwindKey, Walk};
use crate::shared::Shared;
use crate::task::Process;

/// A walk takes at most this many frames, which leaves room for those of a binding besides those of
/// the site.
const MAX_FRAMES: u32 = 2 * MAX_DEPTH as u32;

/// Walks the stack, and returns the digest of the callers, or 0 if they could not be kept. The host
/// has put the registers of the first caller in `walk`.
#[inline(always)]
pub fn find<H: Host>(
    host: H,
    process: &Shared<Process>,
    walk: &mut Walk,
    return_address: u64,
) -> u64 {
    walk.at.key =
        UnwindKey { return_address, image: process.image.get(), unloads: process.unloads.get() };
    (walk.callers, walk.depth, walk.digest) = ([0; MAX_DEPTH], 0, 0);
    let walking = &mut *walk;
    H::repeat(MAX_FRAMES, move |_| {
        unwind_frame(host, walking).map_or(ControlFlow::Break(()), ControlFlow::Continue)
    });
    let key = StackKey { digest: walk.digest, image: process.image.get(), reserved: 0 };
    if host.find_or(&key, &walk.callers).is_none() {
        host.lose(Loss::MpiCallers);
        return 0;
    }
    walk.digest
}

/// Notes one caller and moves on to the next. It returns `None` once the walk is over.
#[inline(always)]
fn unwind_frame(host: impl Host, walk: &mut Walk) -> Option<()> {
    let rule = host.find(&walk.at.key).or_else(|| host.request_rule(&walk.at, walk.registers[0]));
    if rule.is_none() {
        host.lose(Loss::MpiCallers);
    }
    if rule.is_none_or(|rule| rule.is_binding.get() == 0 || rule.has_caller.get() == 0) {
        walk.callers[walk.depth as usize % MAX_DEPTH] = walk.at.key.return_address;
        walk.digest = digest(walk.digest, walk.at.key.return_address) | 1;
        walk.depth += 1;
    }
    let is_short = walk.depth < host.options().depth.max(1).into();
    let rule = rule.filter(|rule| rule.has_caller.get() != 0 && is_short)?;
    for (index, operand) in rule.registers.iter().enumerate() {
        let operand = operand.get();
        let base = walk.registers[usize::from(operand.register) % walk.registers.len()];
        let value = base.wrapping_add_signed(operand.offset.into());
        walk.registers[index] = if operand.is_address == 0 { value } else { host.read(value)? };
    }
    walk.at.key.return_address = host.read(return_address_slot(walk.registers[0]))?;
    Some(())
}
