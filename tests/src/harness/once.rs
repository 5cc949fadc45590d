//! Lets the cases that check the same run share it.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::{Run, Scratch, machine};

/// The file in which a shared run's standard output is kept.
const PRINTED: &str = "stdout";

impl Scratch {
    /// Runs `command` to success in this folder, and returns what it printed. If another case has
    /// run the same command line with the same variables, this folder gets the files of that run
    /// instead.
    ///
    /// The command must need nothing from this folder. The cases that share a run should have the
    /// same turn, since any of them may be the one that makes it.
    pub fn run_once(&self, command: &mut Command) -> Result<String> {
        let mut hasher = DefaultHasher::new();
        command.get_args().for_each(|word| word.hash(&mut hasher));
        let settings =
            command.get_envs().filter(|&(_, value)| value != Some(self.folder().as_os_str()));
        settings.for_each(|setting| setting.hash(&mut hasher));
        let kept = machine::shared()?.join(format!("{:016x}", hasher.finish()));
        let lock = File::create(kept.with_extension("lock"))?;
        lock.lock()?;
        // The output is stored last, so it marks a whole copy.
        if let Ok(printed) = fs::read_to_string(kept.join(PRINTED)) {
            copy_files(&kept, self.folder())?;
            return Ok(printed);
        }
        let printed = command.succeed()?.stdout;
        fs::create_dir_all(&kept)?;
        copy_files(self.folder(), &kept)?;
        fs::write(kept.join(PRINTED), &printed)?;
        Ok(printed)
    }
}

fn copy_files(from: &Path, to: &Path) -> Result<()> {
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        if entry.file_type()?.is_file() {
            fs::copy(entry.path(), to.join(entry.file_name()))?;
        }
    }
    Ok(())
}
