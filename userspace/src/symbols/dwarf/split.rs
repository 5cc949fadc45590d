//! Loads the units that `-gsplit-dwarf` has left outside the binary, in `.dwo` files or in a `.dwp` package.

use std::cell::OnceCell;
use std::fs::File;
use std::sync::Arc;

use addr2line::{LookupContinuation, LookupResult, SplitDwarfLoad};
use gimli::{Dwarf, DwarfPackage, Unit};

use super::sections::{self, Reader};
use crate::symbols::debug_file::SplitFile;
use crate::symbols::elf::{Elf, MAX_NAME_BYTES};

/// This gives the files that may be the wanted one.
pub type Fetch = fn(&SplitFile) -> Vec<File>;

pub struct SplitUnits {
    fetch: Fetch,
    packages: OnceCell<Vec<DwarfPackage<Reader>>>,
    /// This is the name of the first file that was not found.
    pub missing: OnceCell<String>,
}

impl SplitUnits {
    pub fn new(fetch: Fetch) -> Self {
        Self { fetch, packages: OnceCell::new(), missing: OnceCell::new() }
    }

    /// Finishes a lookup, with the units that it asks for.
    pub fn complete<L: LookupContinuation<Buf = Reader>>(
        &self,
        mut lookup: LookupResult<L>,
    ) -> L::Output {
        loop {
            lookup = match lookup {
                LookupResult::Output(output) => return output,
                LookupResult::Load { load, continuation } => {
                    continuation.resume(self.load(&load).map(Arc::new))
                }
            }
        }
    }

    /// Loads the unit of which the binary has only `skeleton`.
    pub fn of_skeleton(
        &self,
        parent: &Arc<Dwarf<Reader>>,
        skeleton: &Unit<Reader>,
    ) -> Option<Dwarf<Reader>> {
        self.load(&SplitDwarfLoad {
            dwo_id: skeleton.dwo_id?,
            comp_dir: skeleton.comp_dir.clone(),
            path: parent.attr_string(skeleton, skeleton.dwo_name().ok()??).ok(),
            parent: parent.clone(),
        })
    }

    fn load(&self, load: &SplitDwarfLoad<Reader>) -> Option<Dwarf<Reader>> {
        let [directory, name] = [&load.comp_dir, &load.path].map(|text| {
            let bytes = text.as_ref().map(|text| text.inner().bytes()).unwrap_or_default();
            bytes[..bytes.len().min(MAX_NAME_BYTES)].to_vec()
        });
        let shown = String::from_utf8_lossy(&name).into_owned();
        let in_package =
            |package: &DwarfPackage<_>| package.find_cu(load.dwo_id, &load.parent).ok()?;
        // A file from another build has another id.
        let in_object = |elf: Elf| {
            let mut dwarf = Dwarf::load(|id| sections::of_split_file(&elf, id)).ok()?;
            dwarf.make_dwo(&load.parent);
            let unit = dwarf.unit(dwarf.units().next().ok()??).ok()?;
            (unit.dwo_id == Some(load.dwo_id)).then_some(dwarf)
        };
        let found = self.packages().iter().find_map(in_package);
        let found =
            found.or_else(|| self.open(&SplitFile::Object { directory, name }).find_map(in_object));
        if found.is_none() {
            self.missing.get_or_init(|| shown);
        }
        found
    }

    fn packages(&self) -> &[DwarfPackage<Reader>] {
        let load = |elf: Elf| {
            DwarfPackage::load(|id| sections::of_split_file(&elf, id), sections::empty()).ok()
        };
        self.packages.get_or_init(|| self.open(&SplitFile::Package).filter_map(load).collect())
    }

    fn open(&self, wanted: &SplitFile) -> impl Iterator<Item = Elf> {
        (self.fetch)(wanted).into_iter().filter_map(|file| Elf::open(file).ok())
    }
}
