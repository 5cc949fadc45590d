//! The library that `LD_PRELOAD` brings into a job where there is no eBPF. It holds a process that has loaded
//! code until the collector has patched that.
//!
//! It takes itself out of the variable at once, so that no launcher carries it to another host. The collector
//! leads the C library's `execve` here, and the variable is put back for each program that can load it.
//!
//! Like the agent, it imports nothing. It may run between `vfork` and `execve`, so it allocates nothing either.

#![no_std]
#![expect(unsafe_code, reason = "it works on raw memory, and makes its own system calls")]

mod arch;
mod collector;
mod environment;
mod system;

use sonde_common::preload::{Hooks, Occasion};

use self::environment::Environment;
use self::system::Descriptor;

/// The collector writes this through `/proc`, while the process waits for it.
static mut HOOKS: Hooks = bytemuck::zeroed();

/// The library is linked to have its constructor run before all others.
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn(i32, u64, Environment) = on_start;

extern "C" fn on_start(_count: i32, _arguments: u64, environment: Environment) {
    if let Some(own_file) = environment.remove_entry() {
        drop(own_file);
        hold(Occasion::STARTED);
    }
}

extern "C" fn on_load() {
    // SAFETY: the collector has set the address before it led the loader here, and the loader's lock is held.
    if unsafe { ((&raw const HOOKS.loader_state).read_volatile() as *const u32).read() } == 0 {
        hold(Occasion::LOADED);
    }
}

fn hold(occasion: Occasion) {
    if collector::is_in_reach() {
        collector::ask(occasion, 0);
        arch::on_release();
    }
}

/// Makes the system call of `execve`, and returns its result.
extern "C" fn on_exec(path: u64, arguments: u64, environment: Environment) -> i64 {
    const E2BIG: i64 = -7;
    let run = |environment| system::exec(path, arguments, environment);
    let with_library = || {
        collector::is_in_reach().then_some(())?;
        let program = Descriptor::of_path(path)?;
        let library = collector::ask(Occasion::EXEC, program.number())?.to_inherit()?;
        environment.with_entry(&library, run).filter(|&error| error != E2BIG)
    };
    with_library().unwrap_or_else(|| run(environment))
}

/// The symbol exists nowhere, so the library does not link if anything in it could panic.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    unsafe extern "C" {
        safe fn the_library_must_not_be_able_to_panic() -> !;
    }
    the_library_must_not_be_able_to_panic()
}
