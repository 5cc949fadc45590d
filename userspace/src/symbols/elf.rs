//! The segments and sections of an ELF file.
//!
//! The file is read, never mapped: its owner may truncate it at any moment.

use std::ffi::OsStr;
use std::fs::File;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use object::elf::{self, CompressionHeader64, FileHeader64, SectionHeader64};
use object::read::elf::{CompressionHeader, FileHeader, ProgramHeader, SectionHeader};
use object::{CompressedData, CompressionFormat, LittleEndian as LE, ReadCache};

use crate::arch::{Binary, MACHINE};

/// The most that is read or unpacked for one section.
const MAX_SECTION_BYTES: u64 = 2 << 30;

/// The most segments or sections that a file may have. A linker makes a few dozen, and they are
/// searched one by one.
const MAX_HEADERS: u32 = 4096;

/// Longer names are cut.
pub const MAX_NAME_BYTES: usize = 16 << 10;

pub struct Elf {
    pub file: File,
    length: u64,
    /// The length of the file without its holes.
    pub stored_bytes: u64,
    segments: Vec<Segment>,
    sections: Vec<SectionHeader64<LE>>,
    section_names: Vec<u8>,
    /// The address of the dynamic section.
    dynamic: Option<u64>,
    /// The address of `.eh_frame_hdr`.
    pub unwind_header: Option<u64>,
    pub interpreter: Option<PathBuf>,
    pub entry: u64,
    /// The file is a main program, and no library.
    pub is_executable: bool,
}

struct Segment {
    address: u64,
    file_offset: u64,
    file_size: u64,
    memory_size: u64,
    is_code: bool,
    is_writable: bool,
}

impl Elf {
    /// Reads the headers. It fails for anything but a 64-bit ELF file of this architecture.
    pub fn open(file: File) -> Result<Self> {
        let data = ReadCache::new(&file);
        let header = FileHeader64::<LE>::parse(&data)?;
        ensure!(header.e_machine(LE) == MACHINE, "it is for another architecture");
        ensure!(header.phnum(LE, &data)? <= MAX_HEADERS as _, "it has too many segments");
        let (mut segments, mut interpreter, mut dynamic, mut unwind_header) =
            (Vec::new(), None, None, None);
        for segment in header.program_headers(LE, &data)? {
            match segment.p_type(LE) {
                elf::PT_LOAD => segments.push(Segment {
                    address: segment.p_vaddr(LE),
                    file_offset: segment.p_offset(LE),
                    file_size: segment.p_filesz(LE),
                    memory_size: segment.p_memsz(LE),
                    is_code: segment.p_flags(LE).contains(elf::PF_X),
                    is_writable: segment.p_flags(LE).contains(elf::PF_W),
                }),
                elf::PT_DYNAMIC => dynamic = Some(segment.p_vaddr(LE)),
                elf::PT_GNU_EH_FRAME => unwind_header = Some(segment.p_vaddr(LE)),
                elf::PT_INTERP if segment.p_filesz(LE) <= libc::PATH_MAX as u64 => {
                    let path = segment.interpreter(LE, &data).ok().flatten();
                    interpreter = path.map(|path| OsStr::from_bytes(path).into());
                }
                _ => {}
            }
        }
        let sections = match header.shnum(LE, &data) {
            Ok(count) if count <= MAX_HEADERS as _ => {
                header.section_headers(LE, &data).unwrap_or_default().to_vec()
            }
            _ => Vec::new(),
        };
        let metadata = file.metadata()?;
        let (names, entry) = (header.shstrndx(LE, &data).unwrap_or(0), header.e_entry(LE));
        let is_executable = dynamic.is_none() || header.e_type(LE) == elf::ET_EXEC;
        let mut elf = Self {
            length: metadata.len(),
            stored_bytes: metadata.blocks().saturating_mul(512).min(metadata.len()),
            file,
            segments,
            sections,
            section_names: Vec::new(),
            dynamic,
            unwind_header,
            interpreter,
            entry,
            is_executable,
        };
        elf.section_names = elf.section_at(names).unwrap_or_default();
        elf.is_executable |= elf.is_position_independent_program();
        Ok(elf)
    }

