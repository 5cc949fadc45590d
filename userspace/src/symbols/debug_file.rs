//! Finds the separate files that hold a binary's debug information.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gimli::{EndianSlice, LittleEndian, Reader};
use hashbrown::HashSet;
use lzma_rust2::XzReader;
use rustix::fs::{MemfdFlags, memfd_create};
use serde::{Deserialize, Serialize};

use super::elf::{Elf, string_at};
use crate::kernel::system::path_of;

pub const SYSTEM_DIRECTORY: &str = "/usr/lib/debug";

/// A longer build id would not fit in a file name.
const MAX_ID_BYTES: usize = 128;

/// A file of split DWARF.
#[derive(Serialize, Deserialize)]
pub enum SplitFile {
    /// The `.dwp` file has all the units of a binary.
    Package,
    /// The compiler, run in `directory`, has written one unit to `name`.
    Object { directory: Vec<u8>, name: Vec<u8> },
}

pub struct Search<'a> {
    /// These directories are searched before [`SYSTEM_DIRECTORY`].
    pub directories: &'a [PathBuf],
    /// This folder of debuginfod's is searched last.
    pub cache: Option<&'a Path>,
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

    /// Finds the file in which `dwz` put what several debug files share. If `debug` refers to one that is not
    /// found, the error is its name.
    pub fn supplement(&self, debug: &Elf, path: &Path) -> Result<Option<Elf>, PathBuf> {
        let Some((name, id)) = supplement_link(debug) else { return Ok(None) };
        let mut candidates = self.by_build_id(&id);
        // A relative name starts from the file itself, and not from its link under `.build-id`.
        let real_path = std::fs::read_link(path_of(&debug.file)).unwrap_or_default();
        candidates
            .extend([path, &real_path].iter().filter_map(|own| Some(own.parent()?.join(&name))));
        // A package may have been unpacked elsewhere.
        let shared: PathBuf = name.iter().skip_while(|&part| part != ".dwz").collect();
        let inside =
            [SYSTEM_DIRECTORY, "/"].into_iter().filter_map(|top| name.strip_prefix(top).ok());
        for inside in inside.chain([&*shared]).chain(name.file_name().map(Path::new)) {
            candidates.extend(self.roots().map(|root| root.join(inside)));
        }
        let is_it = |found: &Elf| {
            let own = standard_link(found).filter(|(name, _)| name.as_os_str().is_empty());
            own.map(|(_, checksum)| checksum).or_else(|| build_id(found)).as_ref() == Some(&id)
        };
        self.first(candidates, is_it).map(|(elf, _)| Some(elf)).ok_or(name)
    }

    /// Opens the files that may hold the split DWARF of a binary. `paths` are its own and its debug file's.
    pub fn split_files(&self, wanted: &SplitFile, paths: &[PathBuf]) -> Vec<File> {
        let (mut candidates, names): (_, Vec<_>) = match wanted {
            SplitFile::Package => {
                let packages: Vec<_> =
                    paths.iter().map(|own| own.with_added_extension("dwp")).collect();
                (packages.clone(), packages)
            }
            SplitFile::Object { directory, name } => {
                let [directory, name] =
                    [directory, name].map(|own| Path::new(OsStr::from_bytes(own)));
                let homes = paths.iter().filter_map(|own| own.parent()).chain(self.roots());
                // The folder of the build may have moved, with the binary in it or under `--debug-dir`.
                let homes = [directory].into_iter().chain(homes);
                (homes.map(|home| home.join(name)).collect(), vec![name.to_owned()])
            }
        };
        let homes = paths.iter().filter_map(|own| own.parent()).chain(self.roots());
        for home in homes {
            candidates.extend(names.iter().filter_map(|own| Some(home.join(own.file_name()?))));
        }
        let mut seen = HashSet::new();
        let opened = candidates
            .into_iter()
            .filter(|path| seen.insert(path.clone()))
            .filter_map(|path| self.elf(&path));
        // The name comes from the target's binary, so no other kind of file is handed on.
        opened
            .filter(|elf| elf.section_range(".debug_info.dwo").is_some())
            .map(|elf| elf.file)
            .collect()
    }

    fn elf(&self, path: &Path) -> Option<Elf> {
        Elf::open((self.open)(path).ok()?).ok()
    }

    fn roots(&self) -> impl Iterator<Item = &Path> {
        self.directories.iter().map(PathBuf::as_path).chain([Path::new(SYSTEM_DIRECTORY)])
    }

    fn by_build_id(&self, id: &[u8]) -> Vec<PathBuf> {
        let Some(id) = hexadecimal(id) else { return Vec::new() };
        let (first, rest) = id.split_at(2);
        let installed =
            self.roots().map(|root| root.join(format!(".build-id/{first}/{rest}.debug")));
        installed.chain(self.cache.map(|cache| cached_path(cache, &id))).collect()
    }

    fn first(
        &self,
        candidates: impl IntoIterator<Item = PathBuf>,
        matches: impl Fn(&Elf) -> bool,
    ) -> Option<(Elf, PathBuf)> {
        let open = |path: PathBuf| Some((self.elf(&path)?, path));
        candidates.into_iter().filter_map(open).find(|(elf, _)| matches(elf))
    }
}

