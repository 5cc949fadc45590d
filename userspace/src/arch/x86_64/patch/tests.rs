//! Which sites some functions have.

use super::*;

const ENTRY: u64 = 0x1000;
const PUSH_RBX: &[u8] = &[0x53];
const PUSH_R15: &[u8] = &[0x41, 0x57];
const RBX_FROM_RDI: &[u8] = &[0x48, 0x89, 0xfb];
const CLEAR_ESI: &[u8] = &[0x31, 0xf6];
const SUB_RSP_24: &[u8] = &[0x48, 0x83, 0xec, 0x18];
const LOAD_RAX: &[u8] = &[0x48, 0x8b, 0x05, 0, 0x10, 0, 0];
const CALL: &[u8] = &[0xe8, 0, 0x10, 0, 0];
const RET: &[u8] = &[0xc3];
const NOP_6: &[u8] = &[0x66, 0x0f, 0x1f, 0x44, 0, 0];

fn with<T>(parts: &[&[u8]], entry: u64, find: impl Fn(&Function) -> T) -> T {
    let code = parts.concat();
    find(&Function::decode(&code, entry, code.len() as u64))
}

#[test]
fn a_long_instruction_keeps_its_prefix_and_knows_what_to_undo() {
    let parts = [PUSH_RBX, RBX_FROM_RDI, SUB_RSP_24, LOAD_RAX, RET];
    let site = with(&parts, ENTRY, |function| function.long_site()).unwrap();
    assert_eq!((site.address, site.jump_address), (ENTRY + 8, ENTRY + 9));
    assert_eq!((site.frame_bytes, site.saved), (32, vec![(Register::RBX, 24)]));
}

#[test]
fn what_cannot_be_undone_ends_the_search() {
    let store_in_red_zone: &[u8] = &[0x48, 0x89, 0x7c, 0x24, 0xf8];
    let store_through_argument: &[u8] = &[0x48, 0x89, 0x07];
    let add_to_eax: &[u8] = &[0x01, 0xf8];
    for before in
        [CLEAR_ESI, RBX_FROM_RDI, store_in_red_zone, store_through_argument, add_to_eax, CALL]
    {
        let site = with(&[before, LOAD_RAX, RET], ENTRY, |function| function.long_site());
        assert!(site.is_none_or(|site| site.address == ENTRY), "{before:x?}");
    }
}

#[test]
fn a_branch_after_a_comparison_is_a_site_whose_prologue_is_redone() {
    let (test_rdi, jump_if_zero): (&[u8], &[u8]) = (&[0x48, 0x85, 0xff], &[0x0f, 0x84, 1, 0, 0, 0]);
    let site = with(&[test_rdi, jump_if_zero, RET, RET], ENTRY, |function| function.long_site());
    assert_eq!(site.map(|site| (site.address, site.is_redone)), Some((ENTRY + 3, true)));
}

#[test]
fn no_patch_spans_two_cache_lines_or_lies_in_a_loop() {
    assert_eq!(with(&[LOAD_RAX, RET], ENTRY + 61, |function| function.long_site()), None);
    let back_to_load: &[u8] = &[0x75, 0xf7];
    assert_eq!(
        with(&[PUSH_RBX, LOAD_RAX, back_to_load], ENTRY, |function| function.long_site()),
        None
    );
}

#[test]
fn a_function_that_starts_with_a_call_has_two_other_sites() {
    let parts = [PUSH_R15, PUSH_RBX, RBX_FROM_RDI, CALL, RET];
    assert_eq!(with(&parts, ENTRY, |function| function.long_site()), None);
    let idle = with(&parts, ENTRY, |function| function.idle_site()).unwrap();
    assert_eq!((idle.address, idle.end(), idle.needs_idle_code), (ENTRY, ENTRY + 6, true));

    let padding = dead_padding(&[NOP_6, RET, NOP_6].concat(), ENTRY - 13);
    assert_eq!((padding.len(), padding[0].clone()), (1, ENTRY - 6..ENTRY));
    let short = with(&parts, ENTRY, |function| function.short_site(&padding)).unwrap();
    assert_eq!((short.address, short.short_jump()), (ENTRY + 3, Some([0xeb, -11i8 as u8])));
}
