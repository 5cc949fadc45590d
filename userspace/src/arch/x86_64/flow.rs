//! Where calls and jumps go.

use std::ops::Range;

use iced_x86::{Code, FlowControl, Instruction, Mnemonic, OpKind};

use super::{decode, direct_target};
use crate::arch::Binary;

/// The code of a PLT entry is at most this long: `endbr64`, then `bnd jmp`.
const STUB_BYTES: u64 = 11;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Code(u64),
    /// The target is whatever the dynamic loader put in the GOT slot at this address.
    Slot(u64),
    Unknown,
}

fn target(binary: &impl Binary, instruction: &Instruction) -> Target {
    match direct_target(instruction) {
        Some(address) => stub(binary, address).map_or(Target::Code(address), Target::Slot),
        None if instruction.is_ip_rel_memory_operand() => {
            Target::Slot(instruction.ip_rel_memory_address())
        }
        None => Target::Unknown,
    }
}

/// Returns the slot that the PLT entry at `address` jumps through.
fn stub(binary: &impl Binary, address: u64) -> Option<u64> {
    let is_in = |name| binary.section_range(name).is_some_and(|range| range.contains(&address));
    let code = [".plt", ".plt.sec", ".plt.got", ".iplt"]
        .into_iter()
        .any(is_in)
        .then(|| binary.read(address, STUB_BYTES))?;
    let jump = decode(&code, address).find(|instruction| instruction.code() != Code::Endbr64)?;
    (jump.code() == Code::Jmp_rm64 && jump.is_ip_rel_memory_operand())
        .then(|| jump.ip_rel_memory_address())
}

/// Returns the target of the call that returns to `address`.
pub fn called_before(binary: &impl Binary, address: u64) -> Target {
    let ending_here = |length: u64| {
        let start = address.checked_sub(length)?;
        let call = decode(&binary.read(start, length), start).next()?;
        let is_known =
            call.is_call_near() || call.is_call_near_indirect() && call.is_ip_rel_memory_operand();
        (is_known && call.next_ip() == address).then(|| target(binary, &call))
    };
    ending_here(5).or_else(|| ending_here(6)).unwrap_or(Target::Unknown)
}

/// Returns the address and the target of each jump that may leave a function.
pub fn exits(binary: &impl Binary, function: &Range<u64>) -> Vec<(u64, Target)> {
    use FlowControl::{ConditionalBranch, IndirectBranch, UnconditionalBranch};
    let code = binary.read(function.start, function.end - function.start);
    let jumps = decode(&code, function.start).filter(|at| {
        matches!(at.flow_control(), UnconditionalBranch | ConditionalBranch | IndirectBranch)
            && !direct_target(at).is_some_and(|address| function.contains(&address))
    });
    jumps.map(|jump| (jump.ip(), target(binary, &jump))).collect()
}

/// Returns the addresses that a function refers to. Those of an ifunc's resolver include its
/// choices.
pub fn mentioned(binary: &impl Binary, function: &Range<u64>) -> Vec<Target> {
    let code = binary.read(function.start, function.end - function.start);
    let mention = |at: Instruction| match (at.mnemonic(), at.is_ip_rel_memory_operand()) {
        (Mnemonic::Lea, true) => Some(Target::Code(at.ip_rel_memory_address())),
        (Mnemonic::Mov, false)
            if matches!(at.op1_kind(), OpKind::Immediate32 | OpKind::Immediate32to64) =>
        {
            Some(Target::Code(at.immediate(1)))
        }
        (_, true) => Some(Target::Slot(at.ip_rel_memory_address())),
        _ => None,
    };
    decode(&code, function.start).filter_map(mention).collect()
}
