//! The binaries that the target has mapped. Each is opened at once and kept open, so it can be read
//! after it was deleted, replaced or unloaded.

mod copies;
pub mod fuse;
mod module;
mod open;

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use hashbrown::{HashMap, HashSet};
use sonde_common::lookups::RealInode;
use sonde_common::task::Pid;

use self::copies::Copies;
pub use self::copies::NewCopy;
pub use self::module::{ANONYMOUS, Access, Module, ModuleId};
use self::module::{Patched, Stamp, stamp};
use self::open::{find_handle, magic, open_mapped};
use super::agent::image;
use super::generated::Generator;
use super::preload::library;
use super::user;
use crate::arch::trampoline::Equivalent;
use crate::kernel::perf::sideband::Mapped;
use crate::kernel::proc;
use crate::profile::code::SONDE_MODULE;
use crate::symbols::elf::Elf;

const OVERLAY_MAGIC: u32 = 0x794c_7630;

/// A device's major and minor numbers, and the number of an inode on it.
type Inode = ((u32, u32), u64);

/// Finds the file that an overlay shows.
pub type OverlayReader = Box<dyn Fn(&File) -> Option<RealInode>>;

pub struct Modules {
    access: Arc<Access>,
    count: usize,
    /// The key is what the kernel's records say of a mapping. Two layers of an overlay may use one number.
    by_mapping: HashMap<(Inode, PathBuf), Arc<Module>>,
    /// A module's file is here under each inode that it goes by. On overlays and btrfs those differ.
    by_inode: HashMap<Inode, Arc<Module>>,
    by_path: HashMap<PathBuf, Vec<Arc<Module>>>,
    pub copies: Copies,
    /// These modules have been copied from FUSE mounts.
    from_fuse: HashSet<ModuleId>,
    /// Opening a file has taken a FUSE mount's daemon, since this was last cleared.
    pub has_asked_fuse: bool,
    /// Those daemons are slow to answer, so copies of the modules from them are known by their memory alone.
    pub spares_fuse: bool,
    pub overlays: Option<OverlayReader>,
    unreadable: HashMap<PathBuf, Arc<Module>>,
    agent: Option<Arc<Module>>,
    /// The key is the serial number of a process.
    generated: HashMap<u64, Weak<Module>>,
}

/// What is known of a file that has just been opened.
struct Identity {
    stamp: Stamp,
    /// These are the inodes that `stat` gives, and that probes go to.
    shown: Inode,
    real: Inode,
    is_on_fuse: bool,
}

