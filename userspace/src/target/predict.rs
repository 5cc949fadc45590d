//! The binaries that a command will probably load, so that they can be checked before it starts.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use super::user;
use crate::arch::SYSTEM_LOADER;
use crate::symbols::elf::Elf;

/// This leaves room for a launcher, a wrapper or two, and the programs of an MPMD job.
const MAX_PROGRAMS: usize = 8;

/// The loader gets this long, since a library may be a FIFO. Libraries that were not predicted are
/// probed when they are mapped.
const PATIENCE: Duration = Duration::from_secs(5);

/// Returns the programs that the words of a command name, and what the loader would bring in for
/// each. No code of theirs runs.
pub fn predict_libraries(command: &[OsString]) -> Vec<PathBuf> {
    // A launcher looks in the working directory too.
    let find = |word: &OsString| {
        which::which(word).or_else(|_| which::which_in(word, Some("."), ".")).ok()
    };
    let open = |path: PathBuf| Some((Elf::open(user::open(&path, None).ok()?).ok()?, path));
    let mut paths = Vec::new();
    for (elf, path) in command.iter().filter_map(find).filter_map(open).take(MAX_PROGRAMS) {
        if let Some(interpreter) = &elf.interpreter {
            if !elf.has_auditors() {
                paths.extend(libraries(path.as_os_str()));
            }
            paths.push(interpreter.clone());
        }
        paths.push(path);
    }
    let mut paths: Vec<_> = paths.iter().filter_map(|path| path.canonicalize().ok()).collect();
    paths.sort();
    paths.dedup();
    paths
}

fn libraries(program: &OsStr) -> Vec<PathBuf> {
    let listing = listing(program).unwrap_or_default();
    // A line reads "\tlibc.so.6 => /lib/libc.so.6 (0x7f...)", without the arrow if the library was
    // linked by path.
    let path = |line: &[u8]| {
        let rest = line.get(memchr::memmem::find(line, b" => ").map_or(1, |arrow| arrow + 4)..)?;
        Some(OsStr::from_bytes(&rest[..memchr::memmem::rfind(rest, b" (0x")?]).into())
    };
    listing.split(|&byte| byte == b'\n').filter_map(path).collect()
}

fn listing(program: &OsStr) -> io::Result<Vec<u8>> {
    let (mut socket, other_end) = UnixStream::pair()?;
    socket.set_read_timeout(Some(PATIENCE))?;
    let mut loader = Command::new(SYSTEM_LOADER)
        .arg("--list")
        .arg(program)
        .env_remove("LD_AUDIT")
        .stdin(Stdio::null())
        .stdout(OwnedFd::from(other_end))
        .stderr(Stdio::null())
        .spawn()?;
    let mut listing = Vec::new();
    let outcome = socket.read_to_end(&mut listing);
    let _ = loader.kill();
    let _ = loader.wait();
    outcome.map(|_| listing)
}
