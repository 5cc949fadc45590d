//! Downloaded tools, kept for each user so that they outlive a checkout and `cargo clean`.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};

use crate::workspace::make_folder;

/// Where the entry `name` is, or would be.
pub fn path(name: &str) -> Result<PathBuf> {
    Ok(root()?.join(name))
}

/// Returns the folder `name`. If it is missing, `fill` first fills an empty one.
///
/// The folder gets its name only once it is whole, so an interrupted run leaves no broken entry.
pub fn entry(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let entry = path(name)?;
    if entry.exists() {
        return Ok(entry);
    }
    let draft = scratch()?;
    fill(draft.path())?;
    match fs::rename(draft.path(), &entry) {
        // Another run may have made the same entry meanwhile.
        Err(error) if !entry.exists() => {
            Err(error).with_context(|| format!("cannot create {}", entry.display()))
        }
        _ => Ok(entry),
    }
}

/// A temporary folder on the cache's file system: files move from it without a copy.
pub fn scratch() -> Result<tempfile::TempDir> {
    let root = root()?;
    tempfile::tempdir_in(&root).with_context(|| format!("cannot write in {}", root.display()))
}

fn root() -> Result<PathBuf> {
    let caches = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|path| path.is_absolute())
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("there is no folder for downloads; set HOME or XDG_CACHE_HOME")?;
    make_folder(&caches.join("sonde-xtask"))
}
