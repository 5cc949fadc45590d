//! A place for a patch, and what the patch writes there.

use std::ops::Range;

use iced_x86::{Code, FlowControl, Instruction, Mnemonic, OpKind, Register};

use crate::arch::CACHE_LINE_BYTES;

pub const JUMP_BYTES: u64 = 5;
pub(super) const SHORT_JUMP_BYTES: u64 = 2;

/// A short jump reaches back this far.
pub const SHORT_JUMP_REACH: u64 = 128;

const SHORT_JUMP: u8 = 0xeb;
const JUMP: u8 = 0xe9;
const CALL: u8 = 0xe8;

/// The instructions that a patch replaces, and perhaps the start of their function before them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site {
    /// `code` starts here.
    pub entry: u64,
    /// The address of the first instruction that is replaced.
    pub address: u64,
    /// The code from the entry to the end of the last instruction that is replaced.
    pub code: Vec<u8>,
    /// The long jump goes here: over the replaced instructions, or in padding.
    pub jump_address: u64,
    /// If that is in padding, these are the file's bytes there.
    pub gap: Vec<u8>,
    /// A thread that is in the function as this patch goes in could crash. Taking it out is safe.
    pub needs_idle_code: bool,
    /// A call is replaced by a call, so its return address stays one that unwinders know.
    pub(in crate::arch) is_call: bool,
    /// The branches back to the replaced instructions are among them, and stay within the copy.
    pub(in crate::arch) has_loop: bool,
    /// The patch makes room for another site's long jump here, after its own.
    pub(in crate::arch) lent: Option<u64>,
    /// The function needs the flags or r11 as they are at `address`. Code that changes them undoes the
    /// prologue, and runs it again.
    pub(in crate::arch) is_redone: bool,
    /// The stack pointer has moved down this far between the function's entry and `address`.
    pub frame_bytes: u32,
    /// The caller's registers that have changed, and how far above the stack pointer each was saved.
    pub(in crate::arch) saved: Vec<(Register, u32)>,
}

impl Site {
    pub(in crate::arch) fn plain(address: u64, code: Vec<u8>) -> Self {
        Self {
            entry: address,
            address,
            code,
            jump_address: address,
            gap: Vec::new(),
            needs_idle_code: false,
            is_call: false,
            has_loop: false,
            lent: None,
            is_redone: false,
            frame_bytes: 0,
            saved: Vec::new(),
        }
    }

    /// Makes a site of one instruction, if its `code` has room for the jump. That may end in padding.
    pub(in crate::arch) fn of_instruction(at: &Instruction, code: Vec<u8>) -> Option<Self> {
        let spare = (code.len() as u64).checked_sub(JUMP_BYTES)?;
        let is_call = spare <= 1
            && (at.is_call_near() || at.is_call_near_indirect() && at.is_ip_rel_memory_operand());
        let kept = if is_call { spare } else { (spare > 0 && keeps_prefix(&code)).into() };
        let site = Self { jump_address: at.ip() + kept, is_call, ..Self::plain(at.ip(), code) };
        (is_call || can_displace(at)).then_some(site)
    }

    pub fn end(&self) -> u64 {
        self.entry + self.code.len() as u64
    }

    /// Returns the code that the patch replaces.
    pub fn displaced(&self) -> &[u8] {
        &self.code[(self.address - self.entry) as usize..]
    }

    /// Returns the short jump that goes at [`Self::address`], if the long one is in padding.
    pub fn short_jump(&self) -> Option<[u8; 2]> {
        let distance = self.jump_address.wrapping_sub(self.address + SHORT_JUMP_BYTES);
        (!(self.address..self.end()).contains(&self.jump_address))
            .then_some([SHORT_JUMP, distance as u8])
    }

    /// Returns the addresses in the function's own code that a patch changes.
    pub fn written(&self) -> Range<u64> {
        match self.short_jump() {
            Some(_) => self.address..self.address + SHORT_JUMP_BYTES,
            None if self.is_call => self.address..self.end(),
            None => self.jump_address..self.jump_address + JUMP_BYTES,
        }
    }

    /// Returns the addresses that another site may use once this one is patched.
    pub fn lent(&self) -> Range<u64> {
        self.lent.map_or(self.address..self.address, |start| start..start + JUMP_BYTES)
    }

