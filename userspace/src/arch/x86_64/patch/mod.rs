//! Where a function can be patched while threads run it.
//!
//! A patch replaces one whole instruction near the function's start by a jump, so no thread can be
//! in the middle of it. The bytes that change lie in one cache line, so no thread sees half of them.
//! What the function has done by then must be simple enough for a trampoline to undo.
//!
//! A few functions have no instruction that is long enough. Where no thread can be running them,
//! the jump replaces several. Otherwise a short jump leads to a long one in padding nearby.

mod site;

use std::ops::Range;

use iced_x86::{
    Code, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, Register,
};

pub use self::site::{JUMP_BYTES, SHORT_JUMP_REACH, Site, jump, jump_target};
use self::site::{SHORT_JUMP_BYTES, keeps_prefix};
pub(super) use self::site::{can_displace, is_in_one_line, is_padding, may_fault};
use super::{ARGUMENTS, decode, direct_target};

const CALLEE_SAVED: [Register; 6] =
    [Register::RBX, Register::RBP, Register::R12, Register::R13, Register::R14, Register::R15];

/// What a function has done so far.
#[derive(Default)]
struct Prologue {
    frame_bytes: u32,
    /// The registers that it has saved, each with its distance below the return address.
    pushed: Vec<(Register, u32)>,
    changed: Vec<Register>,
    has_set_flags: bool,
    /// Once rbp is the frame pointer, it points this far below the return address.
    frame_pointer: Option<u32>,
}

impl Prologue {
    /// Notes the effect of one more instruction. It returns `None` if that can be neither undone
    /// nor simply run again.
    fn run(&mut self, instruction: &Instruction) -> Option<()> {
        let first = instruction.op0_register();
        match instruction.code() {
            Code::Endbr64 => return Some(()),
            Code::Push_r64 => {
                self.frame_bytes = self.frame_bytes.checked_add(8)?;
                self.pushed
                    .extend((!self.changed.contains(&first)).then_some((first, self.frame_bytes)));
                return Some(());
            }
            Code::Sub_rm64_imm8 | Code::Sub_rm64_imm32 if first == Register::RSP => {
                let bytes = u32::try_from(instruction.immediate(1)).ok()?;
                self.frame_bytes =
                    self.frame_bytes.checked_add(bytes).filter(|&all| all < 1 << 20)?;
                return Some(());
            }
            _ => {}
        }
        // Nothing reads the flags after the usual way to clear a register.
        let clears = instruction.mnemonic() == Mnemonic::Xor && first == instruction.op1_register();
        self.has_set_flags |= !clears && instruction.rflags_modified() != 0;
        // An instruction that uses what it changes would give another result the second time.
        let is_plain = instruction.flow_control() == FlowControl::Next
            && (clears
                || instruction.rflags_modified() == 0
                || matches!(instruction.mnemonic(), Mnemonic::Test | Mnemonic::Cmp));
        let mut factory = InstructionInfoFactory::new();
        let facts = is_plain.then(|| factory.info(instruction))?;
        let writes =
            |access| !matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess);
        for used in facts.used_memory().iter().filter(|used| writes(used.access())) {
            let is_simple = used.access() == OpAccess::Write && used.index() == Register::None;
            let base = match used.base() {
                Register::RSP if is_simple => self.frame_bytes,
                Register::RBP if is_simple => self.frame_pointer?,
                _ => return None,
            };
            let depth = i64::from(base).checked_sub(used.displacement() as i64)?;
            let last_saved = self.pushed.last().map_or(0, |&(_, depth)| depth);
            let is_local = depth - used.memory_size().size() as i64 >= last_saved.into();
            (is_local && depth <= self.frame_bytes.into()).then_some(())?;
        }
        let changes = facts.used_registers().iter().filter(|used| writes(used.access()));
        for used in changes.filter(|used| !used.register().is_xmm()) {
            let register = used.register().full_register();
            let is_lost = CALLEE_SAVED.contains(&register)
                && !self.pushed.iter().any(|&(pushed, _)| pushed == register);
            if is_lost
                || !register.is_gpr64()
                || register == Register::RSP
                || ARGUMENTS.contains(&register)
            {
                return None;
            }
            if register == Register::RBP {
                let is_copy = instruction.mnemonic() == Mnemonic::Mov
                    && instruction.op1_register() == Register::RSP;
                self.frame_pointer = is_copy.then_some(self.frame_bytes);
            }
            self.changed.push(register);
        }
        Some(())
    }

    fn site(&self, function: &Function, displaced: Range<u64>) -> Option<Site> {
        let saved = self.pushed.iter().filter(|(register, _)| self.changed.contains(register));
        Some(Site {
            entry: function.entry,
            code: function.code.get(..(displaced.end - function.entry) as usize)?.to_vec(),
            is_redone: self.has_set_flags || self.changed.contains(&Register::R11),
            frame_bytes: self.frame_bytes,
            saved: saved.map(|&(register, depth)| (register, self.frame_bytes - depth)).collect(),
            ..Site::plain(displaced.start, Vec::new())
        })
    }
}

/// A function that is to be patched.
pub struct Function<'a> {
    code: &'a [u8],
    entry: u64,
    /// The instructions that are reached only by way of the entry, each with its end. That of a
    /// last `ret` or jump is the end of the padding after it.
    start: Vec<(Instruction, u64)>,
}

