//! Asks the collector for the unwind rule of a return address, and waits for the answer.

use core::sync::atomic::Ordering;

use sonde_common::agent::{SLOTS, Slot};
use sonde_common::mpi::frames::{UnwindRequest, UnwindRule};
use sonde_common::shared::Shared;

use crate::setup::{self, generation};
use crate::thread::Thread;
use crate::{atomic, system};

/// A collector that lives but does not answer, as when it is stopped, is waited for this long.
const PATIENCE_NS: u64 = 3_000_000_000;

/// The thread wakes this often to see whether the collector has died.
const CHECK_EVERY_NS: u64 = 10_000_000;

/// Returns the collector's answer, or `None` if that came too late or the recording has ended.
///
/// Once a request has timed out, no thread waits again until the collector has answered something.
/// It will when it runs again, since that request is still there.
pub fn request(
    (slot, index): (&Shared<Slot>, usize),
    thread: &Thread,
    request: &UnwindRequest,
) -> Option<UnwindRule> {
    let (header, index, own) = (setup::root()?.1, index % SLOTS, &thread.shared);
    let (requests, answers) =
        (atomic::of_u32(&header.requests[index]), atomic::of_u32(&header.answers[index]));
    let silence = |answers: u32| u64::from(answers) + 1;
    if slot.silent_since.get() == silence(answers.load(Ordering::Acquire)) {
        return None;
    }
    let now_ns = || thread.anchor.now_ns(&slot.clock);
    let (recording, start_ns) = (generation(header, index), now_ns());
    own.request.set(UnwindRequest { time_ns: start_ns, ..*request });
    let number = atomic::of_u32(&own.requested).fetch_add(1, Ordering::AcqRel).wrapping_add(1);
    requests.fetch_add(1, Ordering::AcqRel);
    system::wake(requests);
    while recording != 0 && generation(header, index) == recording {
        // It is read before `answered`, so an answer that is missed here raises it afterwards.
        let seen = answers.load(Ordering::Acquire);
        let is_answered = atomic::of_u32(&own.answered).load(Ordering::Acquire) == number;
        let waited_ns = now_ns().saturating_sub(start_ns);
        if is_answered || waited_ns > PATIENCE_NS {
            if !is_answered {
                slot.silent_since.set(silence(seen));
            }
            atomic::of_u64(&slot.waits).fetch_add(1, Ordering::Relaxed);
            atomic::of_u64(&slot.waited_ns).fetch_add(waited_ns, Ordering::Relaxed);
            return is_answered.then(|| own.rule.get());
        }
        system::wait(answers, seen, CHECK_EVERY_NS);
    }
    None
}
