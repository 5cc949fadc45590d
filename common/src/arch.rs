//! What the shared code knows about x86-64.
//!
//! Everywhere else, a call is identified by its *frame*: the stack pointer that its caller had
//! before the call, and has again after it. DWARF calls that the canonical frame address.

use crate::files::FileUse;
use crate::waits::Status;

/// The kernel's `pt_regs` has this many words.
pub const REGISTER_WORDS: usize = 21;

/// A walk up the stack follows this many registers: rsp, and then rbx and rbp, in which compilers
/// keep the address of a frame. The stack pointer is the first on any architecture.
pub const FRAME_REGISTERS: usize = 3;

/// These are DWARF's numbers of those registers, and of the return address.
pub const FOLLOWED_REGISTERS: [u16; FRAME_REGISTERS] = [7, 3, 6];
pub const RETURN_ADDRESS_REGISTER: u16 = 16;

/// This many arguments travel in registers. The others are on the stack, from the call's frame up.
pub const REGISTER_ARGUMENTS: usize = 6;

/// No MPI function has more arguments on the stack than this. It is also a mask that bounds an index.
pub const MAX_STACK_ARGUMENTS: usize = 7;

/// `call` pushes the return address, so that is stored at this offset from the call's frame.
pub const RETURN_ADDRESS_OFFSET: i64 = -8;

/// Returns where the return address of the call with this `frame` is stored.
#[inline(always)]
pub fn return_address_slot(frame: u64) -> u64 {
    frame.wrapping_add_signed(RETURN_ADDRESS_OFFSET)
}

/// Returns whether a return address may be that of the kernel's trampoline, which a return probe
/// puts in place of the real one. The trampoline is at the start of a page.
#[inline(always)]
pub fn may_be_return_trampoline(address: u64) -> bool {
    address != 0 && address.is_multiple_of(4096)
}

/// The indexes in `pt_regs` of the words that say why a thread is in the kernel.
const RESULT: usize = 10;
const THIRD_ARGUMENT: usize = 12;
const SECOND_ARGUMENT: usize = 13;
const FIRST_ARGUMENT: usize = 14;
const SYSTEM_CALL: usize = 15;
const CODE_SEGMENT: usize = 17;
const STACK_POINTER: usize = 19;

const CODE_OF_64_BITS: u16 = 0x33;

/// Gathers just the registers that the eBPF programs look at. `word` and `selector` read 64 and 16
/// bits at an offset in `pt_regs`.
#[inline(always)]
pub fn entry_registers(
    word: impl Fn(u32) -> u64,
    selector: impl Fn(u32) -> u16,
) -> [u64; REGISTER_WORDS] {
    let mut registers = [0; REGISTER_WORDS];
    registers[SECOND_ARGUMENT] = word(8 * SECOND_ARGUMENT as u32);
    registers[FIRST_ARGUMENT] = word(8 * FIRST_ARGUMENT as u32);
    registers[SYSTEM_CALL] = word(8 * SYSTEM_CALL as u32);
    registers[CODE_SEGMENT] = selector(8 * CODE_SEGMENT as u32).into();
    registers[STACK_POINTER] = word(8 * STACK_POINTER as u32);
    registers
}

/// The system calls that work on files, pipes and sockets, as ranges of their numbers.
#[rustfmt::skip]
const IO_CALLS: [(usize, usize); 18] = [
    (0, 6), (8, 8), (16, 21), (26, 26), (40, 50), (72, 94), (161, 162), (187, 187), (206, 210),
    (217, 217), (257, 269), (275, 278), (281, 281), (285, 285), (288, 288), (295, 296), (306, 307),
    (326, 328),
];

/// These are `epoll_wait`, `recvmmsg`, `renameat2`, `statx`, `io_pgetevents`, `io_uring_enter`,
/// `openat2` and `epoll_pwait2`.
const MORE_IO_CALLS: [usize; 8] = [232, 299, 316, 332, 333, 426, 437, 441];

/// Each system call has a bit, which is set if it does I/O.
static IS_IO: [u64; 8] = {
    let (mut bits, mut index) = ([0; 8], 0);
    while index < IO_CALLS.len() + MORE_IO_CALLS.len() {
        let (mut number, last) = match index.checked_sub(IO_CALLS.len()) {
            None => IO_CALLS[index],
            Some(more) => (MORE_IO_CALLS[more], MORE_IO_CALLS[more]),
        };
        while number <= last {
            bits[number / 64] |= 1 << (number % 64);
            number += 1;
        }
        index += 1;
    }
    bits
};