impl<'a> Function<'a> {
    /// Decodes a function of `size` bytes. `code` also has what follows it, up to the next
    /// function.
    pub fn decode(code: &'a [u8], entry: u64, size: u64) -> Self {
        const MAX_START: usize = 48;
        let body: Vec<_> = decode(code, entry).take_while(|at| at.ip() - entry < size).collect();
        let targets = body.iter().filter_map(direct_target).filter(|&target| target > entry);
        let first_target = targets.min().unwrap_or(u64::MAX);
        let start = body.into_iter().take_while(|at| at.ip() < first_target && !at.is_invalid());
        let with_end = |at: Instruction| {
            let leaves = matches!(at.code(), Code::Retnq | Code::Jmp_rel8_64);
            let after =
                if leaves && at.next_ip() - entry == size { &code[size as usize..] } else { &[] };
            let is_dead = |own: &Instruction| is_padding(own) && own.next_ip() <= first_target;
            let padding = decode(after, at.next_ip()).take_while(is_dead);
            (at, padding.last().unwrap_or(at).next_ip())
        };
        Self { code, entry, start: start.take(MAX_START).map(with_end).collect() }
    }

    /// Returns every single instruction that a jump could replace, if it were long enough.
    fn candidates(&self) -> Vec<Site> {
        let (mut prologue, mut sites) = (Prologue::default(), Vec::new());
        for (instruction, end) in &self.start {
            if can_move(instruction) || instruction.is_jcc_short_or_near() {
                sites.extend(prologue.site(self, instruction.ip()..*end));
            }
            if prologue.run(instruction).is_none() {
                break;
            }
        }
        sites
    }

    /// Finds the best kind of site: one instruction that has room for the jump.
    pub fn long_site(&self) -> Option<Site> {
        let fits = |site: &Site| {
            site.jump_address + JUMP_BYTES <= site.end()
                && is_in_one_line(site.jump_address, JUMP_BYTES)
        };
        let prefixed = self.candidates().into_iter().filter_map(|site| {
            keeps_prefix(site.displaced())
                .then_some(Site { jump_address: site.address + 1, ..site })
        });
        // Otherwise the last candidate is best, since such tools are most likely to be at the
        // entry.
        let fitting = prefixed.chain(self.candidates().into_iter().rev()).filter(fits);
        fitting.min_by_key(|site| site.is_redone)
    }

    /// Finds a site that replaces as many of the first instructions as the jump covers. It is safe
    /// only while no thread runs the function.
    pub fn idle_site(&self) -> Option<Site> {
        let mut moved =
            self.start.iter().skip_while(|(at, _)| at.code() == Code::Endbr64).peekable();
        let address = moved.peek()?.0.ip();
        for (instruction, end) in moved {
            (can_move(instruction) || instruction.is_jcc_short_or_near()).then_some(())?;
            if end - address >= JUMP_BYTES {
                let site = Prologue::default().site(self, address..*end)?;
                let site = Site { needs_idle_code: true, ..site };
                return is_in_one_line(address, JUMP_BYTES).then_some(site);
            }
            let goes_on =
                instruction.flow_control() == FlowControl::Next || instruction.is_jcc_short();
            goes_on.then_some(())?;
        }
        None
    }

    /// Finds one instruction that has room for a short jump, to a long one somewhere in `padding`.
    pub fn short_site(&self, padding: &[Range<u64>]) -> Option<Site> {
        let mut candidates = self.candidates();
        candidates.retain(|site| {
            site.displaced().len() as u64 >= SHORT_JUMP_BYTES
                && is_in_one_line(site.address, SHORT_JUMP_BYTES)
        });
        candidates.sort_by_key(|site| (site.address == self.entry, site.is_redone));
        candidates.into_iter().find_map(|site| {
            let mut starts =
                padding.iter().flat_map(|gap| gap.start..gap.end.saturating_sub(JUMP_BYTES - 1));
            let jump_address = starts.find(|&start| {
                let distance = start.wrapping_sub(site.address + SHORT_JUMP_BYTES) as i64;
                let is_apart = start + JUMP_BYTES <= site.entry || start >= site.end();
                i8::try_from(distance).is_ok() && is_apart && is_in_one_line(start, JUMP_BYTES)
            })?;
            Some(Site { jump_address, ..site })
        })
    }
}

/// Returns whether an instruction can run from a trampoline. A call cannot, since its return
/// address must stay one that unwinders know. `endbr64` must stay where indirect calls land.
fn can_move(instruction: &Instruction) -> bool {
    instruction.flow_control() == FlowControl::Next && instruction.code() != Code::Endbr64
        || matches!(instruction.code(), Code::Jmp_rel32_64 | Code::Jmp_rel8_64 | Code::Retnq)
}

/// Returns the padding that no thread ever runs, in `code` that begins with a function at `start`.
pub fn dead_padding(code: &[u8], start: u64) -> Vec<Range<u64>> {
    let targets: Vec<_> = decode(code, start).filter_map(|at| direct_target(&at)).collect();
    let (mut gaps, mut is_dead) = (Vec::<Range<u64>>::new(), false);
    for at in decode(code, start) {
        match gaps.last_mut() {
            _ if !(is_dead && is_padding(&at)) || targets.contains(&at.ip()) => {
                use FlowControl::{IndirectBranch, Return, UnconditionalBranch};
                is_dead =
                    matches!(at.flow_control(), Return | UnconditionalBranch | IndirectBranch);
            }
            Some(gap) if gap.end == at.ip() => gap.end = at.next_ip(),
            _ => gaps.push(at.ip()..at.next_ip()),
        }
    }
    gaps
}

#[cfg(test)]
mod tests;
