//! Learns where `int get(handle, int *answer)` finds its answer, by running it on symbolic values.
//!
//! Every path is taken. Those that report an error store nothing, or a constant, and drop out.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use hashbrown::{HashMap, HashSet};
use iced_x86::{
    ConditionCode, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind,
    Register,
};

use super::symbolic::{BOX, SymbolicState, extend, width};
pub use super::term::{Root, Term};
use super::{ARGUMENTS, MAX_INSTRUCTION_BYTES, decode, direct_target};
use crate::arch::Binary;

const MAX_STEPS: usize = 20_000;
const MAX_CALL_DEPTH: usize = 3;
const MAX_LEAF_BYTES: u64 = 48;

/// Runs the accessor functions of one library.
pub struct Accessors<'a> {
    binary: &'a dyn Binary,
    constants: Range<u64>,
    instructions: HashMap<u64, Option<Instruction>>,
    facts: InstructionInfoFactory,
}

impl<'a> Accessors<'a> {
    pub fn new(binary: &'a dyn Binary) -> Self {
        let constants = binary.section_range(".rodata").unwrap_or_default();
        Self {
            binary,
            constants,
            instructions: HashMap::new(),
            facts: InstructionInfoFactory::new(),
        }
    }

    /// Returns the simplest answer that the function at `address` gives, or `None` if two are as
    /// simple. A handle that `is_boxed` is passed by a pointer to it.
    pub fn answer(&mut self, address: u64, handle: Term, is_boxed: bool) -> Option<Term> {
        // The first search stops at calls, since they mostly report errors and the paths behind
        // them are many.
        [false, true]
            .into_iter()
            .find_map(|past_calls| self.search(address, handle, is_boxed, past_calls))
    }

    fn search(
        &mut self,
        address: u64,
        handle: Term,
        is_boxed: bool,
        past_calls: bool,
    ) -> Option<Term> {
        let mut start = SymbolicState {
            ip: address,
            registers: [None; 16],
            stack: BTreeMap::new(),
            returns: Vec::new(),
            boxed: is_boxed.then_some(handle),
            compared: None,
        };
        start.set(ARGUMENTS[0], Some(if is_boxed { Term::number(BOX) } else { handle }));
        start.set(ARGUMENTS[1], Some(Term::new(Root::Answer, 0)));
        start.set(Register::RSP, Some(Term::new(Root::Stack, 0)));
        let (mut open, mut seen) = (VecDeque::from([start]), HashSet::new());
        let mut answers = HashSet::new();
        for _ in 0..MAX_STEPS {
            let Some(mut state) = open.pop_front() else { break };
            let Some(instruction) = self.instruction(state.ip) else { continue };
            let branches = instruction.flow_control() != FlowControl::Next;
            if branches && !seen.insert(state.clone()) {
                continue;
            }
            state.ip = instruction.next_ip();
            if let Some(value) = state.answer_stored(&instruction) {
                answers.extend(value.filter(|term| !term.loads().is_empty() && term.offset == 0));
            } else if branches {
                self.branch(state, &instruction, past_calls, &mut open);
            } else {
                self.compute(state, &instruction, &mut open);
            }
        }
        let fewest = answers.iter().map(|term| term.loads().len()).min()?;
        let mut simplest = answers.into_iter().filter(|term| term.loads().len() == fewest);
        simplest.next().filter(|_| simplest.next().is_none())
    }

    fn instruction(&mut self, address: u64) -> Option<Instruction> {
        *self.instructions.entry(address).or_insert_with(|| {
            let code = self.binary.read(address, MAX_INSTRUCTION_BYTES);
            decode(&code, address).next().filter(|instruction| !instruction.is_invalid())
        })
    }

    fn branch(
        &self,
        mut state: SymbolicState,
        at: &Instruction,
        past_calls: bool,
        open: &mut VecDeque<SymbolicState>,
    ) {
        match (at.flow_control(), direct_target(at)) {
            (FlowControl::UnconditionalBranch, Some(target)) => state.ip = target,
            (FlowControl::ConditionalBranch, Some(target)) => match state.decides(at) {
                Some(true) => state.ip = target,
                Some(false) => {}
                None => open.push_back(SymbolicState { ip: target, ..state.clone() }),
            },
            (FlowControl::IndirectBranch, _) => {
                let target = state.operand(at, 0).and_then(|term| term.offset_from(Root::Bias));
                let Some(target) = target else { return };
                state.ip = target as u64;
            }
            (FlowControl::Call, Some(target)) if self.is_worth_entering(&state, target) => {
                state.push(None);
                state.returns.push(std::mem::replace(&mut state.ip, target));
            }
            (FlowControl::Call | FlowControl::IndirectCall, _) if past_calls => {
                let scratch = [Register::RAX, Register::R10, Register::R11];
                ARGUMENTS.iter().chain(&scratch).for_each(|&register| state.set(register, None));
                state.compared = None;
            }
            (FlowControl::Return, _) => {
                let Some(caller) = state.returns.pop() else { return };
                state.pop();
                state.ip = caller;
            }
            _ => return,
        }
        open.push_back(state);
    }

