//! Gains root for the collector where it may, and gives it up for the helpers that the collector starts.

use std::hash::{BuildHasher, RandomState};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::socket::getsockopt;
use nix::sys::socket::sockopt::PeerCredentials;
use nix::unistd::{Group, Uid, getegid, getgroups};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities, set_no_new_privs};

use crate::collect::request::{Privileges, Request};
use crate::kernel::system::run_normally;
use crate::target::user::User;

const NEEDS_ROOT: &str = "recording needs root for eBPF";
pub const NO_ADMINISTRATOR: &str = "you are in none of the groups sudo, wheel and admin";

/// Gives the name of one of sonde's sockets in the abstract namespace.
pub fn full_name(name: &str) -> String {
    format!("sonde/{name}")
}

pub fn address(name: &str) -> Result<SocketAddr> {
    Ok(SocketAddr::from_abstract_name(full_name(name))?)
}

/// Starts a collector with the rights that the request wants and can get, and connects to it. If those are not
/// root's, the request gets the reason.
pub fn connect_for(request: &mut Request) -> Result<UnixStream> {
    let (uid, needed_for) = (Uid::effective(), request.needs_root());
    let whole_machine = !request.target.belongs_to(uid.as_raw());
    let reason = match (request.privileges, needed_for) {
        _ if uid.is_root() => return connect(whole_machine, false),
        (Privileges::None, Some(what)) => bail!("{what} needs root, and --privileges is none"),
        (_, Some(_)) => return connect(whole_machine, true).context(NEEDS_ROOT),
        (Privileges::None, None) => "--privileges is none",
        (_, None) if !is_administrator() => NO_ADMINISTRATOR,
        (_, None) => match connect(whole_machine, true) {
            Ok(socket) => return Ok(socket),
            Err(_) => "sudo has failed",
        },
    };
    request.without_root = Some(reason.into());
    connect(false, false)
}

/// For anybody else, even `sudo -n` may raise an alert. Under `sudo mpirun`, a rank has just come through sudo.
pub fn is_administrator() -> bool {
    if std::env::var("SUDO_UID").is_ok_and(|uid| uid == Uid::effective().to_string()) {
        return true;
    }
    let own = getgroups().unwrap_or_default().into_iter().chain([getegid()]).collect::<Vec<_>>();
    let find = |name| Group::from_name(name).ok().flatten();
    ["sudo", "wheel", "admin"].into_iter().filter_map(find).any(|group| own.contains(&group.gid))
}

/// Starts a collector, and connects to it.
///
/// The command line says whether it may record the `whole_machine`, so that a sudoers rule can
/// limit users to their own processes.
pub fn connect(whole_machine: bool, uses_sudo: bool) -> Result<UnixStream> {
    let name = format!("{:016x}", RandomState::new().hash_one(std::process::id()));
    let own = std::env::current_exe().context("cannot find sonde's own file")?;
    let mut command = Command::new(&own);
    if uses_sudo {
        command = Command::new("sudo");
        command.arg(&own);
    }
    // sudo asks for a password on the terminal, and must not read the job's input.
    let reach = if whole_machine { "--whole-machine" } else { "--own" };
    let started = command.args(["collector", reach, &name]).stdin(Stdio::null()).output();
    let started = started.context(match uses_sudo {
        true => "run sonde as root, since sudo cannot be run",
        false => "cannot start the collector",
    })?;
    let said = String::from_utf8_lossy(&started.stderr).trim().replace('\n', "; ");
    ensure!(started.status.success() || uses_sudo, "cannot start the collector: {said}");
    ensure!(
        started.status.success(),
        "run sonde as root, or ask for the right to `sudo {} collector {reach} *`, which failed: {said}",
        own.display(),
    );
    let socket =
        UnixStream::connect_addr(&address(&name)?).context("cannot reach the collector")?;
    // Any user can bind an abstract name, so the name does not prove who is listening.
    let expected = if uses_sudo { 0 } else { Uid::effective().as_raw() };
    ensure!(
        getsockopt(&socket, PeerCredentials)?.uid() == expected,
        "the collector is another user's"
    );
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
