//! Names code once more, with the debug files that have been fetched for it.

use std::path::PathBuf;
use std::sync::Arc;

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use super::Symbolizer;
use crate::collect::aggregate::locations::Frame;
use crate::profile::Id;
use crate::profile::code::Location;
use crate::target::modules::Module;

#[derive(Debug, Serialize, Deserialize)]
pub struct WantedFile {
    /// This is in hexadecimal digits.
    pub build_id: String,
    /// This is the name of the binary that needs the file.
    pub name: String,
}

/// The locations in binaries that have no debug information here.
pub(super) struct Lacking {
    cache: PathBuf,
    /// Each location comes with its address.
    locations: HashMap<Arc<Module>, Vec<(Id<Location>, u64)>>,
}

impl Lacking {
    pub fn add(&mut self, id: Id<Location>, frame: &Frame) {
        if let Frame::Native { module, address } = frame
            && (self.locations.contains_key(module) || module.lacks_debug_file())
        {
            self.locations.entry(module.clone()).or_default().push((id, *address));
        }
    }
}

impl Symbolizer {
    /// Debug files can be fetched into `cache` at the end. This must come before any frame.
    pub fn expect_debug_files(&mut self, cache: PathBuf) {
        self.lacking = Some(Lacking { cache, locations: HashMap::new() });
    }

    pub fn lacks_debug_files(&self) -> bool {
        self.lacking.as_ref().is_some_and(|lacking| !lacking.locations.is_empty())
    }

    /// `fetch` returns once the cache has what can be had.
    pub fn fetch_debug_files(&mut self, mut fetch: impl FnMut(Vec<WantedFile>)) {
        let Some(Lacking { cache, locations }) = self.lacking.take() else { return };
        let wanted = |module: &Module, id: Option<String>| {
            Some(WantedFile { build_id: id?, name: module.file_name() })
        };
        fetch(locations.keys().filter_map(|module| wanted(module, module.build_id())).collect());
        let again = |(old, locations): (Arc<Module>, _)| {
            Some((Arc::new(old.with_cache(&cache)?), locations))
        };
        let mut found: Vec<(_, Vec<_>)> = locations.into_iter().filter_map(again).collect();
        found.retain(|(module, _)| !module.lacks_debug_file());
        // A debug file may need another, in which dwz has put what it shares with others.
        fetch(
            found
                .iter()
                .filter_map(|(module, _)| wanted(module, module.lacking_supplement()))
                .collect(),
        );
        let mut frames = Vec::new();
        for (module, locations) in found {
            self.binaries.remove(&module.id);
            let frame = |address| Frame::Native { module: module.clone(), address };
            frames.extend(locations.into_iter().map(|(id, address)| (id, frame(address))));
        }
        self.locate_again(frames);
    }
}
