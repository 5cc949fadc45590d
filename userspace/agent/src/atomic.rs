//! Atomic access to the fields of shared memory that several threads, or the collector, change.

use core::sync::atomic::{AtomicI64, AtomicU32, AtomicU64};

use sonde_common::shared::Field;

#[inline(always)]
pub fn of_u32(field: &Field<u32>) -> &AtomicU32 {
    // SAFETY: the field is aligned and outlives the result, and it may change behind a reference.
    unsafe { AtomicU32::from_ptr(field.as_ptr()) }
}

#[inline(always)]
pub fn of_u64(field: &Field<u64>) -> &AtomicU64 {
    // SAFETY: the field is aligned and outlives the result, and it may change behind a reference.
    unsafe { AtomicU64::from_ptr(field.as_ptr()) }
}

#[inline(always)]
pub fn of_i64(field: &Field<i64>) -> &AtomicI64 {
    // SAFETY: the field is aligned and outlives the result, and it may change behind a reference.
    unsafe { AtomicI64::from_ptr(field.as_ptr()) }
}
