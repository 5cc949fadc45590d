//! The samples and events that a source delivers one by one, before anything is looked up.

use std::ops::ControlFlow;
use std::task::{Context, Poll};

use bytemuck::Pod;
use sonde_common::sample::{
    Access, Allocation, Events, Fault, FileName, Free, Header, Mmap, Mremap, Munmap, Payload, Tick,
    UserContext, Wait,
};

use crate::kernel::programs::Ring;

pub struct Record<'a> {
    pub header: Header,
    pub body: Body<'a>,
    /// It is `None` for the kinds of record whose callers do not matter.
    pub stack: Option<StackCopy<'a>>,
}

#[derive(Clone, Copy)]
pub enum Body<'a> {
    Tick(Tick),
    Access(Access),
    Fault(Fault),
    Mmap(Mmap),
    Mremap(Mremap),
    Munmap(Munmap),
    Allocation(Allocation),
    Free(Free),
    Wait(Wait),
    Events(Events),
    FileName(&'a FileName),
}

pub struct StackCopy<'a> {
    pub context: UserContext,
    /// The bytes begin at [`Header::stack_start`]. Those that could not be read are zero.
    pub bytes: &'a [u8],
}

/// Delivers records in the order in which they happened.
pub trait RecordSource: Send {
    /// Passes on the records that are there, until `read` breaks off.
    fn drain(&mut self, read: &mut dyn FnMut(&Record) -> ControlFlow<()>);

    /// Whether the source must be drained ahead of time. If not, it wakes `context` when it must.
    fn is_filling(&self, context: &mut Context) -> bool;
}

impl RecordSource for Ring {
    fn drain(&mut self, read: &mut dyn FnMut(&Record) -> ControlFlow<()>) {
        while let Some(bytes) = self.get_mut().next() {
            if decode(&bytes).is_some_and(|record| read(&record).is_break()) {
                break;
            }
        }
    }

    fn is_filling(&self, context: &mut Context) -> bool {
        has_woken(self, context)
    }
}

/// Whether a program has asked for the ring's reader since the last call.
pub fn has_woken(ring: &Ring, context: &mut Context) -> bool {
    let Poll::Ready(Ok(mut ready)) = ring.poll_read_ready(context) else { return false };
    ready.clear_ready();
    true
}

/// Reads a value from the start of `bytes`, and gives the rest with it.
pub fn split<T: Pod>(bytes: &[u8]) -> Option<(T, &[u8])> {
    let (first, rest) = bytes.split_at_checked(size_of::<T>())?;
    Some((bytemuck::pod_read_unaligned(first), rest))
}

fn decode(bytes: &[u8]) -> Option<Record<'_>> {
    fn with<'a, P: Payload>(
        header: Header,
        rest: &'a [u8],
        body: fn(P) -> Body<'a>,
    ) -> Option<Record<'a>> {
        let (payload, rest) = split(rest)?;
        let stack = match P::HAS_STACK {
            true => Some(split(rest).map(|(context, bytes)| StackCopy { context, bytes })?),
            false => None,
        };
        Some(Record { header, body: body(payload), stack })
    }
    let (header, rest): (Header, _) = split(bytes)?;
    match header.kind {
        Tick::KIND => with(header, rest, Body::Tick),
        Access::KIND => with(header, rest, Body::Access),
        Fault::KIND => with(header, rest, Body::Fault),
        Mmap::KIND => with(header, rest, Body::Mmap),
        Mremap::KIND => with(header, rest, Body::Mremap),
        Munmap::KIND => with(header, rest, Body::Munmap),
        Allocation::KIND => with(header, rest, Body::Allocation),
        Free::KIND => with(header, rest, Body::Free),
        Wait::KIND => with(header, rest, Body::Wait),
        Events::KIND => with(header, rest, Body::Events),
        // This payload is large, so it stays in the ring.
        FileName::KIND => {
            let body = Body::FileName(bytemuck::try_from_bytes(rest).ok()?);
            Some(Record { header, body, stack: None })
        }
        _ => None,
    }
}