/// Returns the number of the system call that a thread in the kernel is making. It is `None` for a
/// fault or an interrupt, and `u64::MAX` for a call of a 32-bit program, which has other numbers.
#[inline(always)]
pub fn system_call(registers: &[u64; REGISTER_WORDS]) -> Option<u64> {
    let is_native = registers[CODE_SEGMENT] as u16 == CODE_OF_64_BITS;
    let number = registers[SYSTEM_CALL];
    (number as i64 >= 0).then_some(if is_native { number } else { u64::MAX })
}

/// Returns what a thread with these user registers waits for, if it blocks in its system call.
#[inline(always)]
pub fn status_in_call(number: u64, registers: &[u64; REGISTER_WORDS]) -> Status {
    let by_descriptors = |count: u64| if count as u32 == 0 { Status::SLEEP } else { Status::IO };
    match number {
        // These are `futex`, `futex_waitv` and `futex_wait`.
        202 | 449 | 455 => Status::LOCK,
        // Without descriptors, `poll` and `select` are ways to sleep.
        7 | 271 => by_descriptors(registers[SECOND_ARGUMENT]),
        23 | 270 => by_descriptors(registers[FIRST_ARGUMENT]),
        ..512 if IS_IO[number as usize / 64 % 8] >> (number % 64) & 1 != 0 => Status::IO,
        _ => Status::SLEEP,
    }
}

/// Tells whether a thread that blocks with these registers waits for a child or a thread to end. The C
/// library's join is a shared futex whose value is the thread's id.
pub fn awaits_child(registers: &[u64; REGISTER_WORDS]) -> bool {
    const JOIN: u32 = 0x109;
    match system_call(registers) {
        // These are `wait4` and `waitid`.
        Some(61 | 247) => true,
        Some(202) => {
            registers[SECOND_ARGUMENT] as u32 == JOIN && registers[THIRD_ARGUMENT] as u32 > 2
        }
        _ => false,
    }
}

/// Tells whether a thread in the kernel is in `execve` or `execveat`.
pub fn is_in_exec(registers: &[u64; REGISTER_WORDS]) -> bool {
    matches!(system_call(registers), Some(59 | 322))
}

/// If a thread in the kernel is in `clone` or `clone3`, this tells whether it is the new one.
pub fn is_clone(registers: &[u64; REGISTER_WORDS]) -> Option<bool> {
    matches!(system_call(registers)?, 56 | 435).then_some(registers[RESULT] == 0)
}

/// Returns what a system call does with the descriptor that is its first argument.
#[inline(always)]
pub fn file_use(number: u64) -> Option<FileUse> {
    match number {
        // These are the forms of `read`, with `recvfrom` and `recvmsg`.
        0 | 17 | 19 | 295 | 327 | 45 | 47 => Some(FileUse::READ),
        // These are the forms of `write`, with `sendto` and `sendmsg`.
        1 | 18 | 20 | 296 | 328 | 44 | 46 => Some(FileUse::WRITE),
        // These are `fsync`, `fdatasync` and `sync_file_range`.
        74 | 75 | 277 => Some(FileUse::SYNC),
        _ => None,
    }
}

/// These are the numbers of `prctl` and `seccomp`.
pub const RESTRICTING_CALLS: [u32; 2] = [157, 317];

/// Tells whether a system call may forbid other calls, or reading the processor's ticks. `number` is
/// `None` for `prctl`, and `option` is the first argument.
#[inline(always)]
pub fn restricts_process(number: Option<u64>, option: u64) -> bool {
    const PR_SET_SECCOMP: u32 = 22;
    const PR_SET_TSC: u32 = 26;
    let [prctl, seccomp] = RESTRICTING_CALLS;
    match (number.map_or(prctl, |number| number as u32), option as u32) {
        (number, PR_SET_SECCOMP | PR_SET_TSC) => number == prctl,
        // These set the strict mode and a filter. The others only ask.
        (number, 0 | 1) => number == seccomp,
        _ => false,
    }
}

