//! Asks the library what cannot be read from its memory. Only the agent can.
//!
//! The calls are local ones, and are made while the program is in a call of its own, so they keep to any
//! level of thread support. An error would end the job, so each is made only with handles that are valid.

#![expect(unsafe_code, reason = "it calls the library")]

use core::sync::atomic::{Ordering, fence};

use bytemuck::Zeroable;

use super::comms;
use super::host::Host;
use super::view::CallView;
use crate::mpi::layout::Query;
use crate::mpi::traffic::{Translation, TranslationKey};

/// Calls a function whose last argument is where it puts a number or a handle, and returns that.
///
/// # Safety
///
/// As for [`Host::call`].
#[inline(always)]
unsafe fn ask<const N: usize>(
    view: &CallView<impl Host>,
    function: u64,
    given: [u64; N],
) -> Option<u64> {
    let (mut answer, mut arguments) = (0u64, [0; 5]);
    let place = (&raw mut answer).expose_provenance() as u64;
    arguments.iter_mut().zip(given.into_iter().chain([place])).for_each(|(to, from)| *to = from);
    // SAFETY: the caller vouches for it, and no answer is larger than a word.
    (function != 0 && unsafe { view.host.call(view.call.bias.wrapping_add(function), arguments) })
        .then_some(answer)
}

/// Tells whether `MPI_COMM_WORLD` is valid. It never is in a program that only uses sessions.
fn has_world(view: &CallView<impl Host>) -> bool {
    let functions = &view.layout.functions;
    // SAFETY: the standard allows both calls at any time.
    unsafe {
        ask(view, functions.initialized, []) > Some(0)
            && ask(view, functions.finalized, []) == Some(0)
    }
}

/// `handle` is the world, or one that a call which has just succeeded has been given or has made.
#[cold]
#[inline(never)]
pub fn answer(view: &CallView<impl Host>, query: &Query, handle: u64) -> Option<i64> {
    let layout = view.layout;
    (layout.comm_null != 0 && handle != layout.comm_null).then_some(())?;
    (handle != layout.world || has_world(view)).then_some(())?;
    // Only an intercommunicator may be asked for the size of its remote group.
    let is_local = core::ptr::eq(query, &layout.comm_remote_size)
        && view.query(&layout.comm_is_inter, handle) != 1;
    let function = if is_local { layout.comm_size.function } else { query.function };
    // SAFETY: the handle is valid, and of the kind that the query is about.
    let answer = unsafe { ask(view, function, [handle]) }?;
    Some(if core::ptr::eq(query, &layout.type_size) {
        answer as i64
    } else {
        (answer as i32).into()
    })
}

/// Returns the rank in `MPI_COMM_WORLD` of the peer that a call has just sent to.
#[inline(never)]
pub fn world_rank(view: &CallView<impl Host>, comm: u64, peer: u32) -> Option<u32> {
    let (serial, image) = (comms::find_or_add(view, comm)?.serial.get(), view.call.site.image);
    let key = TranslationKey { comm, image, peer };
    let known =
        view.host.find_or(&key, &Translation { serial: u64::MAX, ..Translation::zeroed() })?;
    if known.serial.get() != serial {
        known.rank.set(translate(view, comm, peer).map_or(-1, i64::from));
        fence(Ordering::Release);
        known.serial.set(serial);
    }
    u32::try_from(known.rank.get()).ok()
}

/// The result is negative for a process of another world.
#[cold]
fn translate(view: &CallView<impl Host>, comm: u64, peer: u32) -> Option<i32> {
    let (layout, functions) = (view.layout, &view.layout.functions);
    (functions.group_free != 0 && has_world(view)).then_some(())?;
    let world = Some(layout.world(view.host, view.call.bias)).filter(|&world| world != 0)?;
    let free = |mut group: u64| {
        let arguments = [(&raw mut group).expose_provenance() as u64, 0, 0, 0, 0];
        // SAFETY: the group has been made here, and is not used again.
        unsafe { view.host.call(view.call.bias.wrapping_add(functions.group_free), arguments) };
    };
    // SAFETY: the program has just used the communicator and the peer, and the world is valid.
    unsafe {
        let is_inter = ask(view, layout.comm_is_inter.function, [comm])? != 0;
        let function = if is_inter { functions.comm_remote_group } else { functions.comm_group };
        let group = ask(view, function, [comm])?;
        let rank = ask(view, functions.comm_group, [world]).and_then(|all| {
            let ranks = (&raw const peer).expose_provenance() as u64;
            let rank = ask(view, functions.group_translate_ranks, [group, 1, ranks, all]);
            free(all);
            rank
        });
        free(group);
        rank.map(|rank| rank as i32)
    }
}
