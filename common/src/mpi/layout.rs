//! How to answer `MPI_Type_size` and the like from outside the library.
//!
//! The collector derives the layout from the library's own code, so no version needs a table of
//! offsets.

use bytemuck::{Pod, Zeroable};

use super::abi;

/// A size, a count or a rank that cannot be known. An `Option` would do, but a BPF function
/// returns one register.
pub const UNKNOWN: i64 = -1;

/// The memory of a process that has an MPI library.
pub trait Memory: Copy {
    fn read<T: Pod>(self, address: u64) -> Option<T>;
}

/// The most loads that lead to an answer.
pub const MAX_LOADS: usize = 4;

/// One load of a [`Chain`]. The factors apply to the parts of an MPICH handle.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Load {
    pub offset: i64,
    pub per_index: u32,
    pub per_block: u32,
}

/// A walk along pointers that ends in a number.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Chain {
    pub loads: [Load; MAX_LOADS],
    /// The bits of the last load that count.
    pub mask: u64,
    /// Unless this is 0, the answer is whether those bits have this value.
    pub equals: u32,
    /// How many of `loads` are used. It is 0 if the way to the answer is not known.
    pub length: u16,
    /// The chain starts at the handle if this is non-zero, and otherwise at the library's load
    /// bias.
    pub from_handle: u16,
}

/// How to get the answer of a function such as `MPI_Comm_rank`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Query {
    /// There is one for each kind of MPICH handle: builtin, direct, indirect. Open MPI has only the first.
    pub chains: [Chain; 3],
    /// The link-time address of the function, or 0. The agent calls that if no chain is known.
    pub function: u64,
}

impl Query {
    #[inline(always)]
    pub fn has_chain(&self) -> bool {
        self.chains.iter().any(|chain| chain.length != 0)
    }
}

/// The link-time addresses of the other functions that the agent may call. Each is 0 if it is missing.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Functions {
    pub initialized: u64,
    pub finalized: u64,
    pub comm_group: u64,
    pub comm_remote_group: u64,
    pub group_translate_ranks: u64,
    pub group_free: u64,
}

/// What kind of handles a library has.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Handles(u32);

impl Handles {
    /// Open MPI's handles are pointers to its objects.
    pub const POINTERS: Self = Self(0);
    /// MPICH's handles are integers of 32 bits.
    pub const INTEGERS: Self = Self(1);
    /// Under the standard ABI, an MPICH handle is a constant or a pointer to the integer.
    pub const BOXED: Self = Self(2);
    /// Of another library's handles under that ABI, only the constants are known.
    pub const STANDARD: Self = Self(3);
    /// Not even their size is known, so no argument of a call is looked at.
    pub const OPAQUE: Self = Self(4);
}

/// How to read the objects of one MPI library. It is the value of `MPI_LIBRARIES`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Layout {
    pub type_size: Query,
    pub comm_rank: Query,
    pub comm_size: Query,
    pub comm_remote_size: Query,
    pub comm_is_inter: Query,
    /// `MPI_COMM_WORLD`: the handle itself for MPICH, a link-time address for Open MPI.
    pub world: u64,
    pub in_place: u64,
    /// `MPI_COMM_NULL`, or 0 if that is no constant. Then the functions of the queries are not called.
    pub comm_null: u64,
    pub functions: Functions,
    /// This is non-zero if `world` is the address of a slot that holds the handle.
    pub world_is_slot: u32,
    pub handles: Handles,
    pub proc_null: i32,
    pub root: i32,
}

impl Layout {
    /// Returns the handle of `MPI_COMM_WORLD`, where the library's run-time addresses are higher by
    /// `bias`.
    #[inline(always)]
    pub fn world(&self, memory: impl Memory, bias: u64) -> u64 {
        match (self.handles, self.world_is_slot) {
            (Handles::POINTERS, 0) => bias.wrapping_add(self.world),
            (Handles::POINTERS, _) => memory.read(bias.wrapping_add(self.world)).unwrap_or(0),
            _ => self.world,
        }
    }

    /// Returns whether the library has set up `MPI_COMM_WORLD`, which it does in the middle of Init.
    /// Where that cannot be read, the answer is yes.
    pub fn has_world(&self, memory: impl Memory, bias: u64) -> bool {
        self.comm_size.chains[0].length == 0
            || self.query(memory, bias, &self.comm_size, self.world(memory, bias)) > 0
    }

    /// Answers a query by following the same pointers as the library's own function would. The
    /// answer may be [`UNKNOWN`].
    #[inline(always)]
    pub fn query(&self, memory: impl Memory, bias: u64, query: &Query, handle: u64) -> i64 {
        let query = &query.chains;
        let integer = match (self.handles, handle) {
            (Handles::BOXED, abi::COMM_WORLD) => mpich::COMM_WORLD,
            (Handles::BOXED, abi::COMM_SELF) => mpich::COMM_WORLD + 1,
            (Handles::BOXED, _) => memory.read(handle).unwrap_or(0),
            _ => handle as u32,
        };
        let (chain, index, block) = match (self.handles, integer) {
            (Handles::POINTERS, _) => (&query[0], 0, 0),
            (_, handle) => {
                let chain = match mpich::kind(handle) {
                    mpich::BUILTIN => &query[0],
                    mpich::DIRECT => &query[1],
                    mpich::INDIRECT => &query[2],
                    _ => return UNKNOWN,
                };
                (chain, u64::from(mpich::index(handle)), u64::from(mpich::block(handle)))
            }
        };
        if chain.length == 0 {
            return UNKNOWN;
        }
        let mut value = if chain.from_handle == 0 { bias } else { handle };
        for step in 0..MAX_LOADS {
            if step == usize::from(chain.length) {
                break;
            }
            let load = &chain.loads[step];
            let offset = index * u64::from(load.per_index) + block * u64::from(load.per_block);
            match memory.read(value.wrapping_add_signed(load.offset).wrapping_add(offset)) {
                Some(loaded) => value = loaded,
                None => return UNKNOWN,
            }
        }
        value &= chain.mask;
        if chain.equals == 0 { value as i64 } else { (value == chain.equals.into()).into() }
    }
}

/// The parts of an MPICH handle.
pub mod mpich {
    pub const BUILTIN: u32 = 1;
    pub const DIRECT: u32 = 2;
    pub const INDIRECT: u32 = 3;

    /// The handle of `MPI_COMM_SELF` is one higher.
    pub const COMM_WORLD: u32 = 0x4400_0000;
    pub const COMM_NULL: u32 = 0x0400_0000;

    pub fn kind(handle: u32) -> u32 {
        handle >> 30
    }

    pub fn index(handle: u32) -> u32 {
        handle & if kind(handle) == INDIRECT { 0xfff } else { 0x03ff_ffff }
    }

    pub fn block(handle: u32) -> u32 {
        if kind(handle) == INDIRECT { (handle >> 12) & 0x3fff } else { 0 }
    }

    pub fn builtin_type_size(handle: u32) -> u32 {
        (handle >> 8) & 0xff
    }
}
