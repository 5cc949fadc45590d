//! The oldest glibc that a binary runs on.

use std::fmt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::Run;

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Version(pub u32, pub u32);

impl fmt::Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.0, self.1)
    }
}

pub fn needed_by(binary: &Path) -> Result<Version> {
    let listing = Command::new("readelf").arg("--version-info").arg(binary).read()?;
    newest(&listing).with_context(|| format!("{} does not link to glibc", binary.display()))
}

fn newest(listing: &str) -> Option<Version> {
    let versions = listing.split_whitespace().filter_map(|word| {
        let mut numbers = word.strip_prefix("GLIBC_")?.split('.').map(str::parse);
        Some(Version(numbers.next()?.ok()?, numbers.next()?.ok()?))
    });
    versions.max()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_as_numbers_and_only_glibc_counts() {
        let listing = "Name: GLIBC_2.3.4  Name: GLIBC_2.28  Name: GLIBC_2.9  Name: GCC_4.2.0";
        assert_eq!(newest(listing), Some(Version(2, 28)));
        assert_eq!(newest("No version information found in this file."), None);
    }
}
