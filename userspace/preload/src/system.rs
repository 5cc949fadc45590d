//! The system calls that the library makes.

use core::ffi::CStr;

use sonde_common::arch::make_system_call;
use sonde_common::preload::LOWEST_DESCRIPTOR;

use crate::arch::number;
use crate::environment::Environment;

const CLOSE_ON_EXEC: u64 = 0o2_000_000;
const SOCKET_LEVEL: u64 = 1;

/// Makes a system call again for as long as signals interrupt it.
///
/// # Safety
///
/// The arguments are valid for that system call.
unsafe fn call(number: u64, arguments: [u64; 6]) -> Option<u64> {
    const EINTR: i64 = -4;
    loop {
        // SAFETY: the caller vouches for it.
        match unsafe { make_system_call(number, arguments) } {
            EINTR => {}
            result => return u64::try_from(result).ok(),
        }
    }
}

/// The arguments are those that the program has passed.
pub fn exec(path: u64, arguments: u64, environment: Environment) -> i64 {
    // SAFETY: the kernel only reads them, and checks the addresses.
    unsafe { make_system_call(number::EXECVE, [path, arguments, environment.address(), 0, 0, 0]) }
}

pub fn thread_id() -> u32 {
    // SAFETY: it takes no arguments.
    unsafe { make_system_call(number::GETTID, [0; 6]) as u32 }
}

pub fn user_id() -> u32 {
    // SAFETY: it takes no arguments.
    unsafe { make_system_call(number::GETEUID, [0; 6]) as u32 }
}

/// Lets one process of the same user open this one's memory, where Yama would allow only its ancestors to.
pub fn admit(pid: u32) {
    const PR_SET_PTRACER: u64 = 0x5961_6d61;
    // SAFETY: it takes no addresses.
    unsafe { call(number::PRCTL, [PR_SET_PTRACER, pid.into(), 0, 0, 0, 0]) };
}

/// It is closed when this is dropped.
pub struct Descriptor(u64);

impl Descriptor {
    /// # Safety
    ///
    /// The program knows nothing of the descriptor.
    pub unsafe fn own(number: u64) -> Self {
        Self(number)
    }

    pub fn number(&self) -> u64 {
        self.0
    }

    fn open_with(path: u64, flags: u64) -> Option<Self> {
        const AT_FDCWD: u64 = -100i64 as u64;
        // SAFETY: the kernel only reads the path, and checks its address.
        unsafe { call(number::OPENAT, [AT_FDCWD, path, flags | CLOSE_ON_EXEC, 0, 0, 0]) }.map(Self)
    }

    pub fn to_read(path: &CStr) -> Option<Self> {
        Self::open_with(path.as_ptr() as u64, 0)
    }

    /// Finds a file without opening it, which could act on a device.
    pub fn of_path(path: u64) -> Option<Self> {
        const O_PATH: u64 = 0o10_000_000;
        Self::open_with(path, O_PATH)
    }

    /// Gives a copy that stays open in the next program.
    pub fn to_inherit(&self) -> Option<Self> {
        // SAFETY: the command 0 is `F_DUPFD`, which takes no addresses.
        unsafe { call(number::FCNTL, [self.0, 0, LOWEST_DESCRIPTOR.into(), 0, 0, 0]) }.map(Self)
    }

    pub fn read<'a>(&self, room: &'a mut [u8]) -> Option<&'a [u8]> {
        let arguments = [self.0, room.as_mut_ptr() as u64, room.len() as u64, 0, 0, 0];
        // SAFETY: the kernel writes at most that many bytes.
        room.get(..unsafe { call(number::READ, arguments) }? as usize)
    }

    /// Connects to an abstract socket. No later wait on it takes longer than `seconds`.
    pub fn connect(name: [u8; 32], seconds: u64) -> Option<Self> {
        const UNIX: u16 = 1;
        const STREAM: u64 = 1;
        const TIMEOUTS: [u64; 2] = [20, 21];
        #[repr(C, packed)]
        struct Address(u16, u8, [u8; 32]);
        let (address, limit) = (Address(UNIX, 0, name), [seconds, 0]);
        // SAFETY: the kernel only reads the address and the `timeval`, whose sizes it is given.
        unsafe {
            let own =
                Self(call(number::SOCKET, [UNIX.into(), STREAM | CLOSE_ON_EXEC, 0, 0, 0, 0])?);
            for option in TIMEOUTS {
                let limit = (&raw const limit) as u64;
                call(number::SETSOCKOPT, [own.0, SOCKET_LEVEL, option, limit, 16, 0])?;
            }
            let (address, bytes) = ((&raw const address) as u64, size_of::<Address>() as u64);
            call(number::CONNECT, [own.0, address, bytes, 0, 0, 0]).map(|_| own)
        }
    }

    /// Gives the process and the user at the other end.
    pub fn peer(&self) -> Option<(u32, u32)> {
        const SO_PEERCRED: u64 = 17;
        let (mut ids, mut bytes) = ([0u32; 3], 12u32);
        let (to_ids, to_bytes) = ((&raw mut ids) as u64, (&raw mut bytes) as u64);
        // SAFETY: the array is laid out as a `ucred`.
        unsafe {
            call(number::GETSOCKOPT, [self.0, SOCKET_LEVEL, SO_PEERCRED, to_ids, to_bytes, 0])
        }?;
        Some((ids[0], ids[1]))
    }

    pub fn send(&self, bytes: &[u8]) -> Option<()> {
        const MSG_NOSIGNAL: u64 = 0x4000;
        let arguments = [self.0, bytes.as_ptr() as u64, bytes.len() as u64, MSG_NOSIGNAL, 0, 0];
        // SAFETY: the kernel only reads the bytes.
        unsafe { call(number::SENDTO, arguments) }.map(drop)
    }

    /// Gives one byte, and any descriptor that has come with it. At the connection's end the byte is 0.
    pub fn receive(&self) -> Option<(u8, Option<Self>)> {
        const MSG_CMSG_CLOEXEC: u64 = 0x4000_0000;
        // These are a `cmsghdr` with room for one descriptor, an `iovec` and a `msghdr`.
        let (mut byte, mut control) = (0u8, [0u32; 5]);
        let piece = [(&raw mut byte) as u64, 1];
        let mut message = [0, 0, (&raw const piece) as u64, 1, (&raw mut control) as u64, 20, 0];
        let arguments = [self.0, (&raw mut message) as u64, MSG_CMSG_CLOEXEC, 0, 0, 0];
        // SAFETY: the kernel writes no more than those say.
        unsafe { call(number::RECVMSG, arguments) }?;
        Some((byte, (control[0] == 20).then(|| Self(control[4].into()))))
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: the descriptor is this value's own.
        unsafe { make_system_call(number::CLOSE, [self.0, 0, 0, 0, 0, 0]) };
    }
}
