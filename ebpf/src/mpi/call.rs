//! A call's arguments, and what its library would say about them.

use sonde_common::mpi::layout::{Handles, Layout, MAX_LOADS, Query, mpich};
use sonde_common::mpi::recipe::Recipe;
use sonde_common::mpi::traffic::HandleKey;
use sonde_common::mpi::{MAX_ARGUMENTS, Thread, abi};

use crate::helpers::read_user;

/// A size, a count or a rank that cannot be known. An `Option` would do, but a BPF function
/// returns one register.
pub const UNKNOWN: i64 = -1;

/// The call that a thread is in.
pub struct View<'a> {
    pub thread: &'a Thread,
    pub recipe: &'a Recipe,
    pub layout: &'a Layout,
}

impl View<'_> {
    #[inline(always)]
    pub fn argument(&self, at: u8) -> u64 {
        self.thread.arguments[usize::from(at) % MAX_ARGUMENTS]
    }

    /// An `int` argument. The upper half of its register is undefined.
    #[inline(always)]
    pub fn int(&self, at: u8) -> i32 {
        self.argument(at) as i32
    }

    #[inline(always)]
    pub fn handle(&self, at: u8) -> u64 {
        let value = self.argument(at);
        if self.layout.handles == Handles::INTEGERS { u64::from(value as u32) } else { value }
    }

    #[inline(always)]
    pub fn key(&self, handle: u64) -> HandleKey {
        HandleKey { handle, image: self.thread.call.site.image, reserved: 0 }
    }

    #[inline(always)]
    pub fn comm(&self) -> u64 {
        self.handle(self.recipe.comm_at)
    }

    /// An element of an argument that is an array of handles.
    #[inline(always)]
    pub fn handle_in(&self, at: u8, index: u32) -> Option<u64> {
        element(self.argument(at), index, self.layout.handles != Handles::INTEGERS)
    }

    /// An element of an argument that is an array of `int`s.
    #[inline(always)]
    pub fn int_in(&self, at: u8, index: u32) -> Option<i32> {
        element(self.argument(at), index, false).map(|value| value as i32)
    }

    #[inline(always)]
    pub fn type_size(&self, handle: u64) -> i64 {
        match self.layout.handles {
            Handles::INTEGERS if mpich::kind(handle as u32) == mpich::BUILTIN => {
                mpich::builtin_type_size(handle as u32).into()
            }
            Handles::BOXED if handle < abi::FIRST_USER_HANDLE => {
                abi::type_size(handle).map_or(UNKNOWN, i64::from)
            }
            _ => self.ask(&self.layout.type_size, handle),
        }
    }

    /// Follows the same pointers as the library's own function would.
    #[inline(never)]
    pub fn ask(&self, query: &Query, handle: u64) -> i64 {
        let integer = match (self.layout.handles, handle) {
            (Handles::BOXED, abi::COMM_WORLD) => mpich::COMM_WORLD,
            (Handles::BOXED, abi::COMM_SELF) => mpich::COMM_WORLD + 1,
            (Handles::BOXED, _) => read_user(handle).unwrap_or(0),
            _ => handle as u32,
        };
        let (chain, index, block) = match (self.layout.handles, integer) {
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
        let mut value = if chain.from_handle == 0 { self.thread.bias } else { handle };
        for step in 0..MAX_LOADS {
            if step == usize::from(chain.length) {
                break;
            }
            let load = &chain.loads[step];
            let offset = index * u64::from(load.per_index) + block * u64::from(load.per_block);
            match read_user(value.wrapping_add_signed(load.offset).wrapping_add(offset)) {
                Some(loaded) => value = loaded,
                None => return UNKNOWN,
            }
        }
        value &= chain.mask;
        if chain.equals == 0 { value as i64 } else { (value == chain.equals.into()).into() }
    }
}

/// An element of an array of 64-bit or 32-bit numbers.
#[inline(always)]
pub fn element(array: u64, index: u32, wide: bool) -> Option<u64> {
    if wide {
        read_user(array.wrapping_add(u64::from(index) * 8))
    } else {
        read_user::<u32>(array.wrapping_add(u64::from(index) * 4)).map(u64::from)
    }
}
