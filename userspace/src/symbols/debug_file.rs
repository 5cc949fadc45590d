//! Finds the separate files that hold a binary's debug information.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::elf::{Elf, string_at};

pub const SYSTEM_DIRECTORY: &str = "/usr/lib/debug";

/// A longer build id would not fit in a file name.
const MAX_ID_BYTES: usize = 128;

pub struct Search<'a> {
    /// These directories are searched before [`SYSTEM_DIRECTORY`].
    pub directories: &'a [PathBuf],
    pub open: &'a dyn Fn(&Path) -> io::Result<File>,
}

impl Search<'_> {
    /// Finds the debug file of the binary at `path`, by build id or by debuglink. A file that
    /// belongs to another build is passed over, since it would give wrong names.
    pub fn debug_file(&self, binary: &Elf, path: &Path) -> Option<(Elf, PathBuf)> {
        let id = build_id(binary);
        let mut candidates = self.by_build_id(id.as_deref().unwrap_or_default());
        let link = binary.section(".gnu_debuglink").unwrap_or_default();
        let name = Path::new(OsStr::from_bytes(string_at(&link, 0))).file_name();
        if let (Some(name), Some(home)) = (name, path.parent()) {
            let mirrored = home.strip_prefix("/").unwrap_or(home);
            candidates.extend([home.join(name), home.join(".debug").join(name)]);
            candidates
                .extend(self.roots().flat_map(|at| [at.join(name), at.join(mirrored).join(name)]));
        }
        let checksum = link.last_chunk().copied().map(u32::from_le_bytes);
        self.first(
            candidates.into_iter().filter(|candidate| candidate != path),
            |found| match &id {
                Some(id) => build_id(found).as_ref() == Some(id),
                None => checksum.is_some() && crc32(found) == checksum,
            },
        )
    }

    /// Finds the file in which `dwz` put what several debug files share.
    pub fn supplement(&self, debug: &Elf, path: &Path) -> Option<Elf> {
        let link = debug.section(".gnu_debugaltlink")?;
        let name = string_at(&link, 0);
        let id = link.get(name.len() + 1..)?;
        let mut candidates = self.by_build_id(id);
        candidates.push(path.parent()?.join(OsStr::from_bytes(name)));
        let found = self.first(candidates, |found| build_id(found).as_deref() == Some(id));
        found.map(|(elf, _)| elf)
    }

    fn roots(&self) -> impl Iterator<Item = &Path> {
        self.directories.iter().map(PathBuf::as_path).chain([Path::new(SYSTEM_DIRECTORY)])
    }

    fn by_build_id(&self, id: &[u8]) -> Vec<PathBuf> {
        let id = Some(id).filter(|id| id.len() <= MAX_ID_BYTES).unwrap_or_default();
        let Some((first, rest)) = id.split_first() else { return Vec::new() };
        let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
        self.roots().map(|root| root.join(format!(".build-id/{first:02x}/{rest}.debug"))).collect()
    }

    fn first(
        &self,
        candidates: impl IntoIterator<Item = PathBuf>,
        matches: impl Fn(&Elf) -> bool,
    ) -> Option<(Elf, PathBuf)> {
        let open = |path: PathBuf| Some((Elf::open((self.open)(&path).ok()?).ok()?, path));
        candidates.into_iter().filter_map(open).find(|(elf, _)| matches(elf))
    }
}

fn build_id(elf: &Elf) -> Option<Vec<u8>> {
    const NOTE_HEADER_AND_NAME: usize = 16;
    Some(elf.section(".note.gnu.build-id")?.get(NOTE_HEADER_AND_NAME..)?.to_vec())
}

fn crc32(elf: &Elf) -> Option<u32> {
    (&elf.file).rewind().ok()?;
    let mut reader = flate2::CrcReader::new((&elf.file).take(elf.plausible_bytes()));
    io::copy(&mut reader, &mut io::sink()).ok()?;
    Some(reader.crc().sum())
}
