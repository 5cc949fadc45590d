//! What the guest is to do, in the form that `init.sh` reads.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result};

pub struct Job<'a> {
    pub command: &'a [OsString],
    pub directory: &'a Path,
    /// The value of PATH.
    pub path: &'a OsStr,
    pub writable: &'a [&'a Path],
}

impl Job<'_> {
    /// A shell script that sets its arguments to `WRITABLE... -- PATH DIRECTORY COMMAND...`.
    pub fn script(&self) -> Result<Vec<u8>> {
        let words = ["set", "--"]
            .map(OsStr::new)
            .into_iter()
            .chain(self.writable.iter().map(|folder| folder.as_os_str()))
            .chain([OsStr::new("--"), self.path, self.directory.as_os_str()])
            .chain(self.command.iter().map(OsString::as_os_str));
        shlex::bytes::try_join(words.map(OsStr::as_bytes)).context("cannot quote the command")
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn every_word_reaches_the_shell_unchanged() {
        let words: [&[u8]; 7] =
            [b"", b"a b", b"it's \"so\"", b"$(echo x) `echo y`", b"*;\\", b"1\n2", b"\xff"];
        let job = Job {
            command: &words.map(|word| OsStr::from_bytes(word).to_owned()),
            directory: Path::new("/my dir"),
            path: OsStr::new("/bin:$HOME"),
            writable: &[Path::new("/a'b")],
        };
        let script = [&job.script().unwrap()[..], br#"; printf '%s|' "$@""#].concat();
        let shell = Command::new("sh").arg("-c").arg(OsStr::from_bytes(&script)).output().unwrap();
        let expected = [b"/a'b|--|/bin:$HOME|/my dir|", &words.join(&b'|')[..], b"|"].concat();
        assert_eq!(shell.stdout, expected);
    }
}
