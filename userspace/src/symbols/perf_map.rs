//! Reads a perf map, the file in which a runtime names the code that it generates.
//!
//! Each line has an address and a size, both in hexadecimal, and then a name.

use std::collections::BTreeSet;
use std::ops::Range;

use hashbrown::HashMap;

use super::elf::MAX_NAME_BYTES;

/// Names those of `addresses` that the map covers. If an address was used again, its last name holds.
pub fn names(map: &[u8], addresses: &[u64]) -> HashMap<u64, String> {
    let (mut unnamed, mut names) = (BTreeSet::from_iter(addresses.iter().copied()), HashMap::new());
    for (code, name) in map.rsplit(|&byte| byte == b'\n').filter_map(entry) {
        let name = String::from_utf8_lossy(&name[..name.len().min(MAX_NAME_BYTES)]);
        names.extend(unnamed.extract_if(code, |_| true).map(|address| (address, name.to_string())));
    }
    names
}

fn entry(line: &[u8]) -> Option<(Range<u64>, &[u8])> {
    let mut rest = line.trim_ascii();
    let mut number = || {
        let (word, after) = rest.split_at(rest.iter().position(u8::is_ascii_whitespace)?);
        rest = after.trim_ascii_start();
        u64::from_str_radix(str::from_utf8(word).ok()?.trim_start_matches("0x"), 16).ok()
    };
    let (start, size) = (number()?, number()?);
    Some((start..start.checked_add(size)?, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_has_its_last_name() {
        let map = b"a title\n100 20 old\n\n0x0000000000000110\t0x10  long Heat.step(int)\r\n\
            ffffffffffffffff 2 wraps\n200 0 empty\n300 10";
        let found = names(map, &[0xff, 0x100, 0x110, 0x11f, 0x120, 0x200, 0x300]);
        let expected =
            [(0x100, "old"), (0x110, "long Heat.step(int)"), (0x11f, "long Heat.step(int)")];
        assert_eq!(found, expected.map(|(address, name)| (address, name.to_owned())).into());
    }
}