    /// A call is followed if the callee is handed a place for its result, or is a few instructions
    /// long.
    fn is_worth_entering(&self, state: &SymbolicState, target: u64) -> bool {
        let mut arguments = ARGUMENTS[..2].iter().filter_map(|&register| state.get(register));
        let code = self.binary.read(target, MAX_LEAF_BYTES);
        let mut flow = decode(&code, target).map(|instruction| instruction.flow_control());
        let exit = flow.find(|&flow| flow != FlowControl::Next);
        state.returns.len() < MAX_CALL_DEPTH
            && (arguments.any(|term| matches!(term.root, Root::Answer | Root::Stack))
                || exit == Some(FlowControl::Return))
    }

    fn compute(
        &mut self,
        mut state: SymbolicState,
        at: &Instruction,
        open: &mut VecDeque<SymbolicState>,
    ) {
        use Mnemonic::*;
        let operand = |index| state.operand(at, index).map(|term| self.settled(term));
        let number = |index| operand(index).and_then(Term::as_number);
        let signed = |index| Some(extend(number(index)?, width(at, index)));
        let numbers =
            |apply: fn(u64, u64) -> u64| Some(Term::number(apply(number(0)?, number(1)?)));
        let same = at.op1_kind() == OpKind::Register && at.op0_register() == at.op1_register();
        let result = match at.mnemonic() {
            Mov | Movzx => operand(1),
            // A size or a rank is not negative.
            Movsx | Movsxd => signed(1).map(|value| Term::number(value as u64)).or(operand(1)),
            Lea => state.address(at),
            Xor | Sub if same => Some(Term::number(0)),
            Add => operand(0).zip(operand(1)).and_then(|(a, b)| a.plus(b)),
            Sub => {
                operand(0).zip(number(1)).and_then(|(a, b)| a.plus(Term::number(b.wrapping_neg())))
            }
            And => operand(0).zip(number(1)).and_then(|(term, mask)| term.masked(mask)),
            Or => numbers(|a, b| a | b),
            Xor => numbers(|a, b| a ^ b),
            Shl => numbers(|a, b| a << (b & 63)),
            Shr => numbers(|a, b| a >> (b & 63)),
            Sar => signed(0).zip(number(1)).map(|(a, b)| Term::number((a >> (b & 63)) as u64)),
            Imul if at.op_count() > 1 => {
                let factor = |back| self.initial_value(operand(at.op_count() - back)?);
                factor(1).zip(factor(2)).map(|(a, b)| Term::number(a.wrapping_mul(b)))
            }
            Sete => state.compared.and_then(|(term, value, _)| term.equal_to(value)),
            _ => return self.compute_other(state, at, open),
        };
        if at.rflags_modified() != 0 {
            state.compared = None;
        }
        state.store(at, result);
        open.push_back(state);
    }

    /// Runs the instructions that do not just write a result to their first operand.
    fn compute_other(
        &mut self,
        mut state: SymbolicState,
        at: &Instruction,
        open: &mut VecDeque<SymbolicState>,
    ) {
        let operand = |index| state.operand(at, index);
        let number = |index| operand(index).and_then(Term::as_number);
        match at.mnemonic() {
            Mnemonic::Cmp => {
                state.compared = operand(0).zip(number(1)).map(|(a, b)| (a, b, width(at, 0)));
            }
            Mnemonic::Test => {
                let both = number(0).zip(number(1));
                state.compared = both.map(|(a, b)| (Term::number(a & b), 0, width(at, 0)));
            }
            Mnemonic::Push => state.push(operand(0)),
            Mnemonic::Pop => {
                let value = state.pop();
                state.store(at, value);
            }
            Mnemonic::Cdqe => state.set(Register::RAX, state.get(Register::EAX)),
            // This is a conditional move.
            _ if at.condition_code() != ConditionCode::None && at.op_count() == 2 => {
                let (moves, mut moved) = (state.decides(at), state.clone());
                moved.store(at, operand(1));
                open.extend((moves != Some(false)).then_some(moved));
                if moves == Some(true) {
                    return;
                }
            }
            _ => {
                for used in self.facts.info(at).used_registers() {
                    if !matches!(used.access(), OpAccess::Read | OpAccess::CondRead) {
                        state.set(used.register(), None);
                    }
                }
                if at.op0_kind() == OpKind::Memory {
                    state.store(at, None);
                }
                if at.rflags_modified() != 0 {
                    state.compared = None;
                }
            }
        }
        open.push_back(state);
    }

    /// Replaces a load of a constant, such as an entry of the table of a `switch`, by its value.
    fn settled(&self, term: Term) -> Term {
        let is_constant = |at: &i64| self.constants.contains(&(*at as u64));
        let is_loaded = term.equals == 0 && term.loads().first().is_some_and(is_constant);
        is_loaded.then(|| self.initial_value(term)).flatten().map_or(term, Term::number)
    }

    /// Returns a number, or the value that a variable has in the file. MPICH keeps the size of its
    /// objects in a variable that never changes.
    fn initial_value(&self, term: Term) -> Option<u64> {
        let (Root::Bias, &[address], 0) = (term.root, term.loads(), term.offset) else {
            return term.as_number();
        };
        let value = u64::from_le_bytes(*self.binary.read(address as u64, 8).first_chunk()?);
        Some(value & term.mask)
    }
}
