//! The binaries that the target has mapped. Each is opened at once and kept open, so it can be read
//! after it was deleted, replaced or unloaded.

use std::fs::{File, Metadata};
use std::hash::{Hash, Hasher};
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, Weak};

use hashbrown::HashMap;
use sonde_common::task::Pid;

use super::agent::image;
use super::generated::Generator;
use super::user::{self, Handle, User};
use crate::arch::survey::Survey;
use crate::arch::trampoline::Equivalent;
use crate::kernel::perf::sideband::Mapped;
use crate::kernel::proc;
use crate::profile::code::SONDE_MODULE;
use crate::symbols::debug_file::{self, SYSTEM_DIRECTORY, Search};
use crate::symbols::elf::Elf;
use crate::symbols::frames::Frames;
use crate::symbols::rule::Rule;
use crate::symbols::source::DwarfReader;
use crate::symbols::source_path;
use crate::symbols::survey::survey;
use crate::symbols::table::{Symbol, SymbolKind, Symbols, import_slots};

/// The kernel's records give anonymous memory this name.
pub const ANONYMOUS: &str = "//anon";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ModuleId(usize);

pub struct Module {
    pub id: ModuleId,
    pub path: PathBuf,
    elf: Option<(Elf, Stamp)>,
    access: Arc<Access>,
    debug: OnceLock<Option<(Elf, PathBuf)>>,
    symbols: OnceLock<Symbols>,
    frames: OnceLock<Frames>,
    imports: OnceLock<HashMap<u64, Vec<u8>>>,
    survey: OnceLock<Survey>,
    /// This is set if the module consists of trampolines.
    patched: Option<Patched>,
    /// This is set if the module is the code that one process has generated. Its addresses are run-time ones.
    generator: Option<Generator>,
}

impl PartialEq for Module {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for Module {}

impl Hash for Module {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

/// The patched library that some trampolines are for.
struct Patched {
    /// Without one, the code is a function by itself.
    library: Option<Arc<Module>>,
    equivalents: Arc<[Equivalent]>,
}

impl Patched {
    fn at(&self, address: u64) -> Option<&Equivalent> {
        self.equivalents[..self.equivalents.partition_point(|own| own.address <= address)].last()
    }
}

/// Where debug files are looked for, and with whose rights any file is read.
pub struct Access {
    pub debug_directories: Vec<PathBuf>,
    pub user: Option<User>,
    /// The target has other users' processes, which takes the right to see the whole machine. That
    /// covers what they map.
    pub reads_all_mapped: bool,
}

impl Access {
    fn search<T>(&self, find: impl FnOnce(Search) -> T) -> T {
        let open = |path: &Path| user::open(path, self.user.as_ref());
        find(Search { directories: &self.debug_directories, open: &open })
    }
}

/// A size and a time, which change when a file is written over in place.
type Stamp = (u64, i64, i64);

fn stamp(metadata: &Metadata) -> Stamp {
    (metadata.len(), metadata.mtime(), metadata.mtime_nsec())
}

impl Module {
    /// This is `None` if the file is no binary that sonde can read.
    pub fn elf(&self) -> Option<&Elf> {
        self.elf.as_ref().map(|(elf, _)| elf)
    }

    pub fn file_name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// Tells whether the file still holds what the target mapped.
    pub fn is_intact(&self) -> bool {
        let unchanged =
            |(elf, old): &(Elf, Stamp)| elf.file.metadata().is_ok_and(|new| stamp(&new) == *old);
        self.elf.as_ref().is_some_and(unchanged)
    }

    /// Gives the symbols of the binary together with those of its debug file.
    pub fn symbols(&self) -> &Symbols {
        self.symbols.get_or_init(|| {
            let debug = self.debug().map(|(elf, _)| elf);
            let embedded = self.elf().filter(|_| debug.is_none()).and_then(debug_file::embedded);
            Symbols::read(self.elf().into_iter().chain(debug).chain(&embedded))
        })
    }

    pub fn frames(&self) -> &Frames {
        let debug =
            |elf: &Elf| elf.section_range(".eh_frame").is_none().then(|| self.debug()).flatten();
        let read = |elf| Frames::read(elf, debug(elf).map(|(debug, _)| debug));
        self.frames.get_or_init(|| self.elf().map(read).unwrap_or_default())
    }

    /// Tells how to get from the code at `address` to its caller.
    pub fn rule(&self, address: u64) -> Option<Rule> {
        let Some(patched) = &self.patched else { return self.frames().rule(address) };
        let &Equivalent { original, lower_by, .. } = patched.at(address)?;
        let rule = patched
            .library
            .as_ref()
            .map_or(Some(Rule::of_entry()), |library| library.rule(original));
        Some(rule?.lowered_by(lower_by))
    }

    /// Gives the binary and the address that the instruction at `address` has been moved from, if it has.
    pub fn moved_from(&self, address: u64) -> Option<(&Arc<Module>, u64)> {
        let patched = self.patched.as_ref()?;
        Some((patched.library.as_ref()?, patched.at(address).filter(|own| own.is_moved)?.original))
    }