/// Spells out a build id, unless it could name no file.
pub fn hexadecimal(id: &[u8]) -> Option<String> {
    (1..=MAX_ID_BYTES)
        .contains(&id.len())
        .then(|| id.iter().map(|byte| format!("{byte:02x}")).collect())
}

/// Gives the place of a debug file in the cache of debuginfod's clients.
pub fn cached_path(cache: &Path, build_id: &str) -> PathBuf {
    cache.join(build_id).join("debuginfo")
}

/// Unpacks MiniDebugInfo: a small debug file inside the binary, with the symbols that it does not export.
pub fn embedded(binary: &Elf) -> Option<Elf> {
    /// This is enough for `xz -9`.
    const MAX_MEMORY_KIB: u32 = 80 << 10;
    const MAX_BYTES: u64 = 1 << 30;
    let packed = binary.section(".gnu_debugdata")?;
    let unpacked = XzReader::new_mem_limit(&packed[..], false, MAX_MEMORY_KIB);
    let mut file = File::from(memfd_create("symbols", MemfdFlags::CLOEXEC).ok()?);
    io::copy(&mut unpacked.take(binary.plausible_bytes().min(MAX_BYTES)), &mut file).ok()?;
    Elf::open(file).ok()
}

/// Gives the name and the id of the supplement, from GNU's section or from DWARF 5's.
pub fn supplement_link(debug: &Elf) -> Option<(PathBuf, Vec<u8>)> {
    let Some(link) = debug.section(".gnu_debugaltlink") else { return standard_link(debug) };
    let name = string_at(&link, 0);
    Some((OsStr::from_bytes(name).into(), link.get(name.len() + 1..)?.to_vec()))
}

/// Reads `.debug_sup`. A supplement has one too, with no name.
fn standard_link(elf: &Elf) -> Option<(PathBuf, Vec<u8>)> {
    const VERSION_AND_FLAG: usize = 3;
    let section = elf.section(".debug_sup")?;
    let mut link = EndianSlice::new(section.get(VERSION_AND_FLAG..)?, LittleEndian);
    let name = link.read_null_terminated_slice().ok()?.slice();
    let length = link.read_uleb128_u16().ok()?;
    Some((OsStr::from_bytes(name).into(), link.split(length.into()).ok()?.to_vec()))
}

pub fn build_id(elf: &Elf) -> Option<Vec<u8>> {
    const NOTE_HEADER_AND_NAME: usize = 16;
    Some(elf.section(".note.gnu.build-id")?.get(NOTE_HEADER_AND_NAME..)?.to_vec())
}

fn crc32(elf: &Elf) -> Option<u32> {
    (&elf.file).rewind().ok()?;
    let mut reader = flate2::CrcReader::new((&elf.file).take(elf.plausible_bytes()));
    io::copy(&mut reader, &mut io::sink()).ok()?;
    Some(reader.crc().sum())
}
