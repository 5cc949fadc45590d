//! Values that are changed in place while other threads, or the collector, use them too.
//!
//! A `&mut` to such a value would promise the compiler that nothing else touches it. So the eBPF
//! programs and the agent lend a `T` as a [`Shared<T>`], which has the same layout and a cell for
//! each field.
//!
//! Reading or writing a word is one instruction. [`Field::add`] is two, so it is only for a field
//! that one thread alone changes. The others take an atomic operation of the host.

use core::cell::Cell;

use bytemuck::{Pod, Zeroable};

/// A type that can be changed in place through a shared reference.
pub trait Shareable: Pod {
    /// It has the layout of `Self`, and all of its bytes are in a [`Field`].
    type Cells: Zeroable + 'static;

    fn load(cells: &Self::Cells) -> Self;

    fn store(self, cells: &Self::Cells);
}

pub type Shared<T> = <T as Shareable>::Cells;

/// A value that is read and written as a whole.
#[repr(transparent)]
#[derive(Zeroable)]
pub struct Field<T>(Cell<T>);

impl<T: Copy> Field<T> {
    #[inline(always)]
    pub fn get(&self) -> T {
        self.0.get()
    }

    #[inline(always)]
    pub fn set(&self, value: T) {
        self.0.set(value);
    }

    /// Returns the field's address, for an atomic operation.
    #[inline(always)]
    pub fn as_ptr(&self) -> *mut T {
        self.0.as_ptr()
    }
}

impl Field<u64> {
    /// Adds to a field that no other thread changes.
    #[inline(always)]
    pub fn add(&self, amount: u64) {
        self.set(self.get().wrapping_add(amount));
    }
}

/// Makes each of these types [`Shareable`] as a single [`Field`].
macro_rules! shareable_as_whole {
    ($($type:ty),*) => {$(
        impl $crate::shared::Shareable for $type {
            type Cells = $crate::shared::Field<Self>;

            #[inline(always)]
            fn load(cells: &Self::Cells) -> Self {
                cells.get()
            }

            #[inline(always)]
            fn store(self, cells: &Self::Cells) {
                cells.set(self);
            }
        }
    )*};
}
pub(crate) use shareable_as_whole;

shareable_as_whole!(u32, i32, u64, i64);

impl<T: Shareable, const N: usize> Shareable for [T; N] {
    type Cells = [T::Cells; N];

    #[inline(always)]
    fn load(cells: &Self::Cells) -> Self {
        core::array::from_fn(|index| T::load(&cells[index]))
    }

    #[inline(always)]
    fn store(self, cells: &Self::Cells) {
        self.into_iter().zip(cells).for_each(|(value, cells)| value.store(cells));
    }
}

/// Defines a structure of plain data, and makes it [`Shareable`] field by field. Its `Shared` form
/// has fields of the same names, and `get` and `set` for all of them together.
macro_rules! shareable {
    ($(#[$doc:meta])* pub struct $name:ident {
        $($(#[$field_doc:meta])* pub $field:ident: $type:ty,)*
    }) => {
        $(#[$doc])*
        #[repr(C)]
        #[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $type,)*
        }

        const _: () = {
            use $crate::shared::Shareable;

            #[repr(C)]
            #[derive(bytemuck::Zeroable)]
            pub struct Cells {
                $(pub $field: <$type as Shareable>::Cells,)*
            }

            impl Cells {
                #[inline(always)]
                pub fn get(&self) -> $name {
                    $name { $($field: Shareable::load(&self.$field),)* }
                }

                #[inline(always)]
                pub fn set(&self, value: $name) {
                    $(value.$field.store(&self.$field);)*
                }
            }

            impl Shareable for $name {
                type Cells = Cells;

                #[inline(always)]
                fn load(cells: &Cells) -> Self {
                    cells.get()
                }

                #[inline(always)]
                fn store(self, cells: &Cells) {
                    cells.set(self);
                }
            }
        };
    };
}
pub(crate) use shareable;
