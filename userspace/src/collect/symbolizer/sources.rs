//! Notes which version of each source file the target's code comes from.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, SystemTime};

use sonde_common::task::Pid;

use super::Symbolizer;
use crate::collect::aggregate::locations::Frame;
use crate::collect::request::{Client, Request};
use crate::kernel::proc::age_ns;
use crate::profile::Id;
use crate::profile::code::{Location, SourceFile};
use crate::target::running::Target;
use crate::target::source_file::SourceReader;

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
        Self {
            reader: SourceReader::new(client.user.clone()),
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
