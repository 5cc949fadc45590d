//! Recognises CPython in a binary, and tells which of the binary's code is the interpreter's.

mod layouts;

use std::ops::Range;

use sonde_common::mpi::frames::Part;
use sonde_common::python::{Interpreter, Layout};

use super::elf::Elf;
use super::frames::Frames;
use super::table::{SymbolKind, Symbols};
use crate::arch::flow::{self, Target};

const LOOP: &str = "_PyEval_EvalFrameDefault";

/// A binary whose name starts with one of these has nothing but the interpreter.
const BINARIES: [&str; 3] = ["python", "libpython", "platform-python"];

/// In a binary that has other code too, the interpreter's functions are known by these.
const FUNCTIONS: [&str; 4] = ["Py", "_Py", "cfunction_", "method_vectorcall"];

pub struct Python {
    /// Its addresses are link-time ones.
    interpreter: Interpreter,
    /// These are the parts of the function that runs bytecode.
    loops: Vec<Range<u64>>,
    /// These are the interpreter's functions in their order, if the binary has others too.
    functions: Option<Vec<Range<u64>>>,
}

/// Says what kind of CPython it is that sonde cannot read.
pub struct Unsupported(pub String);

impl Python {
    /// Gives `None` for a binary without the interpreter.
    pub fn recognise<'a>(
        elf: &Elf,
        file_name: &str,
        frames: impl FnOnce() -> &'a Frames,
    ) -> Option<Result<Self, Unsupported>> {
        let symbols = elf.mentions("PyEval_EvalFrame").then(|| Symbols::read([elf]))?;
        let main_part = symbols.find(LOOP).or_else(|| symbols.find("PyEval_EvalFrameEx"))?.range();
        let (list, layout) = match describe(elf, &symbols) {
            Ok(described) => described,
            Err(kind) => return Some(Err(Unsupported(kind))),
        };
        let is_own = |name: &[u8]| FUNCTIONS.iter().any(|start| name.starts_with(start.as_bytes()));
        let functions = (!BINARIES.iter().any(|start| file_name.starts_with(start))).then(|| {
            let own = symbols
                .iter()
                .filter(|(name, own)| own.kind == SymbolKind::Function && is_own(name));
            let mut functions: Vec<_> = own.map(|(_, symbol)| symbol.range()).collect();
            functions.sort_unstable_by_key(|code| code.start);
            functions
        });
        let Range { start, end } = elf.extent();
        let interpreter = Interpreter { list, extent: [start, end], layout };
        Some(Ok(Self { interpreter, loops: parts(elf, main_part, frames()), functions }))
    }

    /// `bias` is the binary's run-time minus its link-time addresses.
    pub fn loaded_at(&self, bias: u64) -> Interpreter {
        let Interpreter { list, extent, layout } = self.interpreter;
        let extent = extent.map(|address| address.wrapping_add(bias));
        Interpreter { list: list.wrapping_add(bias), extent, layout }
    }

    /// Tells what part the code at `address` plays in a stack that has Python frames.
    pub fn part(&self, address: u64) -> Part {
        let has_it = |functions: &Vec<Range<u64>>| {
            let before = &functions[..functions.partition_point(|code| code.start <= address)];
            before.last().is_some_and(|code| code.contains(&address))
        };
        match () {
            () if self.loops.iter().any(|code| code.contains(&address)) => Part::PYTHON_LOOP,
            () if self.functions.as_ref().is_none_or(has_it) => Part::BINDING,
            () => Part::CALLER,
        }
    }
}

/// Gives the address of the list of interpreters and the layout, or else the kind of build.
fn describe(elf: &Elf, symbols: &Symbols) -> Result<(u64, Layout), String> {
    const FIRST_CANDIDATE: u8 = 0xc0;
    let has = |name| symbols.find(name).is_some();
    // The version has had a symbol since 3.11. Each of the two before has added a function.
    let version = symbols.find("Py_Version").map(|symbol| elf.read(symbol.address, 4));
    let minor = match version.as_deref() {
        Some(&[level, _, minor, 3]) if level >= FIRST_CANDIDATE => minor,
        Some(&[_, _, minor, major]) => return Err(format!("a preview of CPython {major}.{minor}")),
        _ if has("PyIter_Send") => 10,
        _ if has("PyCMethod_New") => 9,
        _ => return Err("CPython 3.8 or older".into()),
    };
    let runtime = symbols.find("_PyRuntime").map(|symbol| symbol.address);
    // Such a build has two more words at the start of each object.
    let Some(runtime) = runtime.filter(|_| !has("PyModule_Create2TraceRefs")) else {
        return Err(format!("a special build of CPython 3.{minor}"));
    };
    let (list, layout) = layouts::of(minor, &elf.read(runtime, layouts::TABLE_BYTES))
        .ok_or_else(|| format!("CPython 3.{minor}"))?;
    Ok((runtime.wrapping_add(list.into()), layout))
}

/// A compiler moves the rare paths of a function elsewhere, where a stripped binary has no name for them.
/// Unlike a call, a jump to such a part may lead into its middle.
fn parts(elf: &Elf, main_part: Range<u64>, frames: &Frames) -> Vec<Range<u64>> {
    let mut parts = vec![main_part.clone()];
    for (_, target) in flow::exits(elf, &main_part).jumps {
        if let Target::Code(address) = target
            && let Some(part) = frames.function(address)
            && part.start != address
            && !parts.contains(&part)
        {
            parts.push(part);
        }
    }
    parts
}
