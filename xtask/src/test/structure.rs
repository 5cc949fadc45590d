//! Checks the shape of the source: imports point one way, and no file is long.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::workspace::Workspace;

const MAX_LINES: usize = 380;

const LAYERED: &str = "userspace/src";

/// The top-level modules of [`LAYERED`]. Each may use only those after it.
const LAYERS: [&str; 15] = [
    "properties",
    "cli",
    "session",
    "collect",
    "console",
    "render",
    "costs",
    "cache",
    "target",
    "analyze",
    "store",
    "symbols",
    "profile",
    "kernel",
    "arch",
];

pub fn check_lengths(workspace: &Workspace) -> Result<()> {
    let mut faults = Vec::new();
    for path in rust_files(&workspace.root)? {
        let lines = fs::read_to_string(&path)?.lines().count();
        if lines > MAX_LINES {
            faults
                .push(format!("{}: {lines} lines", path.strip_prefix(&workspace.root)?.display()));
        }
    }
    ensure!(faults.is_empty(), "a file may have {MAX_LINES} lines:\n{}", faults.join("\n"));
    Ok(())
}

pub fn check_imports(workspace: &Workspace) -> Result<()> {
    let (root, mut faults) = (workspace.root.join(LAYERED), Vec::new());
    for path in rust_files(&root)? {
        let name = path.strip_prefix(&root)?;
        for (line, used) in upward_imports(name, &fs::read_to_string(&path)?)? {
            faults.push(format!("{LAYERED}/{}:{line} uses {used}", name.display()));
        }
    }
    ensure!(
        faults.is_empty(),
        "a module may use only those after it in: {}\n{}",
        LAYERS.join(", "),
        faults.join("\n")
    );
    Ok(())
}

/// The Rust files under `folder`, without those in hidden folders and in cargo's own.
fn rust_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let (path, is_hidden) =
            (entry.path(), entry.file_name().to_string_lossy().starts_with('.'));
        // A module may be named `target` too, but it has no manifest beside it.
        let is_output = path.join("CACHEDIR.TAG").exists()
            || path.ends_with("target") && folder.join("Cargo.toml").exists();
        if entry.file_type()?.is_dir() && !is_hidden && !is_output {
            files.extend(rust_files(&path)?);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}

/// The line and the module of each path in `source` that leads to an earlier layer. `file` is its
/// name within [`LAYERED`].
fn upward_imports(file: &Path, source: &str) -> Result<Vec<(usize, &'static str)>> {
    let file = file.with_extension("");
    let modules: Vec<_> = file.iter().filter(|&part| part != "mod").collect();
    let Some(&own) = modules.first().filter(|&&own| own != "lib" && own != "main") else {
        return Ok(Vec::new());
    };
    let rank = LAYERS.iter().position(|layer| own == *layer);
    let rank = rank.with_context(|| format!("give {} a place in {}", own.display(), file!()))?;

    let uncommented =
        source.lines().map(|line| if line.trim_start().starts_with("//") { "" } else { line });
    let code = Vec::from_iter(uncommented).join("\n");
    let tests_start = code.find("\nmod tests {").unwrap_or(code.len());
    let mut found = Vec::new();
    for (at, keyword) in code.match_indices("crate::").chain(code.match_indices("super::")) {
        let is_start = !code[..at].ends_with(|letter| letter == ':' || is_in_name(letter));
        let to_root = match keyword {
            "super::" => keyword.repeat(modules.len() + usize::from(at > tests_start)),
            _ => keyword.to_owned(),
        };
        let Some(rest) = code[at..].strip_prefix(&to_root).filter(|_| is_start) else { continue };
        let (line, names) = (code[..at].matches('\n').count() + 1, first_segments(rest));
        let earlier = LAYERS[..rank].iter().filter(|layer| names.contains(layer));
        found.extend(earlier.map(|&layer| (line, layer)));
    }
    found.sort_unstable();
    Ok(found)
}

/// The first name of the path that starts `text`, or of each path in a group such as `{a::b, c}`.
fn first_segments(text: &str) -> Vec<&str> {
    let name_at = |at: usize| text[at..].trim_start().split(|letter| !is_in_name(letter)).next();
    let (mut names, mut depth) = (Vec::from_iter(name_at(0)), 0);
    for (at, letter) in text.char_indices() {
        depth += i32::from(letter == '{') - i32::from(letter == '}');
        match (depth, letter) {
            (..=0, _) => break,
            (1, '{' | ',') => names.extend(name_at(at + 1)),
            _ => {}
        }
    }
    names
}

fn is_in_name(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

#[cfg(test)]
mod tests {
    use super::*;

    fn upward(file: &str, source: &str) -> Vec<(usize, &'static str)> {
        upward_imports(Path::new(file), source).unwrap()
    }

    #[test]
    fn a_module_may_use_itself_and_later_ones() {
        let source = "use crate::store::file;\nuse crate::kernel::cli;\nuse super::render;";
        assert_eq!(upward("store/output.rs", source), []);
    }

    #[test]
    fn an_earlier_module_is_found_in_every_form_of_path() {
        let source = "use crate::cli::show;\n\
                      use crate::{\n    arch::{cache, x},\n    render,\n};\n\
                      fn f() { crate::session::run(); }\n\
                      use super::super::collect::Recorder;";
        let found = [(1, "cli"), (2, "render"), (6, "session"), (7, "collect")];
        assert_eq!(upward("store/output.rs", source), found);
        assert_eq!(upward("store/mod.rs", "use super::cli;"), [(1, "cli")]);
    }

    #[test]
    fn comments_and_a_test_modules_parent_do_not_count() {
        let source = "/// See [`crate::cli`].\nmod tests {\n    use super::cache;\n}";
        assert_eq!(upward("arch/mod.rs", source), []);
    }

    #[test]
    fn a_new_module_needs_a_place() {
        assert!(upward_imports(Path::new("novel/mod.rs"), "").is_err());
    }
}
