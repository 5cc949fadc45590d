//! uprobe_multi links: any number of probes, attached and detached at once.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;

use aya_obj::generated::{bpf_attach_type, bpf_cmd};

use super::{Point, keeper};
use crate::kernel::bpf::{self, address, number};
use crate::kernel::loader::Program;
use crate::kernel::system::path_of;

/// The attributes of `BPF_LINK_CREATE`.
#[repr(C)]
#[derive(Default)]
struct LinkAttributes {
    program: u32,
    target: u32,
    attach_type: u32,
    link_flags: u32,
    path: u64,
    offsets: u64,
    reference_counters: u64,
    cookies: u64,
    count: u32,
    at_return: u32,
}

pub fn link(program: &Program, file: &File, points: &[Point]) -> io::Result<OwnedFd> {
    let path = CString::new(path_of(file).into_os_string().into_vec())?;
    create(program.fd.as_fd(), program.at_return, &path, points)
}

/// Returns whether the kernel has these links. One that does gets as far as noticing that `/` is no
/// regular file.
pub fn is_supported(program: BorrowedFd) -> bool {
    let result = create(program, false, c"/", &[Point { file_offset: 0, cookie: 0 }]);
    result.is_err_and(|error| error.raw_os_error() == Some(libc::EBADF))
}

fn create(program: BorrowedFd, at_return: bool, path: &CStr, at: &[Point]) -> io::Result<OwnedFd> {
    let (offsets, cookies): (Vec<_>, Vec<_>) =
        at.iter().map(|point| (point.file_offset, point.cookie)).unzip();
    let mut create = LinkAttributes {
        program: number(program),
        attach_type: bpf_attach_type::BPF_TRACE_UPROBE_MULTI as u32,
        path: address(path),
        offsets: address(&offsets[..]),
        cookies: address(&cookies[..]),
        count: at.len() as u32,
        at_return: at_return.into(),
        ..LinkAttributes::default()
    };
    // SAFETY: the path ends in a zero, and both arrays have `count` entries.
    keeper::run(|| unsafe { bpf::create(bpf_cmd::BPF_LINK_CREATE, &mut create) })
}
