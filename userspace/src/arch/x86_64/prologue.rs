//! What a function's first instructions say about its frame.

use iced_x86::{Code, FlowControl, Register};

use super::decode;

/// Gives how far the frame pointer is above the stack pointer, in a function that has set up a frame of a fixed size.
pub fn frame_pointer_height(code: &[u8], start: u64) -> Option<u64> {
    let mut all = decode(code, start).skip_while(|at| {
        !(matches!(at.code(), Code::Mov_rm64_r64 | Code::Mov_r64_rm64)
            && (at.op0_register(), at.op1_register()) == (Register::RBP, Register::RSP))
    });
    all.next()?;
    let mut height = 0u64;
    for at in all.take_while(|at| at.flow_control() == FlowControl::Next) {
        match (at.code(), at.op0_register()) {
            (Code::Push_r64, _) => height += 8,
            (Code::Sub_rm64_imm8 | Code::Sub_rm64_imm32, Register::RSP) => {
                height = height.wrapping_add(at.immediate(1));
            }
            (Code::Add_rm64_imm8, Register::RSP) => height = height.wrapping_sub(at.immediate(1)),
            (_, Register::RSP) => return None,
            _ => {}
        }
    }
    Some(height)
}
