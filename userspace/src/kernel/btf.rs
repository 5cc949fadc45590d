//! Reads the layout of structures from BTF, the kernel's description of its own types.
//!
//! The format is in the kernel's `Documentation/bpf/btf.rst`. aya parses it too, but keeps the
//! members of a structure private.

use anyhow::{Context, Result, bail, ensure};
use bytemuck::{Pod, Zeroable};

const MAGIC: u16 = 0xeb9f;

const STRUCT: u32 = 4;
const UNION: u32 = 5;
const TYPEDEF: u32 = 8;
const FUNC: u32 = 12;

/// Anonymous members nest no deeper than this, unless the types form a cycle.
const MAX_NESTING: u32 = 16;

/// The offsets in it count from its end.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Header {
    magic: u16,
    version: u8,
    flags: u8,
    header_bytes: u32,
    types_offset: u32,
    types_bytes: u32,
    names_offset: u32,
    names_bytes: u32,
}

/// The kernel's `btf_type`, with which every type starts.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct TypeHeader {
    name: u32,
    info: u32,
    size_or_type: u32,
}

/// The kernel's `btf_member`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Member {
    name: u32,
    type_id: u32,
    bit_offset: u32,
}

impl TypeHeader {
    fn kind(self) -> u32 {
        self.info >> 24 & 0x7f
    }

    /// Returns how many bytes of the type follow this header.
    fn trailing_bytes(self) -> Result<usize> {
        let items = (self.info & 0xff_ffff) as usize;
        Ok(match self.kind() {
            // PTR, FWD, TYPEDEF, VOLATILE, CONST, RESTRICT, FUNC, FLOAT and TYPE_TAG
            2 | 7..=12 | 16 | 18 => 0,
            // INT, VAR and DECL_TAG
            1 | 14 | 17 => 4,
            // ARRAY
            3 => 12,
            // ENUM and FUNC_PROTO
            6 | 13 => 8 * items,
            // STRUCT, UNION, DATASEC and ENUM64
            STRUCT | UNION | 15 | 19 => 12 * items,
            kind => bail!("it has a type of the unknown kind {kind}"),
        })
    }
}

/// A structure or a union.
struct Composite<'a> {
    id: u32,
    name: &'a [u8],
    /// The top byte of each member's offset is then the width of a bit field.
    has_bit_fields: bool,
    members: &'a [u8],
}

pub struct Btf<'a> {
    names: &'a [u8],
    /// They are sorted by id.
    composites: Vec<Composite<'a>>,
    /// These are the offsets of the names, and the ids, of functions and typedefs.
    declarations: Vec<(u32, u32)>,
}

fn split<T: Pod>(bytes: &[u8]) -> Option<(T, &[u8])> {
    let (first, rest) = bytes.split_at_checked(size_of::<T>())?;
    Some((bytemuck::pod_read_unaligned(first), rest))
}

