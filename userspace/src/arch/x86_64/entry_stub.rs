//! The code by which a thread of the target makes calls for the collector, to load the agent.
//!
//! It is copied into the target, and never runs here. A thread that comes to it while the lease
//! runs says so in the mailbox, and makes the calls that it finds there until the lease ends. At any
//! other time, and while another thread is in it, it does nothing. So a collector that dies keeps
//! no thread for longer than its lease.

use std::arch::global_asm;
use std::mem::offset_of;

use bytemuck::{Pod, Zeroable};

/// Memory of the target that both sides write to.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Mailbox {
    /// The value of [`ticks`](super::timing::ticks) at which the lease ends.
    pub lease: u64,
    /// The address of the C library's `__errno_location`.
    pub errno_location: u64,
    pub state: u64,
    pub result: u64,
    pub call: Call,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Call {
    pub function: u64,
    pub arguments: [u64; 5],
    /// There is room here for one argument that is a string.
    pub text: [u8; 32],
}

impl Mailbox {
    pub const EMPTY: u64 = 0;
    /// A thread waits for something to call.
    pub const WAITING: u64 = 1;
    /// The collector has filled in the call.
    pub const POSTED: u64 = 2;
    pub const CALLING: u64 = 3;
}

/// The calls get a stack of their own: a user-level thread's may be too small for `dlopen`.
const STACK_BYTES: usize = 256 << 10;

// A link calls the stub, which also keeps `errno`. Before the collector posts a call, its only system call is
// `futex`, to sleep.
global_asm!(
    ".pushsection .rodata.sonde_entry_stub, \"a\"",
    ".globl sonde_entry_stub, sonde_entry_stub_end",
    ".hidden sonde_entry_stub, sonde_entry_stub_end",
    "sonde_entry_stub:",
    "pushfq; push rax; push rdx; push rbx",
    "mov rbx, [rip + sonde_entry_stub_end]",
    "rdtsc; shl rdx, 32; or rax, rdx",
    "cmp rax, [rbx + {lease}]",
    "jae 2f",
    "xor eax, eax; mov edx, {waiting}",
    "lock cmpxchg [rbx + {state}], edx",
    "je 4f",
    "2: pop rbx; pop rdx; pop rax; popfq",
    "ret {red_zone}",
    // The thread has claimed the mailbox, and saves its other registers.
    "4: push rcx; push rsi; push rdi; push r8; push r9; push r10; push r11",
    "push r12; push r13; push r14; push r15; push rbp",
    "mov rbp, rsp; sub rsp, 528; and rsp, -16",
    "fxsave64 [rsp + 16]",
    "mov qword ptr [rsp], 0; mov qword ptr [rsp + 8], {nap_ns}",
    "call [rbx + {errno_location}]",
    "mov r12, rax; mov r13d, [rax]",
    // It waits for a call, or for the end of the lease.
    "5: mov eax, {posted}; mov edx, {calling}",
    "lock cmpxchg [rbx + {state}], edx",
    "je 6f",
    "cmp eax, {empty}",
    "je 8f",
    "rdtsc; shl rdx, 32; or rax, rdx",
    "cmp rax, [rbx + {lease}]",
    "jae 8f",
    "lea rdi, [rbx + {state}]; mov esi, {futex_wait}; mov edx, {waiting}; mov r10, rsp",
    "mov eax, {futex}; syscall",
    "jmp 5b",
    // It makes the call. If it gets no stack, that error is the result.
    "6: xor edi, edi; mov esi, {stack_bytes}; mov edx, {read_write}; mov r10d, {private}",
    "or r8, -1; xor r9d, r9d",
    "mov eax, {mmap}; syscall",
    "mov [rbx + {result}], rax",
    "test rax, rax",
    "js 7f",
    // A variadic function, such as `syscall`, reads arguments above its return address.
    "mov r14, rax; mov r15, rsp; lea rsp, [rax + {stack_bytes} - 256]",
    "mov rdi, [rbx + {arguments}]; mov rsi, [rbx + {arguments} + 8]",
    "mov rdx, [rbx + {arguments} + 16]; mov rcx, [rbx + {arguments} + 24]",
    "mov r8, [rbx + {arguments} + 32]; xor r9d, r9d; xor eax, eax",
    "call [rbx + {function}]",
    "mov [rbx + {result}], rax; mov rsp, r15",
    "mov rdi, r14; mov esi, {stack_bytes}",
    "mov eax, {munmap}; syscall",
    "7: mov dword ptr [rbx + {state}], {waiting}",
    "jmp 5b",
    // It releases the mailbox, restores its registers and leaves.
    "8: mov dword ptr [rbx + {state}], {empty}",
    "mov [r12], r13d",
    "fxrstor64 [rsp + 16]",
    "leave; pop r15; pop r14; pop r13; pop r12",
    "pop r11; pop r10; pop r9; pop r8; pop rdi; pop rsi; pop rcx",
    "jmp 2b",
    "sonde_entry_stub_end:",
    ".popsection",
    lease = const offset_of!(Mailbox, lease),
    errno_location = const offset_of!(Mailbox, errno_location),
    state = const offset_of!(Mailbox, state),
    result = const offset_of!(Mailbox, result),
    function = const offset_of!(Mailbox, call.function),
    arguments = const offset_of!(Mailbox, call.arguments),
    empty = const Mailbox::EMPTY,
    waiting = const Mailbox::WAITING,
    posted = const Mailbox::POSTED,
    calling = const Mailbox::CALLING,
    red_zone = const super::RED_ZONE_BYTES,
    nap_ns = const 50_000,
    stack_bytes = const STACK_BYTES,
    futex = const libc::SYS_futex,
    futex_wait = const libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG,
    mmap = const libc::SYS_mmap,
    munmap = const libc::SYS_munmap,
    read_write = const libc::PROT_READ | libc::PROT_WRITE,
    private = const libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
);

/// Returns the code of the stub for a mailbox at this address. The code is position-independent.
pub fn code(mailbox: u64) -> Vec<u8> {
    unsafe extern "C" {
        static sonde_entry_stub: u8;
        static sonde_entry_stub_end: u8;
    }
    let (start, end) = (&raw const sonde_entry_stub, &raw const sonde_entry_stub_end);
    // SAFETY: the two symbols enclose the constant bytes above.
    let code = unsafe { std::slice::from_raw_parts(start, end.addr() - start.addr()) };
    [code, &mailbox.to_ne_bytes()].concat()
}
