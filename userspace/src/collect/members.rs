//! Which processes are the target's. Children are by themselves; the rest is done here.

use std::os::fd::AsRawFd;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use hashbrown::HashSet;
use sonde_common::task::{Pid, Role};

use super::{Collector, Recording};
use crate::kernel::perf::Subject;
use crate::kernel::proc;
use crate::kernel::system::now_ns;
use crate::session::protocol::Client;
use crate::target::running::{Target, open_cgroup};

/// A target that starts threads faster than they can be attached to gets no more rounds than this.
const MAX_ROUNDS: usize = 16;

pub struct Members {
    target: Target,
    /// The user whose processes alone may be followed.
    owner: Option<u32>,
    /// The processes whose end the kernel will not report.
    hidden: HashSet<Pid>,
}

impl Members {
    pub(super) fn attach(
        target: Target,
        client: &Client,
        recording: &mut Recording,
        collectors: &mut [Box<dyn Collector>],
    ) -> Result<Self> {
        let owner = client.user.as_ref().filter(|_| !client.may_see_all);
        ensure!(
            owner.is_none_or(|user| target.belongs_to(user.uid.as_raw())),
            "the target is not yours"
        );
        recording.enrol(Pid(std::process::id()), Role::COLLECTOR)?;
        match &target {
            Target::Command => watch_launcher(recording, collectors, client.pid)?,
            Target::Processes(_) => {
                let mut watched = HashSet::new();
                for _ in 0..MAX_ROUNDS {
                    let members = target
                        .members(owner)
                        .into_iter()
                        .filter(|&pid| !recording.spaces.is_own(pid));
                    let members: Vec<_> = members.map(|pid| (pid, proc::threads(pid))).collect();
                    recording.refresh();
                    watched.extend(recording.stragglers.iter().map(|&(_, thread)| thread));
                    let before = watched.len();
                    for (pid, threads) in members {
                        for thread in threads.into_iter().filter(|&thread| watched.insert(thread)) {
                            watch(recording, collectors, Subject::Thread(thread))?;
                        }
                        recording.spaces.adopt(pid);
                    }
                    if watched.len() == before {
                        break;
                    }
                }
            }
            Target::Cgroup(path) => {
                let directory = open_cgroup(Path::new(path))?;
                watch(recording, collectors, Subject::Cgroup(directory.as_raw_fd()))
                    .context("--cgroup needs cgroup v2, or v1's perf_event hierarchy")?;
            }
            Target::System => watch(recording, collectors, Subject::Everyone)?,
        }
        if matches!(target, Target::Cgroup(_) | Target::System) {
            adopt_all(&target, recording);
        }
        Ok(Self { target, owner: owner.map(|user| user.uid.as_raw()), hidden: HashSet::new() })
    }

    /// Takes on the children that `launcher` has from now on, where the target is a command.
    pub(super) fn follow(
        &self,
        launcher: Pid,
        recording: &mut Recording,
        collectors: &mut [Box<dyn Collector>],
    ) -> Result<()> {
        if self.target != Target::Command {
            return Ok(());
        }
        ensure!(launcher != Pid(0), "the ranks of a host must share a PID namespace");
        ensure!(
            self.owner.is_none_or(|uid| proc::is_open_to(launcher, uid)),
            "the target is not yours"
        );
        // An earlier process with that id must be known to have ended.
        recording.refresh();
        // What a rank starts has inherited everything, and would be sampled twice.
        if recording.spaces.is_own(launcher) || recording.spaces.living().any(|pid| pid == launcher)
        {
            return Ok(());
        }
        watch_launcher(recording, collectors, launcher)?;
        recording.uprobes.extend_families_from_exec(launcher)
    }

    /// A process can be moved into a cgroup, and the kernel does not report that.
    pub fn find_newcomers(&self, recording: &mut Recording) {
        if matches!(self.target, Target::Cgroup(_)) {
            adopt_all(&self.target, recording);
        }
    }

    /// A process that was adopted has inherited nothing.
    pub fn welcome(&self, recording: &mut Recording, pid: Pid) -> Result<()> {
        recording.enrol(pid, Role::TARGET)?;
        recording.extend_probes(&proc::threads(pid))
    }

    pub fn include_stragglers(&self, recording: &mut Recording) -> Result<()> {
        for (pid, thread) in std::mem::take(&mut recording.stragglers) {
            recording.enrol(pid, Role::TARGET)?;
            recording.extend_probes(&[thread])?;
        }
        recording.end_attach();
        Ok(())
    }

    /// When a process runs a program that is closed to its user, the kernel takes its perf events
    /// away and reports an exit.
    pub fn notice_if_hidden(&mut self, recording: &mut Recording, ended: Pid) {
        let goes_on = !self.are_open_ended()
            && recording.is_enrolled(ended)
            && !proc::is_exiting(ended)
            && !recording.spaces.living().any(|pid| pid == ended);
        if let Some(name) = goes_on.then(|| proc::name(ended)).flatten() {
            recording.note(format!(
                "{name} is set-uid or unreadable, so the kernel lets neither it nor its children be \
                 sampled"
            ));
            recording.spaces.hide(ended, name);
            self.hidden.insert(ended);
        }
    }

    pub fn end_hidden(&mut self, recording: &mut Recording) {
        let has_ended = |&pid: &Pid| !recording.is_enrolled(pid) || proc::is_exiting(pid);
        for pid in self.hidden.extract_if(has_ended).collect::<Vec<_>>() {
            recording.spaces.end(pid, now_ns());
        }
    }

    /// Those that left the cgroup, or whose exit was not reported.
    pub fn drop_leavers(&self, recording: &mut Recording) {
        let members: Option<HashSet<_>> = match self.target {
            Target::Command => return,
            Target::Cgroup(_) => Some(self.target.members(None).into_iter().collect()),
            Target::Processes(_) | Target::System => None,
        };
        let stays = |pid| {
            members.as_ref().map_or_else(|| proc::is_alive(pid), |members| members.contains(&pid))
        };
        let leavers: Vec<_> = recording.spaces.living().filter(|&pid| !stays(pid)).collect();
        // Their last records come before their end.
        let time_ns = recording.refresh();
        for pid in leavers {
            recording.spaces.end(pid, time_ns);
            if proc::is_alive(pid) {
                recording.dismiss(pid);
            }
        }
    }

    /// Whether any number of unrelated processes may come and go.
    pub fn are_open_ended(&self) -> bool {
        matches!(self.target, Target::Cgroup(_) | Target::System)
    }

    /// Only a list of processes can: the others may get new members.
    pub fn have_all_ended(&self, recording: &Recording) -> bool {
        matches!(self.target, Target::Processes(_)) && recording.spaces.living().next().is_none()
    }
}

/// The side-band comes last, so a thread whose start it reports has inherited all the rest.
fn watch(
    recording: &mut Recording,
    collectors: &mut [Box<dyn Collector>],
    subject: Subject,
) -> Result<()> {
    collectors.iter_mut().try_for_each(|each| each.watch(subject))?;
    recording.sideband.watch(subject)
}

fn watch_launcher(
    recording: &mut Recording,
    collectors: &mut [Box<dyn Collector>],
    pid: Pid,
) -> Result<()> {
    recording.spaces.launchers.insert(pid);
    recording.enrol(pid, Role::LAUNCHER)?;
    watch(recording, collectors, Subject::Thread(pid))
}

fn adopt_all(target: &Target, recording: &mut Recording) {
    let members = target.members(None);
    // Those whose start was reported need no adopting.
    recording.refresh();
    members.into_iter().for_each(|pid| recording.spaces.adopt(pid));
}
