//! A call's arguments, and what its library would say about them.

use super::asking;
use super::host::Host;
use crate::mpi::layout::{Handles, Layout, Query, UNKNOWN, mpich};
use crate::mpi::recipe::Recipe;
use crate::mpi::{Arguments, Call, MAX_ARGUMENTS, abi};

/// The call that a thread is in.
pub struct CallView<'a, H> {
    pub host: H,
    pub call: &'a Call,
    pub arguments: &'a Arguments,
    pub recipe: &'a Recipe,
    pub layout: &'a Layout,
}

impl<H: Host> CallView<'_, H> {
    #[inline(always)]
    pub fn argument(&self, at: u8) -> u64 {
        self.arguments[usize::from(at) % MAX_ARGUMENTS]
    }

    /// Returns an `int` argument. The upper half of its register is undefined.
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
    pub fn comm(&self) -> u64 {
        self.handle(self.recipe.comm_at)
    }

    /// Reads an element of an argument that is an array of handles.
    #[inline(always)]
    pub fn handle_in(&self, at: u8, index: u32) -> Option<u64> {
        self.element(self.argument(at), index, self.layout.handles != Handles::INTEGERS)
    }

    /// Reads an element of an argument that is an array of `int`s.
    #[inline(always)]
    pub fn int_in(&self, at: u8, index: u32) -> Option<i32> {
        self.element(self.argument(at), index, false).map(|value| value as i32)
    }

    #[inline(always)]
    pub fn type_size(&self, handle: u64) -> i64 {
        match self.layout.handles {
            Handles::INTEGERS if mpich::kind(handle as u32) == mpich::BUILTIN => {
                mpich::builtin_type_size(handle as u32).into()
            }
            Handles::BOXED | Handles::STANDARD
                if abi::is_settable(handle) && self.host.has_own_fortran_sizes() =>
            {
                UNKNOWN
            }
            Handles::BOXED | Handles::STANDARD if handle < abi::FIRST_USER_HANDLE => {
                abi::type_size(handle).map_or(UNKNOWN, i64::from)
            }
            _ => self.query(&self.layout.type_size, handle),
        }
    }

    /// Returns what the library would answer about a handle, or [`UNKNOWN`]. See [`Layout::query`].
    #[inline(never)]
    pub fn query(&self, query: &Query, handle: u64) -> i64 {
        if H::MAY_CALL && !query.has_chain() {
            return asking::answer(self, query, handle).unwrap_or(UNKNOWN);
        }
        self.layout.query(self.host, self.call.bias, query, handle)
    }

    /// Reads an element of an array of 64-bit or 32-bit numbers.
    #[inline(always)]
    pub fn element(&self, array: u64, index: u32, wide: bool) -> Option<u64> {
        if wide {
            self.host.read(array.wrapping_add(u64::from(index) * 8))
        } else {
            self.host.read::<u32>(array.wrapping_add(u64::from(index) * 4)).map(u64::from)
        }
    }
}
