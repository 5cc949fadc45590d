//! Call frame information: how to get from a function's registers to its caller's.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EndianSlice, EvaluationResult,
    Expression, LittleEndian, Operation, RegisterRule, UnwindContext, UnwindExpression,
    UnwindSection,
};
use sonde_common::arch::{FOLLOWED_REGISTERS, FRAME_REGISTERS, RETURN_ADDRESS_OFFSET};
use sonde_common::mpi::frames::Operand;

use super::elf::Elf;
use crate::arch::{FRAME_POINTER_SAVES, FRAME_POINTER_TO_CALLER, Registers};

type Slice<'a> = EndianSlice<'a, LittleEndian>;

const MAX_EXPRESSION_STEPS: u32 = 100;

/// A CIE, an FDE or an expression is read again for every function or address, so one that is
/// larger than these limits is taken for damage.
const MAX_COMMON_BYTES: u32 = 1 << 10;
const MAX_ENTRY_BYTES: usize = 256 << 10;
const MAX_EXPRESSION_BYTES: usize = 256;

const ENCODING: gimli::Encoding =
    gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };

/// The `.eh_frame` of a binary, and the `.debug_frame` that Go has in its place.
#[derive(Default)]
pub struct Frames {
    eh_frame: Vec<u8>,
    debug_frame: Vec<u8>,
    bases: BaseAddresses,
    /// They are sorted by address.
    entries: Vec<FdeLocation>,
}

/// Where the frame description entry of one function is.
struct FdeLocation {
    code: Range<u64>,
    offset: usize,
    in_debug_frame: bool,
}

/// How to unwind one frame, at one address of its function.
#[derive(Clone, Debug)]
pub struct Rule {
    /// This gives the canonical frame address, which is the caller's stack pointer.
    base: ValueRule,
    /// These give the caller's registers, by DWARF's numbers. A register that is not listed is
    /// unchanged.
    saved: Vec<(u16, ValueRule)>,
    /// The function starts a thread, and has no caller.
    pub is_outermost: bool,
    /// The frame is a signal's, so the one above it was interrupted and made no call.
    pub is_signal: bool,
}

#[derive(Clone, Debug)]
enum ValueRule {
    Register(u16, i64),
    /// The value is in memory, this far from the base.
    Slot(i64),
    Base(i64),
    Expression {
        code: Box<[u8]>,
        is_address: bool,
    },
    Lost,
}

impl Frames {
    pub fn read(elf: &Elf, debug: Option<&Elf>) -> Self {
        let start = |name| elf.section_range(name).map_or(0, |range| range.start);
        let mut frames = Self {
            eh_frame: elf.section(".eh_frame").unwrap_or_default(),
            debug_frame: debug.unwrap_or(elf).section(".debug_frame").unwrap_or_default(),
            bases: BaseAddresses::default()
                .set_eh_frame(start(".eh_frame"))
                .set_text(start(".text")),
            entries: Vec::new(),
        };
        let mut entries = frames.index(&frames.debug_frame(), true);
        entries.extend(frames.index(&frames.eh_frame(), false));
        entries.sort_by_key(|entry| entry.code.start);
        frames.entries = entries;
        frames
    }

