//! Gains root for the collector, and gives it up for the helpers that the collector starts.

use std::hash::{BuildHasher, RandomState};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use nix::sys::socket::getsockopt;
use nix::sys::socket::sockopt::PeerCredentials;
use nix::unistd::Uid;
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities, set_no_new_privs};

use crate::kernel::system::run_normally;
use crate::target::user::User;

const NEEDS_ROOT: &str = "recording needs root for eBPF";

/// Gives the name of one of sonde's sockets in the abstract namespace.
pub fn full_name(name: &str) -> String {
    format!("sonde/{name}")
}

pub fn address(name: &str) -> Result<SocketAddr> {
    Ok(SocketAddr::from_abstract_name(full_name(name))?)
}

/// Starts a collector as root, through sudo if necessary, and connects to it.
///
/// The command line says whether it may record the `whole_machine`, so that a sudoers rule can
/// limit users to their own processes.
pub fn connect(whole_machine: bool) -> Result<UnixStream> {
    let name = format!("{:016x}", RandomState::new().hash_one(std::process::id()));
    let own = std::env::current_exe().context("cannot find sonde's own file")?;
    let mut command = Command::new(&own);
    if !Uid::effective().is_root() {
        command = Command::new("sudo");
        command.arg(&own);
    }
    // sudo asks for a password on the terminal, and must not read the job's input.
    let reach = if whole_machine { "--whole-machine" } else { "--own" };
    let started = command.args(["collector", reach, &name]).stdin(Stdio::null()).output();
    let started = started
        .with_context(|| format!("{NEEDS_ROOT}; run sonde as root, since sudo cannot be run"))?;
    ensure!(
        started.status.success(),
        "{NEEDS_ROOT}; run sonde as root, or ask for the right to `sudo {} collector {reach} *`, which failed: {}",
        own.display(),
        String::from_utf8_lossy(&started.stderr).trim().replace('\n', "; "),
    );
    let socket =
        UnixStream::connect_addr(&address(&name)?).context("cannot reach the collector")?;
    // Any user can bind an abstract name, so the name does not prove who is listening.
    ensure!(getsockopt(&socket, PeerCredentials)?.uid() == 0, "the collector is not root's");
    Ok(socket)
}

/// Prepares a child of the collector to parse hostile input. The child needs only the descriptors
/// that it already has, so it becomes the user, with no capabilities and normal priority.
pub fn drop_all() -> Result<()> {
    run_normally();
    match User::behind_sudo() {
        Some(user) => user.assume()?,
        // Even without capabilities, root could write to its own files, so the child becomes
        // `nobody`. The collector's eBPF needs the first user namespace, which has that id.
        None if Uid::effective().is_root() => User::NOBODY.assume()?,
        None => {}
    }
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    Ok(set_no_new_privs(true)?)
}