impl<'a> Btf<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        const TRUNCATED: &str = "it is truncated";
        let (header, _) = split::<Header>(bytes).context(TRUNCATED)?;
        ensure!(header.magic == MAGIC, "it is not BTF");
        let section = |offset: u32, length: u32| {
            let start = header.header_bytes as usize + offset as usize;
            bytes.get(start..start + length as usize).context(TRUNCATED)
        };
        let names = section(header.names_offset, header.names_bytes)?;
        let mut rest = section(header.types_offset, header.types_bytes)?;
        let (mut btf, mut id) =
            (Self { names, composites: Vec::new(), declarations: Vec::new() }, 0);
        while !rest.is_empty() {
            let (own, after) = split::<TypeHeader>(rest).context(TRUNCATED)?;
            let members;
            (members, rest) = after.split_at_checked(own.trailing_bytes()?).context(TRUNCATED)?;
            // The id 0 stands for `void`, which is not listed.
            id += 1;
            if matches!(own.kind(), STRUCT | UNION) {
                let (name, has_bit_fields) = (btf.name(own.name), own.info >> 31 != 0);
                btf.composites.push(Composite { id, name, has_bit_fields, members });
            } else if matches!(own.kind(), TYPEDEF | FUNC) {
                btf.declarations.push((own.name, id));
            }
        }
        Ok(btf)
    }

    /// Returns the offset in bytes of a structure's field, which may be inside an anonymous member.
    /// Of several structures with that name, the first that has the field counts.
    pub fn offset_of(&self, structure: &str, field: &str) -> Option<u32> {
        let mut named = self.composites.iter().filter(|own| own.name == structure.as_bytes());
        named.find_map(|composite| self.offset_in(composite, field, 0))
    }

    /// Lists the names and ids of the functions and typedefs whose names start with `prefix`.
    pub fn declarations(&self, prefix: &str) -> impl Iterator<Item = (&'a [u8], u32)> {
        let is_wanted = |&&(name, _): &&(u32, u32)| {
            self.names.get(name as usize..).is_some_and(|rest| rest.starts_with(prefix.as_bytes()))
        };
        self.declarations.iter().filter(is_wanted).map(|&(name, id)| (self.name(name), id))
    }

    fn offset_in(&self, composite: &Composite, field: &str, depth: u32) -> Option<u32> {
        let members = composite.members.chunks_exact(size_of::<Member>());
        members.map(bytemuck::pod_read_unaligned).find_map(|member: Member| {
            let inside = match self.name(member.name) {
                [] if depth < MAX_NESTING => {
                    let index = self.composites.binary_search_by_key(&member.type_id, |own| own.id);
                    self.offset_in(&self.composites[index.ok()?], field, depth + 1)?
                }
                name if name == field.as_bytes() => 0,
                _ => return None,
            };
            let mask = if composite.has_bit_fields { 0xff_ffff } else { u32::MAX };
            inside.checked_add((member.bit_offset & mask) / 8)
        })
    }

    fn name(&self, offset: u32) -> &'a [u8] {
        let rest = self.names.get(offset as usize..).unwrap_or_default();
        &rest[..memchr::memchr(0, rest).unwrap_or(rest.len())]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAMES: &str = "\0task\0pid\0mm\0flag\0";
    const INT: u32 = 1;
    const ENUM: u32 = 6;

    fn name(text: &str) -> u32 {
        NAMES.find(text).unwrap() as u32
    }

    fn file(types: &[&[u32]]) -> Vec<u8> {
        let types = bytemuck::cast_slice::<_, u8>(&types.concat()).to_vec();
        let header = Header {
            magic: MAGIC,
            header_bytes: size_of::<Header>() as u32,
            types_bytes: types.len() as u32,
            names_offset: types.len() as u32,
            names_bytes: NAMES.len() as u32,
            ..Header::zeroed()
        };
        [bytemuck::bytes_of(&header), &types, NAMES.as_bytes()].concat()
    }

    /// Describes an empty `struct task`, and then
    /// `struct task { int pid; union { int mm; }; int flag: 3; }` with gaps between its members.
    fn example() -> Vec<u8> {
        file(&[
            &[0, INT << 24, 4, 32],
            &[0, ENUM << 24 | 2, 4, 0, 0, 0, 1],
            &[name("task"), STRUCT << 24, 0],
            &[0, UNION << 24 | 1, 4, name("mm"), 1, 0],
            &[name("task"), 1 << 31 | STRUCT << 24 | 3, 32],
            &[name("pid"), 1, 32, 0, 4, 128, name("flag"), 1, 3 << 24 | 192],
        ])
    }

    #[test]
    fn fields_are_found_in_anonymous_members_and_beside_bit_fields() {
        let bytes = example();
        let btf = Btf::parse(&bytes).unwrap();
        let offsets = ["pid", "mm", "flag", "task"].map(|field| btf.offset_of("task", field));
        assert_eq!(offsets, [Some(4), Some(16), Some(24), None]);
        assert_eq!(btf.offset_of("pid", "mm"), None);
    }

    #[test]
    fn truncated_files_and_unknown_kinds_are_errors() {
        let bytes = example();
        assert!((0..bytes.len()).all(|length| Btf::parse(&bytes[..length]).is_err()));
        assert!(Btf::parse(&file(&[&[0, STRUCT << 24 | 1, 0]])).is_err());
        assert!(Btf::parse(&file(&[&[0, 99 << 24, 0]])).is_err());
    }

    #[test]
    fn a_structure_that_contains_itself_has_no_fields() {
        let bytes = file(&[&[name("task"), STRUCT << 24 | 1, 0, 0, 1, 0]]);
        assert_eq!(Btf::parse(&bytes).unwrap().offset_of("task", "pid"), None);
    }
}