    fn eh_frame(&self) -> EhFrame<Slice<'_>> {
        EhFrame::new(&self.eh_frame, LittleEndian)
    }

    fn debug_frame(&self) -> DebugFrame<Slice<'_>> {
        DebugFrame::new(&self.debug_frame, LittleEndian)
    }

    fn index<'a, S: UnwindSection<Slice<'a>>>(
        &self,
        section: &S,
        in_debug_frame: bool,
    ) -> Vec<FdeLocation> {
        let bytes = if in_debug_frame { &self.debug_frame } else { &self.eh_frame };
        let mut entries = section.entries(&self.bases);
        let describe = |entry: CieOrFde<'_, S, _>| {
            let CieOrFde::Fde(partial) = entry else { return None };
            let common = bytes.get(gimli::UnwindOffset::into(partial.cie_offset())..)?;
            let common_bytes = u32::from_le_bytes(*common.first_chunk()?);
            if common_bytes > MAX_COMMON_BYTES || partial.entry_len() > MAX_ENTRY_BYTES {
                return None;
            }
            let function = partial.parse(S::cie_from_offset).ok()?;
            let code = function.initial_address()..function.end_address();
            Some(FdeLocation { code, offset: function.offset(), in_debug_frame })
        };
        std::iter::from_fn(|| entries.next().ok()?).filter_map(describe).collect()
    }

    fn entry(&self, address: u64) -> Option<&FdeLocation> {
        let before =
            &self.entries[..self.entries.partition_point(|entry| entry.code.start <= address)];
        before.last().filter(|entry| entry.code.contains(&address))
    }

    /// Returns the extent of the function at `address`, even in stripped code.
    pub fn function(&self, address: u64) -> Option<Range<u64>> {
        self.entry(address).map(|entry| entry.code.clone())
    }

    pub fn functions(&self) -> impl Iterator<Item = Range<u64>> {
        self.entries.iter().map(|entry| entry.code.clone())
    }

    pub fn rule(&self, address: u64) -> Option<Rule> {
        match self.entry(address)? {
            FdeLocation { offset, in_debug_frame: true, .. } => {
                self.rule_in(&self.debug_frame(), *offset, address)
            }
            FdeLocation { offset, .. } => self.rule_in(&self.eh_frame(), *offset, address),
        }
    }

    fn rule_in<'a, S: UnwindSection<Slice<'a>>>(
        &self,
        section: &S,
        offset: usize,
        address: u64,
    ) -> Option<Rule> {
        let function =
            section.fde_from_offset(&self.bases, offset.into(), S::cie_from_offset).ok()?;
        let mut context = UnwindContext::new();
        let row =
            function.unwind_info_for_address(section, &self.bases, &mut context, address).ok()?;
        let expression =
            |expression: &UnwindExpression<usize>, is_address| match expression.get(section) {
                Ok(code) if code.0.len() <= MAX_EXPRESSION_BYTES => {
                    ValueRule::Expression { code: code.0.slice().into(), is_address }
                }
                _ => ValueRule::Lost,
            };
        let base = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                ValueRule::Register(register.0, *offset)
            }
            CfaRule::Expression(code) => expression(code, false),
        };
        let saved = row.registers().map(|(register, rule)| {
            let source = match rule {
                RegisterRule::SameValue => ValueRule::Register(register.0, 0),
                RegisterRule::Register(other) => ValueRule::Register(other.0, 0),
                RegisterRule::Offset(offset) => ValueRule::Slot(*offset),
                RegisterRule::ValOffset(offset) => ValueRule::Base(*offset),
                RegisterRule::Expression(code) => expression(code, true),
                RegisterRule::ValExpression(code) => expression(code, false),
                _ => ValueRule::Lost,
            };
            (register.0, source)
        });
        let saved: Vec<_> = saved.collect();
        let returns = |(register, source): &(u16, ValueRule)| {
            *register == Registers::IP && !matches!(source, ValueRule::Lost)
        };
        Some(Rule {
            base,
            is_outermost: !saved.iter().any(returns),
            saved,
            is_signal: function.is_signal_trampoline(),
        })
    }
}

impl Rule {
    /// Returns the rule of a function that keeps a frame pointer. It is the guess for code without
    /// frame information.
    pub fn of_frame_pointer() -> Self {
        let saved =
            FRAME_POINTER_SAVES.map(|(register, at)| (register, ValueRule::Slot(at))).into();
        Self {
            base: ValueRule::Register(Registers::FRAME_POINTER, FRAME_POINTER_TO_CALLER),
            saved,
            is_outermost: false,
            is_signal: false,
        }
    }

    /// Returns the rule of code that saves nothing, and whose stack pointer is at its return address.
    pub fn of_entry() -> Self {
        Self {
            base: ValueRule::Register(Registers::SP, -RETURN_ADDRESS_OFFSET),
            saved: vec![(Registers::IP, ValueRule::Slot(RETURN_ADDRESS_OFFSET))],
            ..Self::of_frame_pointer()
        }
    }

    /// Adapts the rule to a stack pointer that is this much lower.
    pub fn lowered_by(mut self, bytes: u32) -> Self {
        if let ValueRule::Register(Registers::SP, offset) = &mut self.base {
            *offset = offset.saturating_add(bytes.into());
        }
        self
    }

    /// Computes the caller's registers. `read` gives a word of the stack.
    pub fn apply(&self, own: &Registers, read: &impl Fn(u64) -> Option<u64>) -> Option<Registers> {
        let base = self.base.value(own, None, read)?;
        let mut caller = *own;
        caller.set(Registers::SP, Some(base));
        for (register, source) in &self.saved {
            caller.set(*register, source.value(own, Some(base), read));
        }
        Some(caller)
    }

    /// Converts the rule to the form that the MPI accounting evaluates, if it is simple enough.
    pub fn operands(&self) -> Option<[Operand; FRAME_REGISTERS]> {
        let source = |register| {
            self.saved.iter().find(|(own, _)| *own == register).map(|(_, source)| source)
        };
        let operand = |index: usize| {
            let own = FOLLOWED_REGISTERS[index];
            let unchanged = ValueRule::Register(own, 0);
            let source = if index == 0 { &self.base } else { source(own).unwrap_or(&unchanged) };
            let (register, offset, is_address) = source.simplified()?;
            let register = match register {
                None if index > 0 => 0,
                // The accounting works in place, so it has overwritten the registers before `index`
                // by then.
                _ => {
                    (index..FRAME_REGISTERS).find(|&at| Some(FOLLOWED_REGISTERS[at]) == register)?
                }
            };
            Some(Operand {
                offset: offset.try_into().ok()?,
                register: register as u16,
                is_address: is_address.into(),
            })
        };
        let operands = (0..FRAME_REGISTERS).map(operand).collect::<Option<Vec<_>>>()?;
        let returns_as_usual =
            matches!(source(Registers::IP), Some(ValueRule::Slot(RETURN_ADDRESS_OFFSET)));
        operands.try_into().ok().filter(|_| returns_as_usual)
    }
}

