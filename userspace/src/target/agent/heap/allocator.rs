//! The allocators that sonde knows, and how their functions are patched.

use std::mem::offset_of;
use std::sync::Arc;

use anyhow::{Context, Result};
use hashbrown::HashSet;
use sonde_common::arch::RESTRICTING_CALLS;
use sonde_common::heap::{Function, Library, Settings, Signature};

use crate::arch::trampoline::Filter;
use crate::symbols::elf::Elf;
use crate::symbols::table::Symbols;
use crate::target::agent::image;
use crate::target::agent::plan::{Hook, Plan, Wanted};
use crate::target::modules::Module;

pub const C_FUNCTIONS: [(&str, Signature); 8] = [
    ("malloc", Signature::MALLOC),
    ("free", Signature::FREE),
    ("calloc", Signature::CALLOC),
    ("realloc", Signature::REALLOC),
    ("posix_memalign", Signature::POSIX_MEMALIGN),
    ("memalign", Signature::MEMALIGN),
    ("aligned_alloc", Signature::MEMALIGN),
    ("valloc", Signature::MALLOC),
];

const GLIBC_FUNCTIONS: [(&str, Signature); 2] =
    [("prctl", Signature::PRCTL), ("syscall", Signature::SYSCALL)];

/// These are the other functions of jemalloc and tcmalloc, besides those of C++.
const OTHER_FUNCTIONS: [(&str, Signature); 8] = [
    ("mallocx", Signature::MALLOC),
    ("rallocx", Signature::REALLOC),
    ("dallocx", Signature::FREE),
    ("sdallocx", Signature::FREE),
    ("free_sized", Signature::FREE),
    ("free_aligned_sized", Signature::FREE),
    ("tc_free_sized", Signature::FREE),
    ("cfree", Signature::FREE),
];

/// These are the forms of `operator new` that throw. Each has a sibling whose name ends in [`NO_THROW`].
const NEW: [&str; 4] = ["_Znwm", "_Znam", "_ZnwmSt11align_val_t", "_ZnamSt11align_val_t"];
const NO_THROW: &str = "RKSt9nothrow_t";

/// The names of all forms of `operator delete` start with one of these.
const DELETE: [&str; 2] = ["_ZdlPv", "_ZdaPv"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Glibc,
    /// This is jemalloc or tcmalloc.
    Other,
}

impl Family {
    /// Only these allocators are known to free blocks through no other functions than the patched ones.
    pub fn of(elf: &Elf) -> Option<Self> {
        if elf.soname().is_some_and(|name| name == b"libc.so.6") {
            return Some(Self::Glibc);
        }
        // Few binaries call this one, and both of the others define it.
        let symbols = elf.mentions("nallocx\0").then(|| Symbols::read([elf]))?;
        ["mallctl", "tc_malloc"]
            .into_iter()
            .find_map(|name| symbols.find(name))
            .map(|_| Self::Other)
    }

    /// No two blocks start within this many bits of addresses.
    pub fn finest_granule_bits(self) -> u32 {
        match self {
            Self::Glibc => 5,
            Self::Other => 3,
        }
    }
}

#[derive(Clone, Copy)]
pub struct HeapHook {
    pub signature: Signature,
    pub family: Family,
    /// See [`Function::without_throw`]. This is a link-time address.
    without_throw: u64,
}

impl HeapHook {
    /// Without a patch on such a function, a block would outlive its use or the agent its welcome.
    pub fn is_essential(self) -> bool {
        use Signature as S;
        [S::FREE, S::REALLOC, S::PRCTL, S::SYSCALL].contains(&self.signature)
    }
}

impl Hook for HeapHook {
    /// These are the offsets from the wrapper of the agent's variables that the filters read.
    type Settings = [u64; 2];

    const WRAPPER: &'static str = "sonde_heap_wrap";

    fn header(offsets: &[u64; 2], wrapper: u64, _: u64) -> Vec<u8> {
        let [least_bytes, marks] = offsets.map(|offset| wrapper.wrapping_add(offset));
        bytemuck::bytes_of(&Library { wrapper, least_bytes, marks, stamp: Library::STAMP }).into()
    }

    fn descriptor(&self, original: u64, _: u64, bias: u64) -> Vec<u8> {
        let without_throw = self.without_throw.wrapping_add(bias);
        bytemuck::bytes_of(&Function { original, signature: self.signature, without_throw }).into()
    }

    fn filter(&self, header: u64) -> Option<Filter> {
        let pointer = |offset: usize| header.wrapping_add(offset as u64);
        let size = |argument| {
            Some(Filter::AtLeast { argument, pointer: pointer(offset_of!(Library, least_bytes)) })
        };
        match self.signature {
            Signature::MALLOC | Signature::NEW => size(0),
            Signature::MEMALIGN => size(1),
            Signature::POSIX_MEMALIGN => size(2),
            Signature::FREE => {
                Some(Filter::Marked { pointer: pointer(offset_of!(Library, marks)) })
            }
            Signature::SYSCALL => Some(Filter::OneOf(RESTRICTING_CALLS)),
            _ => None,
        }
    }
}

/// Returns `None` if the module is no allocator that sonde knows.
pub fn plan(module: &Arc<Module>) -> Option<Result<Plan<HeapHook>>> {
    let elf = module.elf()?;
    let (family, symbols) = (Family::of(elf)?, Symbols::read([elf]));
    let wanted = |name: &'static str, symbol: &str, signature, without_throw| {
        let hook = HeapHook { signature, family, without_throw };
        Some(Wanted { name, code: symbols.find_function(symbol.as_bytes())?.range(), hook })
    };
    let more = if family == Family::Glibc { &GLIBC_FUNCTIONS[..] } else { &OTHER_FUNCTIONS };
    let named = C_FUNCTIONS.iter().chain(more);
    let mut all: Vec<_> =
        named.filter_map(|&(name, signature)| wanted(name, name, signature, 0)).collect();
    for name in NEW {
        let sibling = wanted("operator new", &format!("{name}{NO_THROW}"), Signature::MALLOC, 0);
        let address = sibling.as_ref().map(|sibling| sibling.code.start);
        all.extend(
            address.and_then(|address| wanted("operator new", name, Signature::NEW, address)),
        );
        all.extend(sibling);
    }
    let names = symbols.iter().filter_map(|(name, _)| str::from_utf8(name).ok());
    let deletes = names.filter(|name| DELETE.iter().any(|start| name.starts_with(start)));
    all.extend(deletes.filter_map(|name| wanted("operator delete", name, Signature::FREE, 0)));
    let mut addresses = HashSet::new();
    all.retain(|function| addresses.insert(function.code.start));
    // An allocator whose functions all have a prefix serves only those who ask for it.
    all.first().filter(|first| first.name == "malloc")?;
    let plan = || {
        let least_bytes =
            image::symbol("sonde_heap_settings")? + offset_of!(Settings, least_bytes) as u64;
        let (variables, wrapper) =
            ([least_bytes, image::symbol("sonde_heap_marks")?], image::symbol(HeapHook::WRAPPER)?);
        Plan::new(module, variables.map(|address| address.wrapping_sub(wrapper)), all)
    };
    Some(plan().context("its allocator cannot be patched"))
}
