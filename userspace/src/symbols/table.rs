//! The symbols of a binary, by address and by name.

use std::ops::Range;
use std::sync::OnceLock;

use object::LittleEndian as LE;
use object::elf::{self, Rela64, Sym64};
use object::read::elf::Sym;

use super::elf::{Elf, string_at};
use super::frames::Frames;
use crate::arch::boundary_from;

/// A function may overlap this many others, as hand-written ones do. If each could claim all the
/// rest, decoding them would take quadratic time.
const MAX_OVERLAPS: usize = 16;

/// A function is cut to this size, since an instruction takes 40 bytes once it is decoded.
const MAX_CODE_BYTES: u64 = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SymbolKind {
    Function,
    /// An ifunc: its code picks the function to call under this name.
    Resolver,
    Object,
}

#[derive(Clone, Copy, Debug)]
pub struct Symbol {
    pub address: u64,
    /// This is a guess for hand-written code that states no size.
    pub size: u64,
    pub kind: SymbolKind,
    pub is_local: bool,
    name: u32,
    /// The offset in `Symbols::names` of a local symbol's source file.
    file: u32,
}

impl Symbol {
    pub fn range(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.size)
    }
}

#[derive(Default)]
pub struct Symbols {
    names: Vec<u8>,
    /// They are sorted by address. Of those that share one, the best name is last.
    defined: Vec<Symbol>,
    imported: Vec<u32>,
    /// The indexes of `defined`, sorted by name.
    by_name: OnceLock<Vec<u32>>,
}

impl Symbols {
    /// Reads the symbols of `files`, which are a binary and perhaps its debug file.
    pub fn read<'a>(files: impl IntoIterator<Item = &'a Elf>) -> Self {
        let mut all = Self { names: vec![0], ..Self::default() };
        let (mut binary, mut whole) = (None, None);
        for elf in files {
            binary = binary.or(Some(elf));
            all.add(elf, ".dynsym", ".dynstr");
            whole = all.add(elf, ".symtab", ".strtab").map(|()| elf).or(whole);
        }
        let mut defined = std::mem::take(&mut all.defined);
        defined.sort_unstable_by(|a, b| {
            let merit = |symbol: &Symbol| {
                let name = all.name(symbol);
                let underscores = name.iter().take_while(|&&letter| letter == b'_').count();
                (symbol.size == 0, symbol.is_local, underscores, name.len(), name)
            };
            a.address.cmp(&b.address).then_with(|| merit(b).cmp(&merit(a)))
        });
        defined.dedup_by(|a, b| a.address == b.address && all.name(a) == all.name(b));
        if let Some(elf) = binary {
            drop_false_functions(&mut defined, elf);
        }
        for index in 0..defined.len() {
            let Symbol {
                address, size: 0, kind: SymbolKind::Function | SymbolKind::Resolver, ..
            } = defined[index]
            else {
                continue;
            };
            let (same, later) = defined[index..]
                .split_at(defined[index..].partition_point(|next| next.address == address));
            // A function without a size reaches to the next symbol, but only if none was stripped.
            let end = whole.and_then(|elf| elf.section_end(address));
            let reach =
                end.map(|end| later.first().map_or(end, |next| next.address.min(end)) - address);
            let sized = same.get(same.partition_point(|alias| alias.size == 0));
            defined[index].size = sized.map(|alias| alias.size).or(reach).unwrap_or(1);
        }
        trim_functions(&mut defined);
        Self { defined, ..all }
    }

    fn add(&mut self, elf: &Elf, symbols: &str, names: &str) -> Option<()> {
        let (symbols, names) = (elf.section(symbols)?, elf.section(names)?);
        let base = u32::try_from(self.names.len()).ok()?;
        let mut allowance = NameAllowance::of(&symbols, &names);
        self.names.extend(names);
        self.names.push(0);
        let mut file = 0;
        for symbol in object::slice_from_all_bytes::<Sym64<LE>>(&symbols).ok()? {
            let name = base.saturating_add(symbol.st_name(LE));
            allowance.spend(string_at(&self.names, name))?;
            let (address, size) = (symbol.st_value(LE), symbol.st_size(LE));
            let kind = match symbol.st_type() {
                _ if symbol.is_undefined(LE) => {
                    self.imported.push(name);
                    continue;
                }
                elf::STT_FILE => {
                    file = name;
                    continue;
                }
                elf::STT_FUNC => SymbolKind::Function,
                elf::STT_GNU_IFUNC => SymbolKind::Resolver,
                elf::STT_OBJECT => SymbolKind::Object,
                _ => continue,
            };
            let is_local = symbol.is_local();
            let file = if is_local { file } else { 0 };
            self.defined.push(Symbol { address, size, kind, is_local, name, file });
        }
        Some(())
    }

    /// Returns a symbol's name without its version.
    pub fn name(&self, symbol: &Symbol) -> &[u8] {
        self.unversioned(symbol.name)
    }

    fn unversioned(&self, name: u32) -> &[u8] {
        let name = string_at(&self.names, name);
        &name[..memchr::memchr(b'@', name).unwrap_or(name.len())]
    }

    pub fn source_file(&self, symbol: &Symbol) -> Option<&[u8]> {
        Some(string_at(&self.names, symbol.file)).filter(|name| !name.is_empty())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &Symbol)> {
        self.defined.iter().map(|symbol| (self.name(symbol), symbol))
    }

    pub fn find(&self, name: &str) -> Option<&Symbol> {
        self.iter().find(|(own, _)| *own == name.as_bytes()).map(|(_, symbol)| symbol)
    }

    pub fn named(&self, name: &[u8]) -> impl Iterator<Item = &Symbol> {
        let name_of = |&index: &u32| self.name(&self.defined[index as usize]);
        let indexes = self.by_name.get_or_init(|| {
            let mut indexes: Vec<_> = (0..self.defined.len() as u32).collect();
            indexes.sort_by_cached_key(name_of);
            indexes
        });
        let first = indexes.partition_point(|index| name_of(index) < name);
        let count = indexes[first..].partition_point(|index| name_of(index) == name);
        indexes[first..][..count].iter().map(|&index| &self.defined[index as usize])
    }

    /// Finds the function that an import of this name would get.
    pub fn find_function(&self, name: &[u8]) -> Option<&Symbol> {
        self.named(name).find(|symbol| symbol.kind != SymbolKind::Object && !symbol.is_local)
    }

    /// Returns the function whose cold part `symbol` is, or else `symbol` itself.
    pub fn hot_part<'a>(&'a self, symbol: &'a Symbol) -> &'a Symbol {
        let name = self.name(symbol);
        let Some(end) = memchr::memmem::rfind(name, b".cold") else { return symbol };
        let owners =
            self.named(&name[..end]).filter(|owner| !owner.is_local || owner.file == symbol.file);
        owners.max_by_key(|owner| owner.is_local).unwrap_or(symbol)
    }

    pub fn imports(&self, name: &str) -> bool {
        self.imported.iter().any(|&own| self.unversioned(own) == name.as_bytes())
    }

    /// Finds the last symbol that starts at or before `address`. It may well end before that.
    pub fn before(&self, address: u64) -> Option<&Symbol> {
        self.defined[..self.defined.partition_point(|symbol| symbol.address <= address)].last()
    }

    /// Lists the symbols that start at `address`, with the best last.
    pub fn starting_at(&self, address: u64) -> &[Symbol] {
        let rest = &self.defined[self.defined.partition_point(|symbol| symbol.address < address)..];
        &rest[..rest.partition_point(|symbol| symbol.address == address)]
    }

    /// Finds the symbol that covers `address`. Stripped code does not get the name of a neighbour.
    pub fn at(&self, address: u64) -> Option<&Symbol> {
        self.before(address).filter(|symbol| symbol.range().contains(&address))
    }
}

