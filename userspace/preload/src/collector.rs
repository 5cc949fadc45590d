//! The library's end of its connections to the collector.

use core::sync::atomic::{AtomicBool, Ordering};

use sonde_common::holds::HOLD_LIMIT_NS;
use sonde_common::preload::{ADMIT, Occasion, PRELOAD, Request, SeccompLevel, Settings};

use crate::arch;
use crate::system::{self, Descriptor};

static SETTINGS: Settings = Settings::BLANK;

/// The collector has gone, or has kept a thread waiting too long.
static IS_LOST: AtomicBool = AtomicBool::new(false);

fn settings() -> Settings {
    // SAFETY: it is a static. The read is volatile because the collector has changed the file.
    unsafe { (&raw const SETTINGS).read_volatile() }
}

/// A seccomp filter that the collector lacks might kill the process for making a socket. To find out takes only
/// the calls that the loader makes too.
pub fn is_in_reach() -> bool {
    let level = || {
        let status = Descriptor::to_read(c"/proc/thread-self/status")?;
        let (mut level, mut room) = (SeccompLevel::default(), [0; 256]);
        loop {
            match status.read(&mut room)? {
                [] => return Some(level.sum),
                text => level.read(text),
            }
        }
    };
    !IS_LOST.load(Ordering::Relaxed) && level() == Some(settings().seccomp)
}

/// Waits for the collector. It may answer with a descriptor of this library.
pub fn ask(occasion: Occasion, program: u64) -> Option<Descriptor> {
    let answer = talk(Request {
        occasion,
        thread: system::thread_id(),
        program,
        hooks: (&raw const crate::HOOKS) as u64,
        on_load: arch::load_hook as *const () as u64,
        on_exec: arch::exec_hook as *const () as u64,
        on_release: arch::on_release as *const () as u64,
    });
    // Before an exec, this memory may be a parent's, for which the collector is still in reach.
    if answer.is_none() && occasion != Occasion::EXEC {
        IS_LOST.store(true, Ordering::Relaxed);
    }
    answer?
}

fn talk(request: Request) -> Option<Option<Descriptor>> {
    let Settings { socket, collector, .. } = settings();
    let socket = Descriptor::connect(socket, HOLD_LIMIT_NS / 1_000_000_000)?;
    // Any user can take the name once the collector has gone.
    let (pid, user) = socket.peer()?;
    (pid == collector && (user == 0 || user == system::user_id())).then_some(())?;
    socket.send(bytemuck::try_cast_slice(core::slice::from_ref(&request)).ok()?)?;
    loop {
        match socket.receive()? {
            (ADMIT, _) => {
                system::admit(collector);
                socket.send(&[ADMIT])?;
            }
            (answer, library) => return Some(library.filter(|_| answer == PRELOAD)),
        }
    }
}
