//! Runs commands as an ordinary user, without changing the machine's users or its sudoers.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

use super::{Run, Scratch, Skip, machine};

/// The user and the group `nobody`.
pub const ID: u32 = 65534;

/// These defaults are like Debian's, but sudo keeps the MPI settings, and neither asks, logs nor
/// mails.
const SUDO_DEFAULTS: &str = "\
Defaults env_reset, use_pty, secure_path=\"/usr/sbin:/usr/bin:/sbin:/bin\"
Defaults env_keep += \"HWLOC_* HYDRA_* OMPI_MCA_* TMPDIR UCX_*\"
Defaults !authenticate, !fqdn, !mail_no_user, !pam_acct_mgmt, !pam_session, !syslog
";

pub struct User<'a> {
    scratch: &'a Scratch,
    /// The folder of the sudoers file, which only root can change.
    system: Scratch,
    pub sonde: PathBuf,
}

impl<'a> User<'a> {
    /// Hands `scratch` over to the user.
    pub fn new(scratch: &'a Scratch) -> Result<Self> {
        let system = Scratch::new()?;
        fs::set_permissions(system.folder(), Permissions::from_mode(0o755))?;
        chown(scratch.folder(), Some(ID), Some(ID))?;
        Ok(Self { scratch, system, sonde: machine::sonde()? })
    }

    /// A command line to add to, with no `sudo` on `PATH`, nor anything else.
    pub fn without_sudo(&self) -> Result<Command> {
        let mut command = self.scratch.command(machine::program("setpriv")?);
        command.args(identity()).args(["env", "PATH=/none"]);
        Ok(command)
    }

    /// A command line to add to, for which `sudo` runs sonde and nothing else. Like all here, it has
    /// `SONDE_PRIVILEGES` set to `require`.
    pub fn with_sudo(&self) -> Result<Command> {
        self.with_sudo_after("true")
    }

    /// Like [`Self::with_sudo`], but root first runs a shell command in the user's own mount namespace.
    pub fn with_sudo_after(&self, setup: &str) -> Result<Command> {
        self.with_sudoers(&format!("#{ID} ALL=(root) {}\n", self.sonde.display()), setup)
    }

    /// A command line to add to, for which `sudo` runs nothing.
    pub fn with_refusing_sudo(&self) -> Result<Command> {
        self.with_sudoers("", "true")
    }

    fn with_sudoers(&self, rules: &str, setup: &str) -> Result<Command> {
        machine::program("sudo")?;
        let sudoers = self.system.path("sudoers");
        fs::write(&sudoers, [SUDO_DEFAULTS, rules].concat())?;
        fs::set_permissions(&sudoers, Permissions::from_mode(0o440))?;

        let (unshare, setpriv) = (machine::program("unshare")?, machine::program("setpriv")?);
        let command = || {
            let mut command = self.scratch.command(&unshare);
            command.args(["--mount", "--propagation=private", "sh", "-c"]);
            command
                .arg(format!(r#"{setup} && mount --bind "$0" /etc/sudoers && exec "$@""#))
                .arg(&sudoers);
            command.arg(&setpriv).args(identity());
            command
        };
        let trial = command().args(["sudo", "--version"]).finish()?;
        let complaint = trial.stderr.trim();
        ensure!(complaint.is_empty(), Skip(format!("no private sudoers: {complaint}")));
        Ok(command())
    }
}

/// The options with which `setpriv` becomes the user.
pub fn identity() -> [String; 3] {
    [format!("--reuid={ID}"), format!("--regid={ID}"), "--clear-groups".into()]
}