/// Limits the total length of a table's names. They may share their bytes, so a small table could
/// spell out gigabytes.
struct NameAllowance(usize);

impl NameAllowance {
    fn of(entries: &[u8], names: &[u8]) -> Self {
        Self(16 * (entries.len() + names.len()))
    }

    fn spend(&mut self, name: &[u8]) -> Option<()> {
        self.0.checked_sub(name.len()).map(|rest| self.0 = rest)
    }
}

/// Drops the functions that start outside the code, or inside an instruction of the function that
/// covers them. A breakpoint there would change what the program does. `symbols` must be sorted by
/// address.
fn drop_false_functions(symbols: &mut Vec<Symbol>, elf: &Elf) {
    let frames = Frames::read(elf, None);
    // Decoding goes on from the last instruction that it came to, so no code is read twice.
    let (mut boundary, mut covered_to) = (0, 0);
    symbols.retain(|symbol| {
        if symbol.kind == SymbolKind::Object {
            return true;
        }
        if elf.code_offset_of(symbol.address).is_none() {
            return false;
        }
        boundary = match frames.function(symbol.address) {
            Some(code) => boundary.max(code.start),
            None if symbol.address < covered_to => boundary,
            None => symbol.address,
        };
        if boundary < symbol.address {
            boundary = boundary_from(elf, boundary, symbol.address);
        }
        let is_true = boundary == symbol.address;
        if is_true {
            covered_to = covered_to.max(symbol.range().end);
        }
        is_true
    });
}

/// Applies [`MAX_OVERLAPS`] and [`MAX_CODE_BYTES`].
fn trim_functions(symbols: &mut [Symbol]) {
    let is_function = |symbol: &Symbol| symbol.kind != SymbolKind::Object;
    let mut starts: Vec<_> =
        symbols.iter().filter(|symbol| is_function(symbol)).map(|symbol| symbol.address).collect();
    starts.dedup();
    for symbol in symbols.iter_mut().filter(|symbol| is_function(symbol)) {
        let own = starts.partition_point(|&start| start < symbol.address);
        let room = starts.get(own + MAX_OVERLAPS).map_or(u64::MAX, |end| end - symbol.address);
        symbol.size = symbol.size.min(room).min(MAX_CODE_BYTES);
    }
}

/// Returns the GOT slots that the dynamic loader fills with the address of a symbol, each with that
/// symbol's name.
pub fn import_slots(elf: &Elf) -> Vec<(u64, Vec<u8>)> {
    let section = |name| elf.section(name).unwrap_or_default();
    let (symbols, names) = (section(".dynsym"), section(".dynstr"));
    let symbols = object::slice_from_all_bytes::<Sym64<LE>>(&symbols).unwrap_or_default();
    let relocations = [section(".rela.dyn"), section(".rela.plt")].concat();
    let mut allowance = NameAllowance::of(&relocations, &names);
    let relocations = object::slice_from_all_bytes::<Rela64<LE>>(&relocations).unwrap_or_default();
    let slot = |relocation: &Rela64<LE>| {
        let symbol = symbols.get(relocation.r_sym(LE, false) as usize)?;
        let fills_slot = crate::arch::SLOT_RELOCATIONS.contains(&relocation.r_type(LE, false));
        let name = fills_slot.then(|| string_at(&names, symbol.st_name(LE)))?;
        allowance.spend(name).map(|()| (relocation.r_offset.get(LE), name.to_vec()))
    };
    relocations.iter().filter_map(slot).collect()
}
