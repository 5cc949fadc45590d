//! Reads source files with the user's rights, and tells whether they are those of a profile.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};

use super::user::{self, User};
use crate::profile::code::Code;

const MAX_FILE_BYTES: u64 = 4 << 20;
const MAX_BYTES: u64 = 256 << 20;

/// A file is sought under another folder by at most this many of its path's last parts.
const MAX_PARTS: usize = 16;

pub struct Contents {
    pub text: String,
    pub digest: String,
    pub modified: SystemTime,
}

pub struct SourceReader {
    user: Option<User>,
    bytes_left: u64,
}

impl SourceReader {
    pub fn new(user: Option<User>) -> Self {
        Self { user, bytes_left: MAX_BYTES }
    }

    pub fn read(&mut self, path: &Path) -> io::Result<Contents> {
        let file = user::open(path, self.user.as_ref())?;
        let found = file.metadata()?;
        let left =
            self.bytes_left.checked_sub(found.len()).filter(|_| found.len() <= MAX_FILE_BYTES);
        self.bytes_left = left.ok_or(io::ErrorKind::FileTooLarge)?;
        // The files of `/proc` have no length, and some of them block a reader.
        let mut bytes = Vec::new();
        file.take(found.len()).read_to_end(&mut bytes)?;
        Ok(Contents {
            digest: BASE64_STANDARD.encode(Sha256::digest(&bytes)),
            text: String::from_utf8_lossy(&bytes).into_owned(),
            modified: found.modified()?,
        })
    }

    /// Gives each source file of `code` its text, or the reason against it. A file may have moved into
    /// one of the `folders`.
    pub fn fill(&mut self, code: &mut Code, folders: &[PathBuf]) {
        for source in code.sources.iter_mut().filter(|source| source.text.is_none()) {
            let Some(digest) = &source.digest else { continue };
            let (path, mut problem) = (Path::new(&code.paths[source.path]), None);
            let parts: Vec<_> = path.iter().skip(usize::from(path.has_root())).collect();
            let ends =
                (0..parts.len()).rev().take(MAX_PARTS).map(|at| PathBuf::from_iter(&parts[at..]));
            let moved = ends.flat_map(|end| folders.iter().map(move |folder| folder.join(&end)));
            for place in [path.to_owned()].into_iter().chain(moved) {
                match self.read(&place) {
                    Ok(found) if found.digest == *digest => {
                        source.text = Some(found.text);
                        break;
                    }
                    Ok(_) => problem = Some("it has changed since the recording".into()),
                    Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                    Err(error) => {
                        problem = problem.or(Some(format!("it cannot be read: {}", error.kind())))
                    }
                }
            }
            let missing = || "it is missing; --source-dir can say where it is".into();
            source.problem = source.text.is_none().then(|| problem.unwrap_or_else(missing));
        }
    }
}
