//! Reads all of a binary for a [`Survey`].

use std::ops::Range;

use super::elf::Elf;
use super::frames::Frames;
use super::table::{SymbolKind, Symbols};
use crate::arch::survey::{Survey, within};

/// Variables are read in pieces of this size.
const PIECE_BYTES: u64 = 1 << 20;

pub fn survey(elf: &Elf, symbols: &Symbols, frames: &Frames) -> Survey {
    let functions = symbols.iter().filter(|(_, symbol)| symbol.kind != SymbolKind::Object);
    let extents = functions.map(|(_, symbol)| symbol.range()).chain(frames.functions());
    let (mut starts, mut ends): (Vec<_>, Vec<_>) =
        extents.map(|code| (code.start, code.end)).unzip();
    for list in [&mut starts, &mut ends] {
        list.sort_unstable();
        list.dedup();
    }
    let mut sections: Vec<_> = elf.code_sections().collect();
    if sections.is_empty() {
        sections
            .extend(elf.stored_segments().filter_map(|(range, is_code)| is_code.then_some(range)));
    }
    let all_code = sections.iter().map(|own| own.start).min().unwrap_or(0)
        ..sections.iter().map(|own| own.end).max().unwrap_or(0);
    // Headers can name the same bytes any number of times.
    let (mut survey, mut allowance) = (Survey::default(), 2 * elf.stored_bytes + PIECE_BYTES);
    let mut read = |range: Range<u64>| {
        let bytes = elf.read(range.start, (range.end - range.start).min(allowance));
        allowance -= bytes.len() as u64;
        bytes
    };
    for section in sections {
        let code = read(section.clone());
        let end = section.start + code.len() as u64;
        let inner = within(&starts, section.start.saturating_add(1)..end).iter().copied();
        for (start, end) in [section.start].into_iter().chain(inner.clone()).zip(inner.chain([end]))
        {
            let own = &code[(start - section.start) as usize..(end - section.start) as usize];
            survey.add_function(own, start, &all_code, &starts);
        }
    }
    for (segment, _) in elf.stored_segments() {
        let starts =
            (segment.start.saturating_add(7) & !7..segment.end).step_by(PIECE_BYTES as usize);
        let pieces =
            starts.map(|start| read(start..segment.end.min(start.saturating_add(PIECE_BYTES))));
        pieces
            .take_while(|piece| !piece.is_empty())
            .for_each(|piece| survey.add_data(&piece, &all_code));
    }
    survey.finish(&ends)
}
