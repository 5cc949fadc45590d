//! What the collector and its preloaded library agree on. Where there is no eBPF, that library holds a process
//! that has loaded code, and passes itself on to the programs that the process runs.

use bytemuck::{Pod, Zeroable};

pub const VARIABLE: &str = "LD_PRELOAD";

/// The variable ends in this and the number of a descriptor. The dot tells it from any entry of the user's.
pub const ENTRY: &str = ":/proc/self/./fd/";

/// Programs count on getting the lowest free descriptors, so sonde's start here.
pub const LOWEST_DESCRIPTOR: u32 = 900;

/// The collector writes this into its copy of the library's file, in place of [`Settings::BLANK`].
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Settings {
    /// This is the abstract name of the collector's socket.
    pub socket: [u8; 32],
    pub collector: u32,
    /// This is the collector's own [`SeccompLevel`].
    pub seccomp: u32,
}

impl Settings {
    pub const BLANK: Self =
        Self { socket: *b"no socket has been named here...", collector: 0, seccomp: 0 };
}

/// The collector writes these addresses into a process before it leads the process's code to the library.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Hooks {
    /// The loader's function for debuggers, and its word that is 0 while no change is under way.
    pub debug_function: u64,
    pub loader_state: u64,
    /// The C library's `execve` goes on here after its system call.
    pub after_exec: u64,
}

#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
pub struct Occasion(u32);

impl Occasion {
    /// A program and its libraries are mapped, and none of their constructors has run.
    pub const STARTED: Self = Self(0);
    /// The loader has mapped or unmapped libraries.
    pub const LOADED: Self = Self(1);
    /// The thread is about to run the program that it has opened.
    pub const EXEC: Self = Self(2);
}

/// A thread sends this on a new connection, and waits for one byte or for the connection's end.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Request {
    pub occasion: Occasion,
    pub thread: u32,
    /// This is the descriptor of the program to be run.
    pub program: u64,
    /// These are the addresses of the library's [`Hooks`], and of the functions that hooks lead to.
    pub hooks: u64,
    pub on_load: u64,
    pub on_exec: u64,
    /// The thread runs the code at this address as soon as it is released.
    pub on_release: u64,
}

/// This answer asks the process to let the collector open its memory, and to send the same byte back.
pub const ADMIT: u8 = 1;

/// This answer comes with a descriptor of the library, which the next program is to load.
pub const PRELOAD: u8 = 2;

/// Sums the mode and the number of filters in the text of a thread's `status`. It grows with each new filter.
#[derive(Default)]
pub struct SeccompLevel {
    matched: usize,
    number: u32,
    pub sum: u32,
}

impl SeccompLevel {
    pub fn read(&mut self, text: &[u8]) {
        const START: &[u8] = b"\nSeccomp";
        for &byte in text {
            match START.get(self.matched) {
                _ if byte == b'\n' => {
                    self.sum = self.sum.wrapping_add(self.number);
                    (self.matched, self.number) = (1, 0);
                }
                Some(&next) => self.matched = if next == byte { self.matched + 1 } else { 0 },
                None if byte.is_ascii_digit() => {
                    self.number = self.number.wrapping_mul(10).wrapping_add((byte - b'0').into());
                }
                None => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_level_is_the_same_in_pieces_of_any_size() {
        let text = b"Name:\tSeccomp 7\nSigQ:\t3\nSeccomp:\t2\nSeccomp_filters:\t11\nCpus:\t5\n";
        for size in 1..text.len() {
            let mut level = SeccompLevel::default();
            text.chunks(size).for_each(|piece| level.read(piece));
            assert_eq!(level.sum, 13);
        }
    }
}
