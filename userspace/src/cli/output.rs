//! Files that are written whole or not at all.

use std::fs::{OpenOptions, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use tempfile::NamedTempFile;

/// A profile names the user's files and commands.
pub const PRIVATE: u32 = 0o600;
pub const USUAL: u32 = 0o666;

pub struct Output {
    pub path: PathBuf,
    mode: u32,
    /// A pipe, a terminal or `/dev/null`: it is written to, never replaced.
    pub is_stream: bool,
}

impl Output {
    /// Fails if writing would.
    pub fn check(path: &Path, mode: u32) -> Result<Self> {
        let kind = path.symlink_metadata().map(|found| found.file_type()).ok();
        let is_stream = kind.is_some_and(|kind| kind.is_char_device() || kind.is_fifo());
        let output = Self { path: path.to_owned(), mode, is_stream };
        let check = || match kind {
            _ if is_stream => Ok(()),
            Some(kind) if kind.is_symlink() => bail!("it is a symbolic link; name the file itself"),
            Some(kind) if !kind.is_file() => bail!("it is not a file; name one with -o"),
            _ if path.as_os_str().as_encoded_bytes().ends_with(b"/") => {
                bail!("there is no such directory")
            }
            _ => Ok(output.draft().map(drop)?),
        };
        check().with_context(|| output.cannot())?;
        Ok(output)
    }

    pub fn write(&self, contents: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let fill = |file: &std::fs::File| {
            let mut buffer = BufWriter::new(file);
            contents(&mut buffer).and_then(|()| buffer.flush())
        };
        let write = || {
            if self.is_stream {
                return fill(
                    &OpenOptions::new()
                        .write(true)
                        .custom_flags(libc::O_NOFOLLOW)
                        .open(&self.path)?,
                );
            }
            let draft = self.draft()?;
            fill(draft.as_file())?;
            // A full disk may only show now, and the last good file must outlive that.
            draft.as_file().sync_data()?;
            draft.persist(&self.path).map(drop).map_err(|failed| failed.error)
        };
        write().with_context(|| self.cannot())
    }

    fn draft(&self) -> io::Result<NamedTempFile> {
        let folder =
            self.path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        let mut builder = tempfile::Builder::new();
        builder.prefix(".sonde-").permissions(Permissions::from_mode(self.mode));
        // Its own message names the temporary file, which means nothing to the user.
        builder.tempfile_in(folder).map_err(|error| error.kind().into())
    }

    fn cannot(&self) -> String {
        format!("cannot write {}", self.path.display())
    }
}
