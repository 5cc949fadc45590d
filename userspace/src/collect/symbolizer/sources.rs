//! Notes which version of each source file the target's code comes from.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, SystemTime};

use nix::unistd::Uid;
use sonde_common::task::Pid;

use super::Symbolizer;
use crate::collect::aggregate::locations::Frame;
use crate::collect::request::{Client, Request};
use crate::kernel::proc::{age_ns, owner};
use crate::profile::Id;
use crate::profile::code::{Location, SourceFile};
use crate::target::running::Target;
use crate::target::source_file::SourceReader;
use crate::target::user::User;

pub struct Sources {
    reader: SourceReader,
    keeps_text: bool,
    /// No interpreter of the target has loaded a script before this time.
    started: SystemTime,
    /// A file has the time of its last change. One that cannot be read is `None`.
    files: BTreeMap<Id<String>, Option<(SourceFile, SystemTime)>>,
}

impl Sources {
    pub fn new(request: &Request, client: &Client) -> Self {
        let age_ns = match &request.target {
            Target::Command => None,
            Target::Processes(all) => all.iter().filter_map(|&pid| age_ns(Pid(pid))).max(),
            Target::Cgroup(_) | Target::System => age_ns(Pid(1)),
        };
        // A program may name any file as its source, and a page would then show it. So for another user's
        // program, only what everybody can read counts.
        let uid = client.user.as_ref().map_or_else(Uid::effective, |user| user.uid);
        let is_users = |&pid: &u32| owner(Pid(pid)) == Some(uid.as_raw());
        let is_own = match &request.target {
            Target::Command => true,
            Target::Processes(all) => all.iter().all(is_users),
            Target::Cgroup(_) | Target::System => false,
        };
        Self {
            reader: SourceReader::new(if is_own {
                client.user.clone()
            } else {
                Some(User::NOBODY)
            }),
            keeps_text: request.settings.keep_source,
            started: SystemTime::now() - Duration::from_nanos(age_ns.unwrap_or(0)),
            files: BTreeMap::new(),
        }
    }

    pub(super) fn list(&self) -> Vec<SourceFile> {
        self.files.values().flatten().map(|(file, _)| file.clone()).collect()
    }
}

impl Symbolizer {
    /// This must come before any frame.
    pub fn check_sources(&mut self, sources: Sources) {
        self.sources = Some(sources);
    }

    pub(super) fn note_sources(&mut self, frame: &Frame, location: &Location) {
        let Some(sources) = &mut self.sources else { return };
        let built = match frame {
            Frame::Native { module, .. } => module.modified(),
            _ => Some(sources.started),
        };
        for id in location.frames.iter().filter_map(|frame| frame.file) {
            let path = Path::new(&self.paths.list[id]);
            let entry = sources.files.entry(id).or_insert_with(|| {
                let found = path.is_absolute().then(|| sources.reader.read(path).ok())??;
                let text = (sources.keeps_text && !path.starts_with("/usr")).then_some(found.text);
                let file = SourceFile { path: id, digest: Some(found.digest), text, problem: None };
                Some((file, found.modified))
            });
            if let Some((file, modified)) = entry
                && built < Some(*modified)
            {
                (file.digest, file.text) = (None, None);
            }
        }
    }
}
