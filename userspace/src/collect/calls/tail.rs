//! Finds the function that made a tail call.
//!
//! If `a` calls `b` and `b` jumps to `c`, the return address that `c` sees is in `a`. But the call
//! before that address names `b`, and `b`'s code shows the jump.

use std::ops::Range;
use std::sync::Arc;

use hashbrown::HashSet;

use crate::arch::flow::{Target, called_before, exits};
use crate::symbols::table::SymbolKind;
use crate::target::modules::Module;
use crate::target::processes::ModuleAddress;

/// No more functions than this are searched for one edge.
const MAX_VISITS: usize = 64;

pub struct TailCall<'a> {
    pub jump: ModuleAddress<'a>,
    /// This is false if the function has several jumps that may have led to the callee.
    pub line_is_known: bool,
    /// This is false if another function's jump may have led there.
    pub is_certain: bool,
}

struct Function<'a> {
    module: &'a Arc<Module>,
    code: Range<u64>,
}

/// `call` is the last byte of a call. The result is `None` if that reached `callee` directly, or if the
/// code does not show how it did.
pub fn find<'a>(call: &ModuleAddress<'a>, callee: &ModuleAddress<'a>) -> Option<TailCall<'a>> {
    let is_callee = |function: &Function| {
        function.module.id == callee.module.id && function.code.start == callee.address
    };
    let first =
        resolve(call.module, called_before(call.module.elf()?, call.address + 1), callee.module)?;
    if is_callee(&first) {
        return None;
    }
    let mut seen: HashSet<_> = [(first.module.id, first.code.start)].into();
    let mut open = vec![first];
    // Each jump is kept with the start of its function.
    let (mut direct, mut indirect) = (Vec::new(), Vec::new());
    while let Some(function) = open.pop().filter(|_| seen.len() <= MAX_VISITS) {
        for (address, target) in exits(function.module.elf()?, &function.code) {
            let jump = (ModuleAddress { module: function.module, address }, function.code.start);
            match resolve(function.module, target, callee.module) {
                Some(next) if is_callee(&next) => direct.push(jump),
                Some(next) => {
                    open.extend(seen.insert((next.module.id, next.code.start)).then_some(next))
                }
                None => indirect.push(jump),
            }
        }
    }
    let jumps = if direct.is_empty() { indirect } else { direct };
    let is_certain = jumps.iter().all(|(_, start)| *start == jumps[0].1);
    let line_is_known = jumps.len() == 1;
    jumps.into_iter().next().map(|(jump, _)| TailCall { jump, line_is_known, is_certain })
}

/// An imported function is looked for in the callee's binary, then in the importer's own.
fn resolve<'a>(
    from: &'a Arc<Module>,
    target: Target,
    callee: &'a Arc<Module>,
) -> Option<Function<'a>> {
    let (module, address) = match target {
        Target::Code(address) => (from, address),
        Target::Slot(slot) => {
            let name = from.import(slot)?;
            let (module, symbol) = [callee, from]
                .into_iter()
                .find_map(|module| Some((module, module.symbols().find_function(name)?)))?;
            // The call does not go to an ifunc's resolver, but to what that chose.
            (module, Some(symbol.address).filter(|_| symbol.kind == SymbolKind::Function)?)
        }
        Target::Unknown => return None,
    };
    Some(Function { module, code: module.function(address)? })
}
