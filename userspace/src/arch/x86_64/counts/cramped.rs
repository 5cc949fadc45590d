//! Patches for functions that have no room for a jump and no padding nearby, as in code built for size.
//!
//! Such a function gets a short jump. The long one goes in room that a neighbour *lends*: ten bytes of that are moved
//! to a link, and the patch that leads there needs only five of them.

use std::ops::Range;

use iced_x86::{FlowControl, Instruction, Mnemonic, Register};

use super::body::Body;
use super::{Planner, goes_on};
use crate::arch::Binary;
use crate::arch::patch::{
    JUMP_BYTES, SHORT_JUMP_REACH, Site, can_displace, is_in_one_line, may_fault,
};

impl<B: Binary> Planner<'_, B> {
    /// Gives the function's site, and the lender's if it needs one. All other functions must have been planned.
    /// If the lender's site starts where another does, it takes that one's place.
    ///
    /// A moved call pushes its old return address by hand, which a shadow stack would not survive.
    pub fn cramped(
        &mut self,
        function: &Range<u64>,
        neighbours: &[Range<u64>],
        may_move_calls: bool,
    ) -> Option<(Site, Option<Site>)> {
        let body = Body::decode(self.binary, self.survey, function, false)?;
        let (head, first) = (body.head, body.from(body.head).next()?);
        let last = if first.len() >= 2 {
            first
        } else {
            body.from(head).nth(1).filter(|_| goes_on(first))?
        };
        let may_move = |at: &Instruction| can_displace(at) || may_move_calls && is_movable_call(at);
        let is_sound = body.repeats.is_empty()
            && body.is_at_start(head)
            && !body.has_target(head + 1..last.next_ip())
            && self.is_free(head..last.next_ip())
            && may_move(first)
            && may_move(last)
            && is_in_one_line(head, 2);
        let site =
            Site { needs_idle_code: true, ..Site::plain(head, body.bytes(head..last.next_ip())) };
        let site = is_sound.then_some(site)?;
        self.used.insert(site.address, site.end());
        let reach = (head + 2).saturating_sub(SHORT_JUMP_REACH)..head + 2 + SHORT_JUMP_REACH;
        let (jump_address, lender) = match self.gaps.near(head, function) {
            Some(address) => (address, None),
            None => {
                let find =
                    |extends| neighbours.iter().find_map(|own| self.lender(own, &reach, extends));
                let lender = find(false).or_else(|| find(true))?;
                self.extensible.remove(&lender.address);
                (lender.lent().start, Some(lender))
            }
        };
        let site = Site { jump_address, gap: self.binary.read(jump_address, JUMP_BYTES), ..site };
        [&site].into_iter().chain(&lender).for_each(|own| self.take_for(own));
        Some((site, lender))
    }

    fn lender(&self, function: &Range<u64>, reach: &Range<u64>, extends: bool) -> Option<Site> {
        let body = Body::decode(self.binary, self.survey, function, false)?;
        body.from(0).all(|at| at.flow_control() != FlowControl::IndirectBranch).then_some(())?;
        // A `nop` may stand before a place that an exception leads to.
        let is_plain = |at: &&Instruction| {
            can_displace(at) && !may_fault(at) && at.mnemonic() != Mnemonic::Nop
        };
        let site = |first: &Instruction| {
            let (address, mut run) = (first.ip(), body.from(first.ip()).take_while(is_plain));
            let lent = (address + JUMP_BYTES..).find(|&own| is_in_one_line(own, JUMP_BYTES))?;
            let last = run.find(|at| at.next_ip() >= lent + JUMP_BYTES || !goes_on(at))?;
            let site = Site::plain(address, body.bytes(address..last.next_ip()));
            let is_sound = site.end() >= lent + JUMP_BYTES
                && reach.contains(&lent)
                && site.is_atomic()
                && !body.has_target(address + 1..site.end())
                && match extends && self.extensible.contains(&address) {
                    true => self.used.range(address + 1..site.end()).next().is_none(),
                    false => self.is_free(address..site.end()),
                };
            is_sound.then_some(Site { needs_idle_code: true, lent: Some(lent), ..site })
        };
        body.from(reach.start.saturating_sub(JUMP_BYTES))
            .take_while(|at| at.ip() < reach.end)
            .find_map(site)
    }

    fn is_free(&self, range: Range<u64>) -> bool {
        self.used.range(..range.end).next_back().is_none_or(|(_, &end)| end <= range.start)
    }
}

/// Its operand must mean the same once the return address has been pushed.
fn is_movable_call(at: &Instruction) -> bool {
    let operands = [at.op0_register(), at.memory_base(), at.memory_index()];
    at.is_call_near() || at.is_call_near_indirect() && !operands.contains(&Register::RSP)
}
