//! Demangles C++ and Rust.
//!
//! The C++ parser backtracks, so a name of 60 letters can keep it busy for years. Nothing stops it
//! from within, so the collector leaves those names to another process.

use std::cell::RefCell;
use std::fmt::{self, Write};
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use hashbrown::HashMap;

use super::elf::MAX_NAME_BYTES;
use super::sandbox::{self, Sandbox};

/// A child may use this much CPU time. It is replaced after [`NAMES_PER_PROCESS`] names, which
/// usually take a tenth of that.
const CPU_SECONDS: u64 = 2;
const NAMES_PER_PROCESS: usize = 10_000;

/// Once this many children have died, names stay mangled.
const MAX_DEATHS: u32 = 3;

static IS_SANDBOXED: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// Each thread has a child of its own, so that none waits for another's names.
    static CLIENT: RefCell<DemanglerClient> = RefCell::default();
}

/// Has C++ names demangled in a child from now on. A process that must not hang calls this first.
pub fn use_sandbox() {
    IS_SANDBOXED.store(true, Ordering::Relaxed);
}

pub fn demangled(name: &str) -> Option<String> {
    if let Ok(rust) = rustc_demangle::try_demangle(name) {
        return BoundedString::fill(|out| write!(out, "{rust:#}"));
    }
    if !["_Z", "__Z", "_GLOBAL_"].iter().any(|start| name.starts_with(start)) {
        return None;
    }
    if IS_SANDBOXED.load(Ordering::Relaxed) {
        CLIENT.with_borrow_mut(|client| client.demangle(name))
    } else {
        cpp(name)
    }
}

/// Runs `sonde demangle`, the child's side.
pub fn serve() -> Result<()> {
    sandbox::confine(256, CPU_SECONDS)?;
    sandbox::serve(|name: String| cpp(&name))
}

fn cpp(name: &str) -> Option<String> {
    let symbol = cpp_demangle::Symbol::new(name).ok()?;
    BoundedString::fill(|out| symbol.structured_demangle(out, &Default::default()))
}

#[derive(Default)]
struct DemanglerClient {
    process: Option<Sandbox>,
    deaths: u32,
    answers: HashMap<String, Option<String>>,
}

impl DemanglerClient {
    fn demangle(&mut self, name: &str) -> Option<String> {
        if let Some(answer) = self.answers.get(name) {
            return answer.clone();
        }
        let is_due = self.process.is_none() || self.answers.len().is_multiple_of(NAMES_PER_PROCESS);
        if is_due && self.deaths < MAX_DEATHS {
            self.process = Sandbox::start("demangle", [Stdio::null(), Stdio::null()]).ok();
        }
        let answer = self.process.as_mut()?.request(name).unwrap_or_else(|_| {
            (self.process, self.deaths) = (None, self.deaths + 1);
            None
        });
        self.answers.insert(name.to_owned(), answer.clone());
        answer
    }
}

/// A string that refuses to grow past [`MAX_NAME_BYTES`]. A mangled name can refer to its own
/// parts, and so double its length with every few letters.
struct BoundedString(String);

impl BoundedString {
    fn fill(write: impl FnOnce(&mut Self) -> fmt::Result) -> Option<String> {
        let mut out = Self(String::new());
        write(&mut out).ok().map(|()| out.0)
    }
}

impl Write for BoundedString {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > MAX_NAME_BYTES {
            return Err(fmt::Error);
        }
        self.0.write_str(text)
    }
}
