//! Finds a call's callers, without frame pointers.
//!
//! The first time that a process meets a return address, its thread waits while the collector looks
//! up the way out of that function.

use core::ops::ControlFlow;

use aya_ebpf::macros::map;
use aya_ebpf::maps::{HashMap, RingBuf};
use sonde_common::config::State;
use sonde_common::loss::Loss;
use sonde_common::mpi::frames::{Callers, MAX_DEPTH, Question, StackKey, Step, StepKey, Walk};
use sonde_common::mpi::{Thread, digest};
use sonde_common::task::{Process, Role};

use crate::arch::Registers;
use crate::helpers::{Entries, now_ns, read_user, repeat};
use crate::state::{self, OrLose, config, growing};
use crate::wait;

#[map]
static MPI_STEPS: HashMap<StepKey, Step> = growing();

#[map]
static MPI_STACKS: HashMap<StackKey, Callers> = growing();

#[map]
static MPI_QUESTIONS: RingBuf = RingBuf::with_byte_size(256 << 10, 0);

/// Room for the frames of a binding besides those of the site.
const MAX_STEPS: u32 = 2 * MAX_DEPTH as u32;

/// The digest of the callers; 0 if the return address says all that is wanted.
#[inline(always)]
pub fn find(
    process: &Process,
    thread: &mut Thread,
    registers: Registers,
    return_address: u64,
) -> u64 {
    let is_wanted = config!(depth) > 1 || state::get(State::HasBindings) != 0;
    // The collector cannot answer its own questions.
    if !is_wanted || process.role != Role::TARGET {
        return 0;
    }
    let walk = &mut thread.walk;
    walk.at.key = StepKey { return_address, image: process.image, unloads: process.unloads };
    (walk.at.pid, walk.at.time_ns) = (process.pid, now_ns());
    registers.save_callers_frame(&mut walk.registers);
    (walk.callers, walk.depth, walk.digest) = ([0; MAX_DEPTH], 0, 0);
    repeat(MAX_STEPS, move |_| step(walk).map_or(ControlFlow::Break(()), ControlFlow::Continue));

    let walk = &thread.walk;
    let key = StackKey { digest: walk.digest, image: process.image, reserved: 0 };
    let is_kept = MPI_STACKS.entry_or(&key, &walk.callers).or_lose(Loss::MpiCallers).is_some();
    thread.meter.walks += 1;
    thread.meter.walking_ns += now_ns() - walk.at.time_ns;
    if is_kept { walk.digest } else { 0 }
}

/// `None` once the walk is over.
#[inline(always)]
fn step(walk: &mut Walk) -> Option<()> {
    let step = MPI_STEPS.entry(&walk.at.key).or_else(|| ask(walk)).or_lose(Loss::MpiCallers);
    if step.as_ref().is_none_or(|step| step.is_binding == 0 || step.has_caller == 0) {
        walk.callers[walk.depth as usize % MAX_DEPTH] = walk.at.key.return_address;
        walk.digest = digest(walk.digest, walk.at.key.return_address) | 1;
        walk.depth += 1;
    }
    let step =
        step.filter(|step| step.has_caller != 0 && walk.depth < config!(depth).max(1).into())?;
    for (index, operand) in step.registers.iter().enumerate() {
        let base = walk.registers[usize::from(operand.register) % walk.registers.len()];
        let value = base.wrapping_add_signed(operand.offset.into());
        walk.registers[index] = if operand.is_address == 0 { value } else { read_user(value)? };
    }
    walk.at.key.return_address = read_user(walk.registers[0].wrapping_sub(8))?;
    Some(())
}

#[inline(always)]
fn ask(walk: &Walk) -> Option<&'static mut Step> {
    let is_in_vain = || state::get(State::NoHolds) | state::get(State::NoAnswers) != 0;
    if is_in_vain() {
        return None;
    }
    MPI_QUESTIONS.output::<Question>(&walk.at, 0).ok()?;
    wait::until(walk.registers[0], move || MPI_STEPS.entry(&walk.at.key).is_some() || is_in_vain());
    MPI_STEPS.entry(&walk.at.key)
}
