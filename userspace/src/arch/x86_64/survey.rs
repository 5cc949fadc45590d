//! What leads where in all the code of a binary.

use std::ops::Range;

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind};

use super::patch::is_padding;
use super::{decode, direct_target};

/// The lists are sorted once [`Survey::finish`] has run.
#[derive(Default)]
pub struct Survey {
    /// Functions start here, or code of another function branches here.
    pub entered: Vec<u64>,
    /// These jumps leave their function. Each is its target, or the slot that holds that, and its own address.
    pub jumps: Vec<(u64, u64)>,
    /// An instruction or a variable holds each of these addresses of code.
    pub mentioned: Vec<u64>,
    /// No thread ever runs this padding between functions.
    pub gaps: Vec<Range<u64>>,
}

/// Gives the part of a sorted list that lies in a range.
pub fn within(sorted: &[u64], range: Range<u64>) -> &[u64] {
    let rest = &sorted[sorted.partition_point(|&address| address < range.start)..];
    &rest[..rest.partition_point(|&address| address < range.end)]
}

/// Returns the address that an instruction puts in a register or in memory, if it may be one.
pub(super) fn taken_address(at: &Instruction) -> Option<u64> {
    let is_number =
        |kind| matches!(kind, OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64);
    match at.mnemonic() {
        Mnemonic::Lea if at.is_ip_rel_memory_operand() => Some(at.ip_rel_memory_address()),
        Mnemonic::Mov if is_number(at.op1_kind()) => Some(at.immediate(1)),
        Mnemonic::Push if is_number(at.op0_kind()) => Some(at.immediate(0)),
        _ => None,
    }
}

impl Survey {
    /// Adds the `code` from the `start` of one function to that of the next. `all_code` is the extent of the
    /// binary's code, and `starts` are those of all its functions.
    pub fn add_function(&mut self, code: &[u8], start: u64, all_code: &Range<u64>, starts: &[u64]) {
        let own = start..start.saturating_add(code.len() as u64);
        let (mut gap, mut has_left, mut last_target) = (None, false, 0);
        for at in decode(code, start) {
            if is_padding(&at) {
                gap = gap.or(has_left.then_some(at.ip()));
                continue;
            }
            let flow = at.flow_control();
            // Only padding follows a call that does not return.
            has_left = !matches!(flow, FlowControl::Next | FlowControl::ConditionalBranch)
                && !at.is_invalid()
                && at.mnemonic() != Mnemonic::Syscall;
            gap = None;
            match direct_target(&at) {
                Some(target) if own.contains(&target) => last_target = last_target.max(target),
                Some(target) => {
                    self.jumps.extend((flow != FlowControl::Call).then_some((target, at.ip())));
                    self.entered.extend(starts.binary_search(&target).is_err().then_some(target));
                }
                None if flow == FlowControl::IndirectBranch && at.is_ip_rel_memory_operand() => {
                    self.jumps.push((at.ip_rel_memory_address(), at.ip()));
                }
                None => {
                    self.mentioned.extend(taken_address(&at).filter(|own| all_code.contains(own)))
                }
            }
        }
        self.entered.push(start);
        self.gaps.extend(gap.filter(|&gap| gap > last_target).map(|gap| gap..own.end));
    }

    /// Adds the words of `data`, which starts at an aligned address.
    pub fn add_data(&mut self, data: &[u8], all_code: &Range<u64>) {
        let words = data.chunks_exact(8).map(bytemuck::pod_read_unaligned::<u64>);
        self.mentioned.extend(words.filter(|word| all_code.contains(word)));
    }

    /// `ends` are those of the functions, in order. Some code has data after it, which may look like padding.
    pub fn finish(mut self, ends: &[u64]) -> Self {
        for list in [&mut self.entered, &mut self.mentioned] {
            list.sort_unstable();
            list.dedup();
        }
        self.jumps.sort_unstable();
        let unused = self.gaps.iter().filter(|&gap| within(&self.entered, gap.clone()).is_empty());
        self.gaps =
            unused.filter_map(|gap| Some(*within(ends, gap.clone()).last()?..gap.end)).collect();
        self
    }

    /// Lists the addresses of the jumps to `target` from other functions.
    pub fn jumps_to(&self, target: u64) -> impl Iterator<Item = u64> {
        let rest = &self.jumps[self.jumps.partition_point(|&(own, _)| own < target)..];
        rest.iter().take_while(move |&&(own, _)| own == target).map(|&(_, source)| source)
    }
}
