//! Where a thread will come to next.

use iced_x86::{Code, FlowControl};

use super::patch::{Site, may_fault};
use super::{MAX_INSTRUCTION_BYTES, decode, direct_target};
use crate::arch::Binary;

const MAX_STEPS: usize = 128;

/// Finds the first site on each way that a thread at `address` can take, and tells whether each way has one. If
/// the thread `is_held`, a probe is at that address, and no other thread runs the code.
pub fn sites(binary: &impl Binary, address: u64, is_held: bool) -> (Vec<Site>, bool) {
    let (mut open, mut seen, mut sites, mut has_all) =
        (vec![address], Vec::new(), Vec::new(), true);
    while let Some(next) = open.pop() {
        if seen.contains(&next) {
            continue;
        }
        seen.push(next);
        let mut code = binary.read(next, MAX_INSTRUCTION_BYTES);
        let Some(at) =
            decode(&code, next).next().filter(|_| seen.len() <= MAX_STEPS && next < 1 << 62)
        else {
            return (sites, false);
        };
        code.truncate(at.len());
        // Some code jumps past a `lock` prefix.
        let is_free = !(is_held && next == address || at.has_lock_prefix() || may_fault(&at));
        match Site::of_instruction(&at, code)
            .filter(|site| is_free && (is_held || site.is_atomic()))
        {
            Some(site) => sites.push(site),
            None if at.flow_control() == FlowControl::Next || at.code() == Code::Syscall => {
                open.push(at.next_ip())
            }
            None => {
                has_all &= direct_target(&at).is_some();
                open.extend(direct_target(&at));
                open.extend(
                    (at.flow_control() == FlowControl::ConditionalBranch).then_some(at.next_ip()),
                );
            }
        }
    }
    let has_all = has_all && !sites.is_empty();
    (sites, has_all)
}

/// Lists the instructions that load the number of this system call just before they make it.
pub fn before_system_call(code: &[u8], start: u64, number: libc::c_long) -> Vec<u64> {
    let loads = decode(code, start).zip(decode(code, start).skip(1)).filter(|(load, call)| {
        load.code() == Code::Mov_r32_imm32
            && load.op0_register() == iced_x86::Register::EAX
            && load.immediate(1) == number as u64
            && call.code() == Code::Syscall
    });
    loads.map(|(load, _)| load.ip()).collect()
}
