//! Checks that all code in the binary may be passed on under sonde's own permissive terms.

use std::iter::Peekable;

use anyhow::{Result, ensure};

use crate::linked;
use crate::workspace::Workspace;

/// These ask for no more than a notice, which `cargo xtask dist` puts in the packages.
const PERMISSIVE: [&str; 11] = [
    "0BSD",
    "Apache-2.0",
    "BSD-2-Clause",
    "BSD-3-Clause",
    "BSL-1.0",
    "ISC",
    "MIT",
    "MIT-0",
    "Unicode-3.0",
    "Unlicense",
    "Zlib",
];

pub fn check(workspace: &Workspace) -> Result<()> {
    let crates = linked::crates(workspace)?;
    let refused = crates.iter().filter(|linked| !is_permissive(&linked.licence));
    let refused: Vec<_> =
        refused.map(|each| format!("{} {}: {:?}", each.name, each.version, each.licence)).collect();
    ensure!(
        refused.is_empty(),
        "these crates are linked into sonde, and their licences are not on the list in {}:\n{}",
        file!(),
        refused.join("\n")
    );
    eprintln!("all {} linked crates are under permissive licences", crates.len());
    Ok(())
}

/// Whether permissive licences alone can satisfy an SPDX expression. Older crates write `/` for OR.
fn is_permissive(expression: &str) -> bool {
    let spaced = expression.replace('/', " OR ").replace('(', " ( ").replace(')', " ) ");
    let mut words = spaced.split_whitespace().peekable();
    alternatives(&mut words) == Some(true) && words.next().is_none()
}

/// Reads `A OR B AND C`, in which AND binds tighter. `None` means that the expression is malformed.
fn alternatives<'a>(words: &mut Peekable<impl Iterator<Item = &'a str>>) -> Option<bool> {
    let (mut any, mut all) = (false, true);
    loop {
        all &= match words.next()? {
            "(" => alternatives(words).filter(|_| words.next() == Some(")"))?,
            name => PERMISSIVE.contains(&name),
        };
        // An exception only adds permissions.
        if words.next_if_eq(&"WITH").is_some() {
            words.next()?;
        }
        match words.next_if(|&word| word == "AND" || word == "OR") {
            Some("AND") => {}
            Some(_) => (any, all) = (any || all, true),
            None => return Some(any || all),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_permissive_choice_is_enough() {
        for expression in [
            "MIT",
            "MIT/Apache-2.0",
            "MIT OR Apache-2.0 OR LGPL-2.1-or-later",
            "GPL-2.0-only AND MIT OR Zlib",
            "(MIT OR GPL-2.0-only) AND Unicode-3.0",
            "Apache-2.0 WITH LLVM-exception",
        ] {
            assert!(is_permissive(expression), "{expression}");
        }
    }

    #[test]
    fn copyleft_that_cannot_be_avoided_is_refused() {
        for expression in [
            "LGPL-2.1-or-later",
            "MIT AND MPL-2.0",
            "(MIT OR Apache-2.0) AND GPL-2.0-only",
            "GPL-3.0-only WITH GCC-exception-3.1",
        ] {
            assert!(!is_permissive(expression), "{expression}");
        }
    }

    #[test]
    fn a_missing_or_malformed_licence_is_refused() {
        for expression in ["", "MIT OR", "(MIT", "MIT)", "MIT GPL-2.0-only"] {
            assert!(!is_permissive(expression), "{expression}");
        }
    }
}
