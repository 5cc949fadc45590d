//! `sonde collector`: the part of a recording that runs as root, where that can be had.
//!
//! The process that sudo starts binds a socket, hands it to a copy of itself, and exits. The copy
//! does the recording. So sudo ends and gives the terminal back before the job starts, and no key
//! pressed there signals the collector.

use std::io::stdin;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::Uid;
use sonde_common::task::Pid;

use super::privileges;
use super::server;
use crate::collect::request::Client;
use crate::symbols::demangle;
use crate::target::user::User;

/// The collector waits this long for its client, which connects at once unless it has been killed.
const PATIENCE: Duration = Duration::from_secs(30);

/// Binds the socket `name` and starts the copy. In the copy, `is_listening` is true and standard
/// input is that socket, so this serves the client instead.
pub async fn run(name: &str, may_see_all: bool, is_listening: bool) -> Result<u8> {
    if !is_listening {
        let listener = UnixListener::bind_addr(&privileges::address(name)?)?;
        let mut copy = Command::new(std::env::current_exe()?);
        let reach = if may_see_all { "--whole-machine" } else { "--own" };
        copy.args(["collector", reach, "--listening", "--", name])
            .current_dir("/")
            .process_group(0);
        copy.stdin(OwnedFd::from(listener)).stdout(Stdio::null()).stderr(Stdio::null());
        copy.spawn().context("cannot start the collector")?;
        return Ok(0);
    }
    demangle::use_sandbox();
    let user = User::behind_sudo();
    if let Some(user) = &user {
        user.join_groups()?;
    }
    let (socket, pid) = tokio::time::timeout(PATIENCE, accept(user.as_ref())).await??;
    // The job waits while its libraries are probed, and may keep every CPU busy meanwhile, so the
    // collector needs a high priority.
    let _ = rustix::process::setpriority_process(None, -20);
    raise_file_limit()?;
    server::serve(socket, Client { pid, user, may_see_all }).await?;
    Ok(0)
}

/// Waits for a connection from this process's user or from `user`, and gives it with the id of its process. Other
/// connections are dropped, since anyone can connect to an abstract socket.
async fn accept(user: Option<&User>) -> Result<(UnixStream, Pid)> {
    let listener = UnixListener::from(stdin().as_fd().try_clone_to_owned()?);
    listener.set_nonblocking(true)?;
    let listener = tokio::net::UnixListener::from_std(listener)?;
    loop {
        let (socket, _) = listener.accept().await?;
        let peer = socket.peer_cred()?;
        let is_allowed = peer.uid() == Uid::effective().as_raw()
            || user.is_some_and(|user| user.uid.as_raw() == peer.uid());
        if let Some(pid) = peer.pid().filter(|&pid| pid > 0 && is_allowed) {
            let socket = socket.into_std()?;
            socket.set_nonblocking(false)?;
            return Ok((socket, Pid(pid as u32)));
        }
    }
}

/// Raises the limit on open files, since each binary and each perf event takes a descriptor.
/// Without the right to raise the hard limit, it settles for that limit.
fn raise_file_limit() -> Result<()> {
    const WANTED: u64 = 1 << 20;
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let set = |limit| setrlimit(Resource::RLIMIT_NOFILE, limit, limit);
    Ok(set(hard.max(WANTED)).or_else(|_| set(hard))?)
}
