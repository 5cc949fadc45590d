//! Chooses the sites for the functions of one binary, and leaves alone those that no patch is safe in.

use std::cell::RefCell;
use std::ops::Range;

use hashbrown::{HashMap, HashSet};
use sonde_common::calls::Repeat;

use crate::arch::counts::{Count, Planner, go};
use crate::arch::patch::{SHORT_JUMP_REACH, Site};
use crate::arch::survey::within;
use crate::arch::{self, Binary};
use crate::kernel::processor;
use crate::symbols::elf::Elf;
use crate::symbols::table::SymbolKind;
use crate::target::modules::Module;

/// Gives each function's patches one after the other, and that of its entry first.
pub fn choose_sites(
    module: &Module,
    elf: &Elf,
    functions: &[(u32, Range<u64>)],
    shared: &[Site],
) -> Vec<(u32, Count)> {
    let text = Text { elf, window: RefCell::default() };
    let mut planner = Planner::new(&text, module.survey(), shared.iter());
    let ((go_code, lacking_reserve), copied) =
        (go_code(module, &text).unwrap_or_default(), copied_code(module));
    // Where a function has two shared sites, the last can be patched while threads run.
    let shared: HashMap<_, _> = shared.iter().map(|site| (site.entry, site)).collect();
    let (mut all, mut cramped, mut end) = (Vec::new(), Vec::new(), 0);
    let may_patch =
        |start: u64| lacking_reserve.binary_search(&start).is_err() && !copied.contains(&start);
    let is_plain =
        |start: u64| may_patch(start) && !go_code.contains(&start) && !shared.contains_key(&start);
    for (number, code) in functions.iter().filter(|(_, code)| may_patch(code.start)) {
        // A symbol may understate its size, and so hide a jump back to its start.
        let code = &(code.start
            ..module
                .frames()
                .function(code.start)
                .filter(|own| own.start == code.start)
                .map_or(code.end, |own| own.end.max(code.end)));
        match planner.counts(code, go_code.contains(&code.start), shared.get(&code.start).copied())
        {
            // Functions overlap in hand-written code.
            Some(counts) if counts[0].site.address < end => {}
            Some(counts) => {
                end = counts[0].site.end();
                all.extend(counts.into_iter().map(|count| (*number, count)));
            }
            None => cramped.extend(is_plain(code.start).then(|| (*number, code.clone()))),
        }
    }
    let properties = elf.section(".note.gnu.property").unwrap_or_default();
    let may_move_calls = cramped.is_empty()
        || !arch::may_have_shadow_stack(&properties, &processor::info("flags").unwrap_or_default());
    let mut lenders = HashMap::new();
    for (number, code) in cramped {
        let near = code.start.saturating_sub(SHORT_JUMP_REACH)
            ..code.start.saturating_add(SHORT_JUMP_REACH);
        let starts =
            [near.start].into_iter().chain(within(&module.survey().entered, near).iter().copied());
        // Only what a compiler has described is taken to be instructions throughout.
        let neighbours: Vec<_> = starts
            .filter_map(|start| module.frames().function(start))
            .filter(|own| is_plain(own.start))
            .collect();
        let Some((site, lender)) = planner.cramped(&code, &neighbours, may_move_calls) else {
            continue;
        };
        all.push((number, Count { site, repeat: Some(Repeat::Never) }));
        if let Some(site) = lender {
            lenders.insert(site.address, site.clone());
            all.push((number, Count { site, repeat: None }));
        }
    }
    for (_, Count { site, .. }) in &mut all {
        if let Some(lender) = lenders.get(&site.address) {
            let frame_bytes = std::mem::replace(site, lender.clone()).frame_bytes;
            site.frame_bytes = frame_bytes;
        }
    }
    all
}

/// Gives the code that Go's compiler has made, and its functions that may have no stack to spare.
fn go_code(module: &Module, text: &Text) -> Option<(Range<u64>, Vec<u64>)> {
    let symbols = module.symbols();
    let code = symbols.find("runtime.text")?.address
        ..symbols.find("runtime.etext").map_or(u64::MAX, |end| end.address);
    let functions = symbols
        .iter()
        .filter(|(_, own)| own.kind == SymbolKind::Function && code.contains(&own.address));
    Some((code.clone(), go::lacking_reserve(text, functions.map(|(_, own)| own.range()))))
}

/// Lists the functions that their program copies to other addresses, where a patch would lead astray. Those are
/// the built-in functions of V8, the engine of node and Chromium.
fn copied_code(module: &Module) -> HashSet<u64> {
    let has_v8 = module.elf().is_some_and(|elf| elf.mentions("v8_Default_embedded_blob_code_"));
    let built_in =
        module.symbols().iter().filter(|(name, _)| has_v8 && name.starts_with(b"Builtins_"));
    built_in.map(|(_, symbol)| symbol.address).collect()
}

/// Saves a system call for each of the many small reads of neighbouring code.
struct Text<'a> {
    elf: &'a Elf,
    window: RefCell<(u64, Vec<u8>)>,
}

impl Binary for Text<'_> {
    fn read(&self, address: u64, length: u64) -> Vec<u8> {
        const WINDOW_BYTES: u64 = 4 << 10;
        let (start, bytes) = &mut *self.window.borrow_mut();
        let known = address
            .checked_sub(*start)
            .and_then(|offset| bytes.get(offset as usize..)?.get(..length as usize));
        known.map(Vec::from).unwrap_or_else(|| {
            (*start, *bytes) = (address, self.elf.read(address, length.max(WINDOW_BYTES)));
            bytes[..bytes.len().min(length as usize)].into()
        })
    }

    fn section_range(&self, name: &str) -> Option<Range<u64>> {
        self.elf.section_range(name)
    }
}