    /// Tells a PIE from a library by its dynamic entries. An interpreter proves nothing: libc has
    /// one too, and a static PIE has none.
    fn is_position_independent_program(&self) -> bool {
        const DT_FLAGS_1: u64 = 0x6fff_fffb;
        const DF_1_PIE: u64 = 1 << 27;
        const DT_DEBUG: u64 = 21;
        self.has_dynamic_entry(|tag, value| {
            tag == DT_DEBUG || tag == DT_FLAGS_1 && value & DF_1_PIE != 0
        })
    }

    /// Returns whether the file names audit libraries, which the loader runs even when it only
    /// lists the others.
    pub fn has_auditors(&self) -> bool {
        const DT_DEPAUDIT: u64 = 0x6fff_fefb;
        const DT_AUDIT: u64 = 0x6fff_fefc;
        self.has_dynamic_entry(|tag, _| tag == DT_DEPAUDIT || tag == DT_AUDIT)
    }

    /// Returns whether the loader writes to the file's code.
    pub fn has_text_relocations(&self) -> bool {
        const DT_TEXTREL: u64 = 22;
        const DT_FLAGS: u64 = 30;
        const DF_TEXTREL: u64 = 4;
        self.has_dynamic_entry(|tag, value| {
            tag == DT_TEXTREL || tag == DT_FLAGS && value & DF_TEXTREL != 0
        })
    }

    /// Returns the name by which other binaries ask for this one.
    pub fn soname(&self) -> Option<Vec<u8>> {
        const DT_SONAME: u64 = 14;
        self.dynamic_names(DT_SONAME).pop()
    }

    /// Returns the libraries that this file depends on, which stay loaded for as long as it does.
    pub fn needed(&self) -> Vec<Vec<u8>> {
        const DT_NEEDED: u64 = 1;
        self.dynamic_names(DT_NEEDED)
    }

    fn dynamic_names(&self, wanted: u64) -> Vec<Vec<u8>> {
        let names = self.section(".dynstr").unwrap_or_default();
        let entries = self.dynamic_entries().into_iter().filter(|&[tag, _]| tag == wanted);
        let entries = entries.take(MAX_HEADERS as usize);
        entries.map(|[_, offset]| string_at(&names, offset as u32).to_vec()).collect()
    }

    fn has_dynamic_entry(&self, is_it: impl Fn(u64, u64) -> bool) -> bool {
        self.dynamic_entries().into_iter().any(|[tag, value]| is_it(tag, value))
    }

    fn dynamic_entries(&self) -> Vec<[u64; 2]> {
        let dynamic = self.dynamic.map(|address| self.read(address, 1 << 20)).unwrap_or_default();
        let entries = dynamic.chunks_exact(16).map(bytemuck::pod_read_unaligned::<[u64; 2]>);
        entries.take_while(|&[tag, _]| tag != 0).collect()
    }

    /// Returns the addresses from the start of the first segment to the end of the last.
    pub fn extent(&self) -> Range<u64> {
        let ends =
            self.segments.iter().map(|segment| segment.address.saturating_add(segment.memory_size));
        self.segments.iter().map(|segment| segment.address).min().unwrap_or(0)
            ..ends.max().unwrap_or(0)
    }

    /// Returns the unused rest of the last page of code: its address, and the bytes that it is
    /// mapped with.
    pub fn code_tail(&self, page_bytes: u64) -> Option<(u64, Vec<u8>)> {
        let segment =
            self.segments.iter().rfind(|segment| segment.is_code && !segment.is_writable)?;
        let tail =
            self.tail(segment, page_bytes).filter(|_| segment.file_size == segment.memory_size)?;
        let offset = segment.file_offset.checked_add(segment.file_size)?;
        let mut bytes =
            self.read_file(offset, (tail.end - tail.start).min(self.length.checked_sub(offset)?))?;
        bytes.resize((tail.end - tail.start) as usize, 0);
        Some((tail.start, bytes))
    }

