//! The `bpf` system call, for the commands that aya does not offer.

use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};

use aya_obj::generated::bpf_cmd;

/// Runs `command`. The kernel takes any prefix of `bpf_attr`, and zeroes the rest.
///
/// # Safety
///
/// `T` is laid out like the command's attributes, and each address in it is valid for what the
/// command reads or writes there.
pub unsafe fn call<T>(command: bpf_cmd, attributes: &mut T) -> io::Result<RawFd> {
    let pointer = std::ptr::from_mut(attributes);
    // SAFETY: the caller vouches for the attributes.
    match unsafe { libc::syscall(libc::SYS_bpf, command as u32, pointer, size_of::<T>()) } {
        ..0 => Err(io::Error::last_os_error()),
        result => Ok(result as RawFd),
    }
}

/// Runs a command that returns a new descriptor.
///
/// # Safety
///
/// The caller must meet the conditions of [`call`].
pub unsafe fn create<T>(command: bpf_cmd, attributes: &mut T) -> io::Result<OwnedFd> {
    // SAFETY: the caller vouches for the attributes, and nothing else owns a new descriptor.
    unsafe { call(command, attributes).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

/// Returns a descriptor as the attributes hold it.
pub fn number(fd: impl AsFd) -> u32 {
    fd.as_fd().as_raw_fd() as u32
}

/// Returns an address as the attributes hold it, for the kernel to read from.
pub fn address<T: ?Sized>(value: &T) -> u64 {
    std::ptr::from_ref(value).cast::<u8>().expose_provenance() as u64
}

/// Returns an address as the attributes hold it, for the kernel to write to.
pub fn address_mut<T: ?Sized>(value: &mut T) -> u64 {
    std::ptr::from_mut(value).cast::<u8>().expose_provenance() as u64
}
