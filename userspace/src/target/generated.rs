//! Finds the [perf map](crate::symbols::perf_map) of a process that has generated code.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use sonde_common::task::Pid;

use super::user::{self, User};
use crate::kernel::proc;

/// A larger map is not read.
pub const MAX_MAP_BYTES: u64 = 1 << 30;

/// What must be known of the process once it has gone.
pub struct Generator {
    pid: Pid,
    /// This is the id that the process knows itself by.
    inner_id: u32,
    uids: Vec<u32>,
    started: SystemTime,
}

impl Generator {
    pub fn of(pid: Pid) -> Option<Self> {
        // Neither the age nor a file's time is exact.
        const SLACK: Duration = Duration::from_secs(2);
        let (status, age) = (proc::status(pid)?, Duration::from_nanos(proc::age_ns(pid)?));
        let (inner_id, started) =
            (*status.inner_ids.last()?, SystemTime::now().checked_sub(age + SLACK)?);
        Some(Self { pid, inner_id, uids: status.uids, started })
    }

    /// Opens the map with the rights of `user`. Anyone can write to `/tmp`, and nobody removes old maps, so
    /// one that has another owner or is older than the process is passed over.
    pub fn open_map(&self, user: Option<&User>) -> Option<File> {
        let name = format!("tmp/perf-{}.map", self.inner_id);
        let own_root = format!("/proc/{}/root", self.pid.0);
        let is_its = |file: &fs::Metadata| {
            self.uids.contains(&file.uid())
                && file.modified().is_ok_and(|time| time >= self.started)
        };
        let roots = [Some(&*own_root), (self.inner_id == self.pid.0).then_some("/")];
        let open = |root| user::open(&Path::new(root).join(&name), user).ok();
        let mut files = roots.into_iter().flatten().filter_map(open);
        files.find(|file| file.metadata().is_ok_and(|file| is_its(&file)))
    }
}

/// Reads a map, unless it is larger than [`MAX_MAP_BYTES`].
pub fn read_map(file: File) -> Option<Vec<u8>> {
    let (length, mut bytes) = (file.metadata().ok()?.len(), Vec::new());
    (length <= MAX_MAP_BYTES).then(|| file.take(length).read_to_end(&mut bytes).ok())??;
    Some(bytes)
}