impl ValueRule {
    /// Reduces the rule to a register (`None` for the base), an offset, and whether their sum is
    /// the value's address rather than the value.
    fn simplified(&self) -> Option<(Option<u16>, i64, bool)> {
        match *self {
            Self::Register(register, offset) => Some((Some(register), offset, false)),
            Self::Slot(offset) => Some((None, offset, true)),
            Self::Base(offset) => Some((None, offset, false)),
            // GCC writes these for a function that realigns its stack.
            Self::Expression { ref code, is_address } => {
                let mut steps = Expression(Slice::new(code, LittleEndian)).operations(ENCODING);
                let Operation::RegisterOffset { register, offset, .. } = steps.next().ok()?? else {
                    return None;
                };
                match (steps.next().ok()?, steps.next().ok()?) {
                    (None, _) => Some((Some(register.0), offset, is_address)),
                    (Some(Operation::Deref { size: 8, .. }), None) if !is_address => {
                        Some((Some(register.0), offset, true))
                    }
                    _ => None,
                }
            }
            Self::Lost => None,
        }
    }

    fn value(
        &self,
        own: &Registers,
        base: Option<u64>,
        read: &impl Fn(u64) -> Option<u64>,
    ) -> Option<u64> {
        match *self {
            Self::Register(register, offset) => {
                Some(own.get(register)?.wrapping_add_signed(offset))
            }
            Self::Slot(offset) => read(base?.wrapping_add_signed(offset)),
            Self::Base(offset) => Some(base?.wrapping_add_signed(offset)),
            Self::Expression { ref code, is_address } => {
                let value = evaluate(code, own, base, read)?;
                if is_address { read(value) } else { Some(value) }
            }
            Self::Lost => None,
        }
    }
}

fn evaluate(
    code: &[u8],
    own: &Registers,
    base: Option<u64>,
    read: &impl Fn(u64) -> Option<u64>,
) -> Option<u64> {
    let mut machine = Expression(Slice::new(code, LittleEndian)).evaluation(ENCODING);
    machine.set_max_iterations(MAX_EXPRESSION_STEPS);
    if let Some(base) = base {
        machine.set_initial_value(base);
    }
    let mut state = machine.evaluate();
    loop {
        state = match state.ok()? {
            EvaluationResult::Complete => return machine.value_result()?.to_u64(u64::MAX).ok(),
            EvaluationResult::RequiresRegister { register, .. } => {
                machine.resume_with_register(gimli::Value::Generic(own.get(register.0)?))
            }
            EvaluationResult::RequiresMemory { address, size: 8, .. } => {
                machine.resume_with_memory(gimli::Value::Generic(read(address)?))
            }
            _ => return None,
        };
    }
}

#[cfg(test)]
mod tests {
    use sonde_common::heap::cfi;

    use super::*;

    /// This test's own code is Rust's and C's, and the C library has hand-written frames too.
    #[test]
    fn the_agent_reads_the_same_rules() {
        let mappings = crate::kernel::proc::mappings(sonde_common::task::Pid(std::process::id()));
        let libc = mappings.iter().find(|own| own.path.ends_with("libc.so.6")).unwrap();
        for path in [&libc.path, &std::env::current_exe().unwrap()] {
            let elf = Elf::open(std::fs::File::open(path).unwrap()).unwrap();
            let sections = [".eh_frame_hdr", ".eh_frame"]
                .map(|name| (elf.section_range(name).unwrap().start, elf.section(name).unwrap()));
            let read = |address: u64| {
                let byte = |(start, bytes): &(u64, Vec<u8>)| {
                    bytes.get(address.checked_sub(*start)? as usize).copied()
                };
                sections.iter().find_map(byte)
            };
            let (frames, mut known) = (Frames::read(&elf, None), 0);
            for address in elf.section_range(".text").unwrap().step_by(97).take(15_000) {
                let expected = frames
                    .rule(address)
                    .filter(|rule| !rule.is_signal)
                    .and_then(|rule| rule.operands());
                assert_eq!(
                    cfi::rule(&read, sections[0].0, address),
                    expected,
                    "{path:?} at {address:#x}"
                );
                known += usize::from(expected.is_some());
            }
            assert!(known > 10_000, "{path:?} has {known} rules");
        }
    }
}
