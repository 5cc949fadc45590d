//! Gives each source file one name, whichever way the compiler has come to it.

use std::path::{Component, Path, PathBuf};

/// `real_path` follows the links of a file that exists. Only so can `link/..` be read rightly; for a file that
/// is not there, its name is all that is known.
pub fn resolve(path: &str, real_path: impl FnOnce(&Path) -> Option<PathBuf>) -> String {
    let path = Path::new(path);
    let real = path.is_absolute().then(|| real_path(path)).flatten();
    real.unwrap_or_else(|| without_detours(path)).to_string_lossy().into_owned()
}

fn without_detours(path: &Path) -> PathBuf {
    let mut kept = PathBuf::new();
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir if kept.file_name().is_some() => drop(kept.pop()),
            _ => kept.push(part),
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_file_is_resolved_by_its_name() {
        let paths = ["/src/a/../inc/./x.h", "./nptl/../io//read.c", "../../x.h", "a/../../x.h"];
        let expected = ["/src/inc/x.h", "io/read.c", "../../x.h", "../x.h"];
        assert_eq!(paths.map(|path| resolve(path, |_| None)), expected);
    }
}