impl Modules {
    pub fn new(access: Access) -> Self {
        let (by_mapping, by_inode, by_path, copies, overlays, unreadable, agent, generated) =
            Default::default();
        let (access, count) = (Arc::new(access), 0);
        Self {
            access,
            count,
            by_mapping,
            by_inode,
            by_path,
            copies,
            from_fuse: HashSet::new(),
            has_asked_fuse: false,
            spares_fuse: false,
            overlays,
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
        let inode = (mapped.device, if is_vdso { u64::MAX } else { mapped.inode });
        let key = (inode, mapped.path.clone());
        let is_preloaded = image::memory_file_name(&mapped.path) == Some(library::NAME);
        let known =
            self.by_mapping.get(&key).or(self.by_inode.get(&inode).filter(|_| is_preloaded));
        let known = known.filter(|module| module.is_intact()).cloned();
        if let Some(module) = known.or_else(|| self.copies.find(inode, pid)) {
            return module;
        }
        let path = mapped.path.to_str().and_then(|path| path.strip_suffix(" (deleted)"));
        let path = path.map_or(&*mapped.path, Path::new);
        let is_agent = image::memory_file_name(path)
            .is_some_and(|name| name.starts_with(image::NAME_PREFIX) || name == library::NAME);
        let path = if is_agent { Path::new(SONDE_MODULE) } else { path };
        let user = self.access.user.clone().filter(|_| !self.access.reads_all_mapped);
        let handle = || find_handle(pid, mapped, user.as_ref());
        let is_same = |module: &Module| copies::is_in_mapping(module, pid, mapped);
        let is_spared =
            |own: &Module| self.spares_fuse && self.from_fuse.contains(&own.id) && is_same(own);
        if let Some(module) = self.same_as(path, is_spared) {
            handle().into_iter().for_each(|handle| self.copies.add(inode, handle, &module, pid));
            return module;
        }
        let file =
            if is_vdso { proc::copy_vdso() } else { open_mapped(pid, mapped, user.as_ref()) };
        let module = match file {
            Some(file) => self.mapped_file(pid, key, file, path),
            // This is a mount that is closed to root.
            None => {
                handle().filter(|handle| magic(handle) == Some(fuse::MAGIC)).and_then(|handle| {
                    fuse::act_for(pid);
                    let copy =
                        |own: &mut Self| Some(own.opened(fuse::copy_as(pid, &handle).ok()?, path));
                    let module = self.same_as(path, is_same).or_else(|| copy(self))?;
                    self.met_fuse(&module, pid);
                    self.copies.add(inode, handle, &module, pid);
                    Some(module)
                })
            }
        };
        module.unwrap_or_else(|| self.without_file(path))
    }

    fn met_fuse(&mut self, module: &Module, pid: Pid) {
        self.from_fuse.insert(module.id);
        self.has_asked_fuse = true;
        fuse::act_for(pid);
    }

    fn mapped_file(
        &mut self,
        pid: Pid,
        key: (Inode, PathBuf),
        file: File,
        path: &Path,
    ) -> Option<Arc<Module>> {
        let identity = self.identify(&file, Some(key.0))?;
        let is_own_mount = |module: &Module| {
            let metadata = module.elf().and_then(|elf| elf.file.metadata().ok());
            metadata.is_some_and(|own| inode_of(&own) == identity.shown)
        };
        if let Some(module) = self.known(&identity) {
            // Once another mount has gone, the next one may get its device's number.
            self.by_mapping.extend(is_own_mount(&module).then(|| (key, module.clone())));
            return Some(module);
        }
        if let Some(module) = self.copies.find(identity.real, pid) {
            return Some(module);
        }
        let module = match self.same_as(path, |module| copies::is_in_file(module, &file)) {
            Some(module) => module,
            None if identity.is_on_fuse => self.opened(fuse::copy(&file).ok()?, path),
            None => {
                let module = self.add_file(file, path, &identity)?;
                return Some(self.by_mapping.entry(key).insert(module).get().clone());
            }
        };
        if identity.is_on_fuse {
            self.met_fuse(&module, pid);
        }
        self.copies.add(identity.real, file, &module, pid);
        Some(module)
    }

    fn same_as(&self, path: &Path, is_it: impl Fn(&Module) -> bool) -> Option<Arc<Module>> {
        self.by_path.get(path)?.iter().rfind(|module| module.is_intact() && is_it(module)).cloned()
    }

    /// `mapped` is the inode by which the kernel's records know the file.
    fn identify(&self, file: &File, mapped: Option<Inode>) -> Option<Identity> {
        let (metadata, magic) = (file.metadata().ok()?, magic(file)?);
        let (stamp, shown) = (stamp(&metadata), inode_of(&metadata));
        let below =
            self.overlays.as_ref().filter(|_| magic == OVERLAY_MAGIC).and_then(|read| read(file));
        let (real, magic) = below.map_or((mapped.unwrap_or(shown), magic), |own| {
            (((own.device >> 20, own.device & 0xf_ffff), own.number), own.magic)
        });
        Some(Identity { stamp, shown, real, is_on_fuse: magic == fuse::MAGIC })
    }

    fn known(&self, identity: &Identity) -> Option<Arc<Module>> {
        let found =
            [identity.shown, identity.real].into_iter().filter_map(|own| self.by_inode.get(&own));
        found
            .into_iter()
            .find(|module| module.has_stamp(identity.stamp) && module.is_intact())
            .cloned()
    }

    /// Gives the module of all the code that a process has in anonymous memory.
    pub fn generated(&mut self, pid: Pid, serial: u64) -> Arc<Module> {
        self.generated.get(&serial).and_then(Weak::upgrade).unwrap_or_else(|| {
            let mut module = self.add(Path::new(ANONYMOUS), None);
            module.generator = Generator::of(pid);
            let module = Arc::new(module);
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

    /// Makes the preloaded library known. No process keeps a descriptor of it.
    pub fn add_preloaded(&mut self, file: File) {
        self.opened(file, Path::new(SONDE_MODULE));
    }

    /// Makes a module of the trampolines of a patched `library`. Its addresses are offsets from the
    /// first trampoline.
    pub fn trampolines(
        &mut self,
        library: Option<Arc<Module>>,
        equivalents: Arc<[Equivalent]>,
    ) -> Arc<Module> {
        let mut module = self.add(Path::new(SONDE_MODULE), None);
        module.patched = Some(Patched { library, equivalents });
        Arc::new(module)
    }

    fn opened(&mut self, file: File, path: &Path) -> Arc<Module> {
        let identity = self.identify(&file, None);
        let module =
            identity.and_then(|own| self.known(&own).or_else(|| self.add_file(file, path, &own)));
        module.unwrap_or_else(|| self.without_file(path))
    }

    fn add_file(&mut self, file: File, path: &Path, identity: &Identity) -> Option<Arc<Module>> {
        let module = Arc::new(self.add(path, Some((Elf::open(file).ok()?, identity.stamp))));
        self.by_inode.extend([identity.shown, identity.real].map(|inode| (inode, module.clone())));
        self.by_path.entry_ref(path).or_default().push(module.clone());
        Some(module)
    }

    pub(super) fn without_file(&mut self, path: &Path) -> Arc<Module> {
        let module =
            self.unreadable.get(path).cloned().unwrap_or_else(|| Arc::new(self.add(path, None)));
        self.unreadable.insert(path.to_owned(), module.clone());
        module
    }

    fn add(&mut self, path: &Path, elf: Option<(Elf, Stamp)>) -> Module {
        self.count += 1;
        Module::new(ModuleId(self.count), path, elf, self.access.clone())
    }
}

fn inode_of(metadata: &Metadata) -> Inode {
    ((rustix::fs::major(metadata.dev()), rustix::fs::minor(metadata.dev())), metadata.ino())
}
