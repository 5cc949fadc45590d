//! Which patches some functions get.

use super::*;

const ENTRY: u64 = 0x1010;
const PUSH_RBX: &[u8] = &[0x53];
const RBX_FROM_RDI: &[u8] = &[0x48, 0x89, 0xfb];
const CLEAR_EAX: &[u8] = &[0x31, 0xc0];
const LOAD_FAR_FIELD: &[u8] = &[0x48, 0x8b, 0x87, 0, 1, 0, 0];
const DECREMENT: &[u8] = &[0xff, 0xcf];
const CALL: &[u8] = &[0xe8, 0, 0x10, 0, 0];
const RET: &[u8] = &[0xc3];
const PADDING: &[u8] = &[0xcc; 8];

struct Text(Vec<u8>);

impl Binary for Text {
    fn read(&self, address: u64, length: u64) -> Vec<u8> {
        let rest = self.0.get(address.wrapping_sub(ENTRY) as usize..).unwrap_or_default();
        rest.iter().copied().take(length as usize).collect()
    }

    fn section_range(&self, _: &str) -> Option<Range<u64>> {
        None
    }
}

/// These are the offsets of what a patch replaces and of its jump, the depth of the stack, and whether it can go
/// in while threads run.
type Patch = (Range<u64>, u64, u32, bool);

/// Plans the first of two functions that follow each other.
fn planned(first: &[&[u8]], second: &[&[u8]]) -> Option<Vec<Patch>> {
    let end = ENTRY
        + first.iter().filter(|&&part| part != PADDING).map(|part| part.len() as u64).sum::<u64>();
    let (first, second) = (first.concat(), second.concat());
    let (starts, mut survey) = ([ENTRY, ENTRY + first.len() as u64], Survey::default());
    survey.add_function(&first, starts[0], &(0..0), &starts);
    survey.add_function(&second, starts[1], &(0..0), &starts);
    let (text, survey) = (Text([first, second].concat()), survey.finish(&[end]));
    let counts =
        Planner::new(&text, &survey, [].iter()).counts(&(starts[0]..starts[1]), false, None)?;
    let describe = |Count { site, .. }: Count| {
        let replaced = site.address - ENTRY..site.end() - ENTRY;
        (replaced, site.jump_address - ENTRY, site.frame_bytes, !site.needs_idle_code)
    };
    Some(counts.into_iter().map(describe).collect())
}

#[test]
fn a_call_is_a_site_and_a_load_that_may_fault_is_the_second_choice() {
    assert_eq!(
        planned(&[PUSH_RBX, LOAD_FAR_FIELD, CALL, RET], &[]),
        Some(vec![(8..13, 8, 8, true)])
    );
    assert_eq!(planned(&[LOAD_FAR_FIELD, RET], &[]), Some(vec![(0..7, 1, 0, true)]));
}

#[test]
fn a_short_function_needs_the_padding_after_it() {
    assert_eq!(planned(&[CLEAR_EAX, RET, PADDING], &[]), Some(vec![(2..7, 2, 0, true)]));
    assert_eq!(planned(&[CLEAR_EAX, RET], &[RET]), None);
}

#[test]
fn short_instructions_are_replaced_together_unless_another_function_jumps_between_them() {
    let code = [RBX_FROM_RDI, CLEAR_EAX, &[0x74, 0], RET];
    assert_eq!(planned(&code, &[RET]), Some(vec![(0..5, 0, 0, false)]));
    let past_the_first: &[u8] = &[0xeb, -7i8 as u8];
    assert_eq!(planned(&code, &[past_the_first]), None);
    let padded = [&code[..], &[PADDING]].concat();
    assert_eq!(planned(&padded, &[&[0xeb, -15i8 as u8]]), Some(vec![(0..3, 8, 0, true)]));
}

#[test]
fn a_loop_to_the_entry_is_moved_whole_or_else_subtracted() {
    let back = |bytes: u8| [0x75, bytes.wrapping_neg()];
    assert_eq!(planned(&[DECREMENT, &back(4), RET], &[]), Some(vec![(0..5, 0, 0, false)]));
    let both = vec![(0..5, 0, 0, true), (7..9, 10, 0, true)];
    assert_eq!(planned(&[CALL, DECREMENT, &back(9), RET, PADDING], &[]), Some(both));
    assert_eq!(planned(&[CALL, DECREMENT, &back(9), RET], &[]), None);
}