    pub fn survey(&self) -> &Survey {
        let read = |elf| survey(elf, self.symbols(), self.frames());
        self.survey.get_or_init(|| self.elf().map(read).unwrap_or_default())
    }

    /// Tells whether the module is the agent, or trampolines that lead there.
    pub fn is_sonde(&self) -> bool {
        self.path.as_os_str() == SONDE_MODULE
    }

    /// Gives the extent of the function at `address`.
    pub fn function(&self, address: u64) -> Option<Range<u64>> {
        let symbol = self.symbols().at(address).filter(|symbol| symbol.kind != SymbolKind::Object);
        symbol.map(Symbol::range).or_else(|| self.frames().function(address))
    }

    /// Names the symbol whose address the dynamic loader puts in `slot`.
    pub fn import(&self, slot: u64) -> Option<&[u8]> {
        let imports =
            self.imports.get_or_init(|| self.elf().into_iter().flat_map(import_slots).collect());
        imports.get(&slot).map(Vec::as_slice)
    }

    /// Starts a reader of the module's DWARF, if it has any.
    pub fn source(&self) -> Option<io::Result<DwarfReader>> {
        let (elf, path) = self.debug().or(self.elf().map(|elf| (elf, &*self.path)))?;
        elf.section_range(".debug_info")?;
        let supplement = self.access.search(|search| search.supplement(elf, path));
        let (access, paths) = (self.access.clone(), [self.path.clone(), path.to_owned()]);
        let find_split = move |wanted| access.search(|search| search.split_files(&wanted, &paths));
        let found = supplement.as_ref().ok().and_then(Option::as_ref);
        Some(DwarfReader::start(elf, found, Box::new(find_split)).map(|mut reader| {
            reader.missing = supplement.err().map(|name| name.to_string_lossy().into_owned());
            reader
        }))
    }

    /// Gives the one name of a source file that the module's DWARF mentions.
    pub fn source_path(&self, path: &str) -> String {
        let user = self.access.user.as_ref();
        source_path::resolve(path, |path| user::with_rights(user, || path.canonicalize()).ok())
    }

    pub fn is_generated(&self) -> bool {
        self.generator.is_some()
    }

    pub fn open_perf_map(&self) -> Option<File> {
        self.generator.as_ref()?.open_map(self.access.user.as_ref())
    }

    /// Tells whether the module is a library that has come with the distribution.
    pub fn is_system_library(&self) -> bool {
        let is_in = |folder| self.path.starts_with(folder);
        self.elf().is_some_and(|elf| !elf.is_executable)
            && (!self.path.is_absolute()
                || ["/usr/lib", "/usr/lib64", "/lib", "/lib64"].into_iter().any(is_in))
    }

    /// Tells whether the module is a library whose DWARF a distribution's package holds.
    pub fn is_system_library_with_dwarf(&self) -> bool {
        self.elf().is_some_and(|elf| !elf.is_executable)
            && self.debug().is_some_and(|(_, path)| path.starts_with(SYSTEM_DIRECTORY))
    }

    fn debug(&self) -> Option<(&Elf, &Path)> {
        let lacking = || self.elf().filter(|elf| elf.section_range(".debug_info").is_none());
        let find = || self.access.search(|search| search.debug_file(lacking()?, &self.path));
        self.debug.get_or_init(find).as_ref().map(|(elf, path)| (elf, &**path))
    }
}

pub struct Modules {
    access: Arc<Access>,
    count: usize,
    /// The key is the device and the inode in the kernel's records. On overlayfs and btrfs, `stat`
    /// gives others.
    by_mapping: HashMap<((u32, u32), u64), Arc<Module>>,
    by_inode: HashMap<(u64, u64), Arc<Module>>,
    unreadable: HashMap<PathBuf, Arc<Module>>,
    agent: Option<Arc<Module>>,
    /// The key is the serial number of a process.
    generated: HashMap<u64, Weak<Module>>,
}

impl Modules {
    pub fn new(access: Access) -> Self {
        let (by_mapping, by_inode, unreadable, agent, generated) = Default::default();
        Self {
            access: Arc::new(access),
            count: 0,
            by_mapping,
            by_inode,
            unreadable,
            agent,
            generated,
        }
    }

    /// Opens a file that the user has named.
    pub fn named(&mut self, path: &Path) -> io::Result<Arc<Module>> {
        Ok(self.opened(user::open(path, self.access.user.as_ref())?, path))
    }

