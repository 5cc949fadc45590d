//! Writes cells and names for people to read, and makes them safe for a terminal.

use crate::analyze::amount;
pub use crate::analyze::amount::count;
use crate::analyze::columns::Unit;
use crate::analyze::table::Cell;

/// Tells whether a terminal acts on this character, or reorders the text around it.
pub fn is_terminal_control(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Escapes every character of `text` that a terminal would act on.
pub fn inert(text: &str) -> String {
    let escape = |letter: char| match is_terminal_control(letter) {
        true => letter.escape_default().collect(),
        false => String::from(letter),
    };
    text.chars().map(escape).collect()
}

pub fn cell(cell: &Cell, unit: Unit) -> String {
    let number = match *cell {
        Cell::Null => return "-".into(),
        Cell::Flag(value) => return if value { "yes" } else { "no" }.into(),
        Cell::Text(ref text) => return inert(text),
        Cell::Integer(value) if unit == Unit::Count => return count(value),
        Cell::Integer(value) if unit == Unit::Address => return format!("{value:#x}"),
        Cell::Integer(value) if unit == Unit::Plain => return value.to_string(),
        Cell::Integer(value) => value as f64,
        Cell::Real(value) => value,
    };
    match unit {
        Unit::Nanoseconds => amount::time(number),
        Unit::Seconds => amount::time(number * 1e9),
        Unit::Bytes => amount::bytes(number),
        Unit::Percent => format!("{number:.1}%"),
        _ => format!("{number:.2}"),
    }
}

/// Shortens a function's name to at most `width` letters. It drops parameters and template
/// arguments first, and then the start of the name.
pub fn shortened(name: &str, width: usize) -> String {
    if name.chars().count() <= width {
        return name.to_owned();
    }
    let name = name.replace("(anonymous namespace)::", "");
    let (mut short, mut depth) = (String::new(), 0usize);
    for letter in name.chars() {
        let is_operator =
            depth == 0 && short.trim_end_matches(['<', '>', '(', '-']).ends_with("operator");
        match letter {
            // Rust writes a method as `<Type as Trait>::name`.
            '<' | '(' if !is_operator && !short.is_empty() => depth += 1,
            '>' | ')' if depth > 0 => depth -= 1,
            _ if depth == 0 => short.push(letter),
            _ => {}
        }
    }
    let short = short.trim_end_matches(" const");
    match short.chars().count().checked_sub(width) {
        None | Some(0) => short.to_owned(),
        Some(excess) => "..".chars().chain(short.chars().skip(excess + 2)).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_have_three_digits_and_a_unit() {
        let time = |value| cell(&Cell::Integer(value), Unit::Nanoseconds);
        assert_eq!(
            [0, 999, 1234, 999_600, 45_600_000].map(time),
            ["0 ns", "999 ns", "1.23 us", "1.00 ms", "45.6 ms"]
        );
        assert_eq!(time(7_200_000_000_000), "7200 s");
        assert_eq!(cell(&Cell::Integer(3 << 20), Unit::Bytes), "3.00 MiB");
        assert_eq!(count(4_005_060), "4,005,060");
    }

    #[test]
    fn escapes_and_newlines_are_shown_not_obeyed() {
        assert_eq!(inert("a\x1b[2J\n\u{9b}é\u{202e}"), r"a\u{1b}[2J\n\u{9b}é\u{202e}");
    }

    #[test]
    fn long_names_keep_their_end() {
        let name = "grid::Halo<std::vector<int> >::swap(int, double (*)(int)) const";
        assert_eq!(shortened(name, 30), "grid::Halo::swap");
        assert_eq!(shortened(name, 12), "..Halo::swap");
        assert_eq!(shortened("Set::operator()(int, int, int)", 20), "Set::operator()");
    }
}