/// These are the numbers of the system calls that change a process's mappings.
pub const MMAP: u64 = 9;
pub const MUNMAP: u64 = 11;
pub const MREMAP: u64 = 25;

#[inline(always)]
pub fn first_argument(registers: &[u64; REGISTER_WORDS]) -> u64 {
    registers[FIRST_ARGUMENT]
}

pub fn stack_pointer(registers: &[u64; REGISTER_WORDS]) -> u64 {
    registers[STACK_POINTER]
}

/// Returns a number that is the same for waits at one depth of the stack and in one system call.
#[inline(always)]
pub fn wait_signature(registers: &[u64; REGISTER_WORDS]) -> u64 {
    registers[STACK_POINTER] ^ system_call(registers).unwrap_or(1023) << 48
}

/// Makes a system call. On failure the result is the negated `errno`.
///
/// # Safety
///
/// The arguments are valid for that system call.
#[inline(always)]
#[cfg(target_arch = "x86_64")]
#[expect(unsafe_code, reason = "the libraries in the target import nothing")]
pub unsafe fn make_system_call(number: u64, arguments: [u64; 6]) -> i64 {
    let result;
    // SAFETY: the caller vouches for the call, and the kernel changes only these registers.
    unsafe {
        core::arch::asm!(
            "syscall",
            inlateout("rax") number => result,
            in("rdi") arguments[0],
            in("rsi") arguments[1],
            in("rdx") arguments[2],
            in("r10") arguments[3],
            in("r8") arguments[4],
            in("r9") arguments[5],
            lateout("rcx") _,
            lateout("r11") _,
            options(nostack),
        );
    }
    result
}

/// perf gives the user registers that this mask names. These are their indexes in `pt_regs`, in its order.
pub const SAMPLED_REGISTERS: u64 = 0xff_0fff;
pub const SAMPLED_WORDS: [usize; 20] =
    [10, 5, 11, 12, 13, 14, 4, 19, 16, 18, 17, 20, 9, 8, 7, 6, 3, 2, 1, 0];

/// Gives the `pt_regs` of a sample by perf, which does not say what system call the thread is in.
pub fn sampled_registers(values: [u64; SAMPLED_WORDS.len()]) -> [u64; REGISTER_WORDS] {
    let mut registers = [0; REGISTER_WORDS];
    SAMPLED_WORDS.into_iter().zip(values).for_each(|(index, value)| registers[index] = value);
    registers[SYSTEM_CALL] = u64::MAX;
    registers
}

/// Gives the `pt_regs` of a blocked thread, as far as `/proc` shows them. The others are 0.
pub fn blocked_registers(
    number: u64,
    arguments: &[u64],
    stack: u64,
    next: u64,
) -> [u64; REGISTER_WORDS] {
    const ARGUMENTS: [usize; 6] = [FIRST_ARGUMENT, SECOND_ARGUMENT, THIRD_ARGUMENT, 7, 9, 8];
    const INSTRUCTION_POINTER: usize = 16;
    let mut registers = [0; REGISTER_WORDS];
    ARGUMENTS.into_iter().zip(arguments).for_each(|(index, &value)| registers[index] = value);
    // Any result but 0 tells a parent in `clone` from its child.
    (registers[SYSTEM_CALL], registers[RESULT], registers[CODE_SEGMENT]) =
        (number, 1, CODE_OF_64_BITS.into());
    (registers[STACK_POINTER], registers[INSTRUCTION_POINTER]) = (stack, next);
    registers
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_is_known_by_its_system_call() {
        let status = |number, descriptors| {
            let mut registers = [0; REGISTER_WORDS];
            (registers[FIRST_ARGUMENT], registers[SECOND_ARGUMENT]) = (descriptors, descriptors);
            status_in_call(number, &registers)
        };
        let [read, poll, select, nanosleep, wait4, fsync, futex, statx] =
            [0, 7, 23, 35, 61, 74, 202, 332];
        assert_eq!([read, poll, select, fsync, statx].map(|call| status(call, 1)), [Status::IO; 5]);
        let sleeps = [poll, select, nanosleep, wait4, u64::MAX];
        assert_eq!(sleeps.map(|call| status(call, 0)), [Status::SLEEP; 5]);
        assert_eq!(status(futex, 0), Status::LOCK);
    }
}