    pub fn mapped(&mut self, pid: Pid, mapped: &Mapped) -> Arc<Module> {
        // The kernel's own library is the same in every 64-bit process, and has no inode.
        let is_vdso = mapped.inode == 0
            && mapped.path == Path::new(proc::VDSO)
            && mapped.range.start >> 32 != 0;
        // Each process has its own file of this version's agent.
        if image::memory_file_name(&mapped.path) == Some(&image::NAME) {
            return self.agent();
        }
        let key = (mapped.device, if is_vdso { u64::MAX } else { mapped.inode });
        if let Some(module) = self.by_mapping.get(&key).filter(|module| module.is_intact()) {
            return module.clone();
        }
        let path = mapped.path.to_str().and_then(|path| path.strip_suffix(" (deleted)"));
        let path = path.map_or(&*mapped.path, Path::new);
        let is_agent =
            image::memory_file_name(path).is_some_and(|name| name.starts_with(image::NAME_PREFIX));
        let path = if is_agent { Path::new(SONDE_MODULE) } else { path };
        let user = self.access.user.as_ref().filter(|_| !self.access.reads_all_mapped);
        let file = if is_vdso { proc::copy_vdso() } else { open_mapped(pid, mapped, user) };
        let Some(file) = file else { return self.without_file(path) };
        let module = self.opened(file, path);
        self.by_mapping.insert(key, module.clone());
        module
    }

    /// Gives the module of all the code that a process has in anonymous memory.
    pub fn generated(&mut self, pid: Pid, serial: u64) -> Arc<Module> {
        self.generated.get(&serial).and_then(Weak::upgrade).unwrap_or_else(|| {
            let generator = Generator::of(pid);
            let module = Arc::new(Module { generator, ..self.add(Path::new(ANONYMOUS), None) });
            self.generated.retain(|_, module| module.strong_count() > 0);
            self.generated.insert(serial, Arc::downgrade(&module));
            module
        })
    }

    /// Gives the module of this version's agent.
    pub fn agent(&mut self) -> Arc<Module> {
        let path = Path::new(SONDE_MODULE);
        if self.agent.is_none() {
            self.agent = image::copy().map(|file| self.opened(file, path));
        }
        self.agent.clone().unwrap_or_else(|| self.without_file(path))
    }

    /// Makes a module of the trampolines of a patched `library`. Its addresses are offsets from the
    /// first trampoline.
    pub fn trampolines(
        &mut self,
        library: Option<Arc<Module>>,
        equivalents: Arc<[Equivalent]>,
    ) -> Arc<Module> {
        Arc::new(Module {
            patched: Some(Patched { library, equivalents }),
            ..self.add(Path::new(SONDE_MODULE), None)
        })
    }

    fn opened(&mut self, file: File, path: &Path) -> Arc<Module> {
        let Ok(metadata) = file.metadata() else { return self.without_file(path) };
        let key = (metadata.dev(), metadata.ino());
        if let Some(module) = self.by_inode.get(&key).filter(|module| module.is_intact()) {
            return module.clone();
        }
        let Ok(elf) = Elf::open(file) else { return self.without_file(path) };
        let module = Arc::new(self.add(path, Some((elf, stamp(&metadata)))));
        self.by_inode.insert(key, module.clone());
        module
    }

    pub(super) fn without_file(&mut self, path: &Path) -> Arc<Module> {
        let module =
            self.unreadable.get(path).cloned().unwrap_or_else(|| Arc::new(self.add(path, None)));
        self.unreadable.insert(path.to_owned(), module.clone());
        module
    }

    fn add(&mut self, path: &Path, elf: Option<(Elf, Stamp)>) -> Module {
        self.count += 1;
        Module {
            id: ModuleId(self.count),
            path: path.to_owned(),
            elf,
            access: self.access.clone(),
            debug: OnceLock::new(),
            symbols: OnceLock::new(),
            frames: OnceLock::new(),
            imports: OnceLock::new(),
            survey: OnceLock::new(),
            patched: None,
            generator: None,
        }
    }
}

/// The process may have unmapped it or exited by now, and its name may be another file's.
fn open_mapped(pid: Pid, mapped: &Mapped, user: Option<&User>) -> Option<File> {
    let inside = mapped.path.strip_prefix("/").ok().filter(|_| mapped.inode != 0)?;
    let (process, range) = (PathBuf::from(format!("/proc/{}", pid.0)), &mapped.range);
    let link = process.join(format!("map_files/{:x}-{:x}", range.start, range.end));
    // Only root may follow the link. It leads past closed folders, so the process must be the
    // user's; whether the user may read the file itself is decided when it is opened.
    let is_users = || user.is_none_or(|user| proc::is_open_to(pid, user.uid.as_raw()));
    let linked = Handle::to(&link).ok().filter(|_| is_users());
    let is_it = |handle: &Handle| handle.inode() == Some(mapped.inode);
    // Older overlayfs reports the inode of a lower layer, so the link's name has to do.
    let has_its_name = || link.read_link().is_ok_and(|path| path == mapped.path);
    let linked = linked.filter(|handle| has_its_name() || is_it(handle));
    user::with_rights(user, || {
        let paths = [process.join("root").join(inside), mapped.path.clone()];
        let named = paths.iter().filter_map(|path| Handle::to(path).ok()).filter(is_it);
        let file = linked.into_iter().chain(named).find_map(|handle| handle.open().ok());
        file.ok_or_else(|| io::ErrorKind::NotFound.into())
    })
    .ok()
}
