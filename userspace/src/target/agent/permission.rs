//! Which processes the agent may enter.

use anyhow::{Context, Result, ensure};
use sonde_common::task::Pid;

use crate::kernel::proc;

#[derive(Clone, Copy, Debug)]
pub struct Permission {
    /// The user and group ids of the recording's user, unless that is root.
    pub user: Option<(u32, u32)>,
    /// The target descends from `sonde record`, as the collector does.
    pub is_launched: bool,
}

impl Permission {
    /// Fails with the reason, unless that user could ptrace the process and the agent cannot harm it.
    ///
    /// The process's memory must have been opened before. If it has run another program since, that
    /// memory is gone, and the answer does not matter.
    pub fn check(&self, pid: Pid) -> Result<()> {
        let status = proc::status(pid).context("it has ended")?;
        let has_one_id = |ids: &[u32]| ids.windows(2).all(|pair| pair[0] == pair[1]);
        let is_plain =
            !proc::has_raised_rights(pid) && has_one_id(&status.uids) && has_one_id(&status.gids);
        ensure!(is_plain, "it is set-uid");
        let (own, owner) = (status.uids.first().copied(), status.gids.first().copied());
        if let Some((uid, gid)) = self.user {
            ensure!((own, owner) == (Some(uid), Some(gid)), "it is another user's");
            ensure!(!status.has_capabilities, "it has capabilities");
        }
        ensure!(own.is_some_and(|uid| proc::is_open_to(pid, uid)), "it is not dumpable");
        // A seccomp filter that sonde itself was started with, such as a container's, allows what
        // the agent does.
        let inherited = proc::status(Pid(std::process::id())).filter(|_| self.is_launched);
        ensure!(
            status.seccomp_filters <= inherited.map_or(0, |own| own.seccomp_filters)
                && status.seccomp_filters != u32::MAX,
            "it has a seccomp filter, which might kill it for loading a library"
        );
        Ok(())
    }
}
