//! The binaries that the target has mapped. Each is opened at once and kept open, so it can be read
//! after it was deleted, replaced or unloaded.

mod module;
mod open;

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use hashbrown::HashMap;
use sonde_common::task::Pid;

pub use self::module::{ANONYMOUS, Access, Module, ModuleId};
use self::module::{Patched, Stamp, stamp};
use self::open::open_mapped;
use super::agent::image;
use super::generated::Generator;
use super::user;
use crate::arch::trampoline::Equivalent;
use crate::kernel::perf::sideband::Mapped;
use crate::kernel::proc;
use crate::profile::code::SONDE_MODULE;
use crate::symbols::elf::Elf;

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
        Module::new(ModuleId(self.count), path, elf, self.access.clone())
    }
}