    /// Returns the unused rest of the last page of variables, and whether that starts as zeroes. In a library
    /// it does not if the page is also the last that comes from the file.
    pub fn data_tail(&self, page_bytes: u64) -> Option<(Range<u64>, bool)> {
        let segment = self.segments.last().filter(|segment| segment.is_writable)?;
        let (tail, stored_end) =
            (self.tail(segment, page_bytes)?, segment.address.saturating_add(segment.file_size));
        let is_zeroed = self.is_executable || stored_end <= tail.end.saturating_sub(page_bytes);
        Some((tail, is_zeroed))
    }

    fn tail(&self, segment: &Segment, page_bytes: u64) -> Option<Range<u64>> {
        let end = segment.address.checked_add(segment.memory_size)?;
        let tail = end..end.checked_next_multiple_of(page_bytes)?;
        (!self.segments.iter().any(|other| tail.contains(&other.address))).then_some(tail)
    }

    /// Returns the largest size that is believed of any part of the file. Holes and compression let
    /// a small file claim gigabytes.
    pub fn plausible_bytes(&self) -> u64 {
        self.stored_bytes.saturating_mul(64).saturating_add(32 << 20)
    }

    fn may_hold(&self, length: u64) -> bool {
        length <= self.plausible_bytes().min(MAX_SECTION_BYTES)
    }

    /// Converts the file offset of code to its address.
    pub fn address_of(&self, file_offset: u64) -> Option<u64> {
        self.segments.iter().filter(|segment| segment.is_code).find_map(|segment| {
            let inside = file_offset.checked_sub(segment.file_offset)?;
            segment.address.checked_add(inside).filter(|_| inside < segment.file_size)
        })
    }

    /// Returns the load bias, which is run-time minus link-time addresses, given that these bytes
    /// of the file's code are mapped at `start`.
    pub fn bias(&self, start: u64, file_offset: u64, length: u64) -> Option<u64> {
        let segment = self.segments.iter().find(|segment| {
            let ends_after = segment.file_offset.saturating_add(segment.file_size) > file_offset;
            segment.is_code
                && ends_after
                && segment.file_offset < file_offset.saturating_add(length)
        })?;
        Some(
            start
                .wrapping_sub(file_offset)
                .wrapping_add(segment.file_offset)
                .wrapping_sub(segment.address),
        )
    }

    /// Converts the address of code to its file offset. It returns `None` outside the code, where a
    /// breakpoint would damage data.
    pub fn code_offset_of(&self, address: u64) -> Option<u64> {
        // Some linkers put constants in the segment of the code.
        let is_code = self.sections.is_empty() || self.section_end(address).is_some();
        Some(self.in_file(address)?.start)
            .filter(|&offset| is_code && self.address_of(offset) == Some(address))
    }

    /// Returns whether `address` is in a segment, counting the parts such as `.bss` that take no
    /// room in the file.
    pub fn covers(&self, address: u64) -> bool {
        self.segments
            .iter()
            .any(|segment| address.wrapping_sub(segment.address) < segment.memory_size)
    }

    /// Returns whether `address` is among the few instructions that start a process, which often
    /// have no frame information.
    pub fn is_near_entry(&self, address: u64) -> bool {
        self.entry != 0 && address.wrapping_sub(self.entry) < 64
    }

    /// Returns the end of the section of code that contains `address`.
    pub fn section_end(&self, address: u64) -> Option<u64> {
        self.code_sections().find(|range| range.contains(&address)).map(|range| range.end)
    }

    pub fn code_sections(&self) -> impl Iterator<Item = Range<u64>> {
        let loaded =
            self.sections.iter().filter(|header| header.sh_flags(LE).contains(elf::SHF_EXECINSTR));
        loaded
            .map(|header| header.sh_addr(LE)..header.sh_addr(LE).saturating_add(header.sh_size(LE)))
    }

    /// Lists the addresses that each segment takes from the file, and whether they may be run.
    pub fn stored_segments(&self) -> impl Iterator<Item = (Range<u64>, bool)> {
        self.segments
            .iter()
            .map(|own| (own.address..own.address.saturating_add(own.file_size), own.is_code))
    }