    /// Tells whether a running thread sees all of the patch or none.
    pub fn is_atomic(&self) -> bool {
        is_in_one_line(self.written().start, self.written().end - self.written().start)
    }

    /// Returns what the patch writes, given its long jump.
    pub fn patch(&self, jump: &[u8]) -> Vec<u8> {
        const MEANINGLESS_PREFIX: u8 = 0x67;
        let spare = (self.written().end - self.written().start).saturating_sub(JUMP_BYTES) as usize;
        self.short_jump().map_or_else(|| [&[MEANINGLESS_PREFIX][..spare], jump].concat(), Vec::from)
    }

    /// Returns the long jump to `target`, unless that is out of reach.
    pub fn jump_to(&self, target: u64) -> Option<[u8; JUMP_BYTES as usize]> {
        let [_, a, b, c, d] = jump(self.jump_address, target)?;
        Some([if self.is_call { CALL } else { JUMP }, a, b, c, d])
    }

    /// Returns where `code` leads, if it is a long jump of this site.
    pub fn target_of(&self, code: &[u8]) -> Option<u64> {
        let (&opcode, distance) = code.split_first()?;
        (opcode == if self.is_call { CALL } else { JUMP }).then_some(())?;
        jump_target(&[&[JUMP], distance].concat(), self.jump_address)
    }

    /// Tells whether `code` at `start` may have a short jump to this site's padding.
    pub fn is_gap_used_by(&self, code: &[u8], start: u64) -> bool {
        (start + SHORT_JUMP_BYTES..).zip(code.windows(2)).any(|(end, pair)| {
            pair[0] == SHORT_JUMP
                && end.wrapping_add_signed((pair[1] as i8).into()) == self.jump_address
        })
    }

    /// The patch itself pushes this much.
    pub(in crate::arch) fn pushed_bytes(&self) -> u32 {
        if self.is_call { 8 } else { 0 }
    }
}

/// Returns a jump from `address` to `target`, unless that is out of reach.
pub fn jump(address: u64, target: u64) -> Option<[u8; JUMP_BYTES as usize]> {
    let distance = target.wrapping_sub(address).wrapping_sub(JUMP_BYTES) as i64;
    let [a, b, c, d] = i32::try_from(distance).ok()?.to_le_bytes();
    Some([JUMP, a, b, c, d])
}

/// Returns where `code` at `address` leads, if it is a [`jump`].
pub fn jump_target(code: &[u8], address: u64) -> Option<u64> {
    let distance = i32::from_le_bytes(code.strip_prefix(&[JUMP])?.try_into().ok()?);
    Some(address.wrapping_add(JUMP_BYTES).wrapping_add_signed(distance.into()))
}

pub fn is_in_one_line(address: u64, bytes: u64) -> bool {
    address % CACHE_LINE_BYTES + bytes <= CACHE_LINE_BYTES
}

/// A prefix that means nothing before a jump can stay. Then a debugger or a uprobe, which saves the first byte
/// of an instruction and writes it back later, cannot damage the patch.
pub(super) fn keeps_prefix(code: &[u8]) -> bool {
    const FS: u8 = 0x64;
    matches!(code.first(), Some(0x40..=0x4f | &FS))
}

/// Tells whether an instruction does the same in a link. `endbr64` must stay where indirect calls land.
pub fn can_displace(at: &Instruction) -> bool {
    at.flow_control() == FlowControl::Next && at.code() != Code::Endbr64
        || at.is_jcc_short_or_near()
        || matches!(
            at.code(),
            Code::Jmp_rel32_64 | Code::Jmp_rel8_64 | Code::Jmp_rm64 | Code::Retnq
        )
}

/// Tells whether an instruction could raise a signal in a program that has enough stack.
pub fn may_fault(at: &Instruction) -> bool {
    let is_in_memory = at.op_kinds().any(|kind| kind == OpKind::Memory)
        && !matches!(at.mnemonic(), Mnemonic::Lea | Mnemonic::Nop);
    let is_own = at.memory_index() == Register::None
        && (matches!(at.memory_base(), Register::RSP | Register::RIP)
            || at.memory_base() == Register::None && at.memory_segment() == Register::FS);
    is_in_memory && !is_own
        || at.is_string_instruction()
        || matches!(at.mnemonic(), Mnemonic::Div | Mnemonic::Idiv)
}

pub fn is_padding(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
}
