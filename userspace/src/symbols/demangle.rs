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
    if !is_cpp(name) {
        return None;
    }
    if IS_SANDBOXED.load(Ordering::Relaxed) {
        CLIENT.with_borrow_mut(|client| client.demangle(name))
    } else {
        cpp(name)
    }
}

fn is_cpp(name: &str) -> bool {
    ["_Z", "__Z", "_GLOBAL_"].iter().any(|start| name.starts_with(start))
}

/// Has names demangled together that will soon be asked for. A request to the child costs more than a name does.
pub fn prepare(names: impl Iterator<Item = String>) {
    const NAMES_A_REQUEST: usize = 500;
    if IS_SANDBOXED.load(Ordering::Relaxed) {
        CLIENT.with_borrow_mut(|client| {
            let is_new = |name: &String| is_cpp(name) && !client.answers.contains_key(name);
            let new: Vec<_> = names
                .filter(|name| is_new(name) && rustc_demangle::try_demangle(name).is_err())
                .collect();
            for names in new.chunks(NAMES_A_REQUEST) {
                client.takes_one_by_one = client.takes_one_by_one || !client.ask(names);
            }
        });
    }
}

/// Runs `sonde demangle`, the child's side.
pub fn serve() -> Result<()> {
    sandbox::confine(256, CPU_SECONDS)?;
    sandbox::serve(|names: Vec<String>| Vec::from_iter(names.iter().map(|name| cpp(name))))
}

fn cpp(name: &str) -> Option<String> {
    // GCC mangles the types of some templates in a way that the crate cannot parse. Their name is before those.
    let (symbol, rest) = cpp_demangle::Symbol::with_tail(name.as_bytes()).ok()?;
    let is_template = name.as_bytes()[..name.len() - rest.len()].ends_with(b"E");
    (rest.is_empty() || is_template).then_some(())?;
    BoundedString::fill(|out| symbol.structured_demangle(out, &Default::default()))
}

#[derive(Default)]
struct DemanglerClient {
    process: Option<Sandbox>,
    /// The process has been asked for this many names.
    served: usize,
    deaths: u32,
    /// A child has died of one name among many.
    takes_one_by_one: bool,
    answers: HashMap<String, Option<String>>,
}

impl DemanglerClient {
    fn demangle(&mut self, name: &str) -> Option<String> {
        if !self.answers.contains_key(name) && !self.ask(&[name.to_owned()]) {
            self.deaths = self.deaths.saturating_add(1);
            self.answers.insert(name.to_owned(), None);
        }
        self.answers.get(name)?.clone()
    }

    /// Tells whether a child has answered.
    fn ask(&mut self, names: &[String]) -> bool {
        if (self.process.is_none() || self.served >= NAMES_PER_PROCESS) && self.deaths < MAX_DEATHS
        {
            (self.process, self.served) =
                (Sandbox::start("demangle", [Stdio::null(), Stdio::null()]).ok(), 0);
        }
        self.served += names.len();
        let answers: Option<Vec<_>> =
            self.process.as_mut().and_then(|child| child.request(names).ok());
        self.process.take_if(|_| answers.is_none());
        answers.map(|answers| self.answers.extend(names.iter().cloned().zip(answers))).is_some()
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