    /// Returns the file offsets from `address` to the end of its segment.
    fn in_file(&self, address: u64) -> Option<Range<u64>> {
        self.segments.iter().find_map(|segment| {
            let inside =
                address.checked_sub(segment.address).filter(|&at| at < segment.file_size)?;
            let end = segment.file_offset.checked_add(segment.file_size)?;
            Some(segment.file_offset + inside..end)
        })
    }

    /// Reads up to `length` bytes, and fewer where the segment ends.
    pub fn read(&self, address: u64, length: u64) -> Vec<u8> {
        let read = |at: Range<u64>| self.read_file(at.start, length.min(at.end - at.start));
        self.in_file(address).and_then(read).unwrap_or_default()
    }

    fn read_file(&self, offset: u64, length: u64) -> Option<Vec<u8>> {
        if offset.checked_add(length)? > self.length || !self.may_hold(length) {
            return None;
        }
        let mut bytes = vec![0; length as usize];
        self.file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
    }

    fn header(&self, name: &str) -> Option<&SectionHeader64<LE>> {
        let is_named = |header: &&SectionHeader64<LE>| {
            let own = self.section_names.get(header.sh_name(LE) as usize..).unwrap_or_default();
            own.strip_prefix(name.as_bytes()).is_some_and(|rest| rest.starts_with(&[0]))
        };
        self.sections.iter().filter(|header| header.sh_type(LE) != elf::SHT_NOBITS).find(is_named)
    }

    pub fn section_range(&self, name: &str) -> Option<Range<u64>> {
        let header = self.header(name)?;
        Some(header.sh_addr(LE)..header.sh_addr(LE).checked_add(header.sh_size(LE))?)
    }

    /// Returns the bytes of the file that a section takes.
    pub fn section_in_file(&self, name: &str) -> Option<Range<u64>> {
        let header = self.header(name)?;
        Some(header.sh_offset(LE)..header.sh_offset(LE).checked_add(header.sh_size(LE))?)
    }

    pub fn section(&self, name: &str) -> Option<Vec<u8>> {
        self.contents(self.header(name)?)
    }

    fn section_at(&self, index: u32) -> Option<Vec<u8>> {
        self.contents(self.sections.get(index as usize)?)
    }

    fn contents(&self, header: &SectionHeader64<LE>) -> Option<Vec<u8>> {
        let bytes = self.read_file(header.sh_offset(LE), header.sh_size(LE))?;
        if !header.sh_flags(LE).contains(elf::SHF_COMPRESSED) {
            return Some(bytes);
        }
        let (packing, data) = object::from_bytes::<CompressionHeader64<LE>>(&bytes).ok()?;
        let format = match packing.ch_type(LE) {
            elf::ELFCOMPRESS_ZLIB => CompressionFormat::Zlib,
            elf::ELFCOMPRESS_ZSTD => CompressionFormat::Zstandard,
            _ => return None,
        };
        let uncompressed_size = Some(packing.ch_size(LE)).filter(|&size| self.may_hold(size))?;
        Some(CompressedData { format, data, uncompressed_size }.decompress().ok()?.into_owned())
    }

    /// Returns whether any symbol's name may contain `text`. That is far quicker than reading the
    /// symbols.
    pub fn mentions(&self, text: &str) -> bool {
        let mut names = [".dynstr", ".strtab"].into_iter().filter_map(|name| self.section(name));
        names.any(|names| memchr::memmem::find(&names, text.as_bytes()).is_some())
    }
}

/// Returns an entry of a string table, or nothing if `offset` is outside it.
pub fn string_at(table: &[u8], offset: u32) -> &[u8] {
    let rest = table.get(offset as usize..).unwrap_or_default();
    let rest = &rest[..rest.len().min(MAX_NAME_BYTES)];
    &rest[..memchr::memchr(0, rest).unwrap_or(rest.len())]
}

impl Binary for Elf {
    fn read(&self, address: u64, length: u64) -> Vec<u8> {
        self.read(address, length)
    }

    fn section_range(&self, name: &str) -> Option<Range<u64>> {
        self.section_range(name)
    }
}
