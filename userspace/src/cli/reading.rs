//! The options of a report that is for people: the text and the page.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use globset::Glob;

use crate::analyze::routine::Routine;
use crate::analyze::{Analysis, focus};
use crate::profile::Profile;
use crate::render::words::bare;
use crate::target::source_file::SourceReader;
use crate::target::user::User;

const HEADING: &str = "For text and the page";

#[derive(clap::Args, Default, PartialEq)]
pub struct ReadingOptions {
    /// Print every table, whole
    #[arg(long, conflicts_with = "table", help_heading = HEADING)]
    pub all: bool,
    /// Print the source, callers, callees, MPI calls, waits and data of these functions
    #[arg(long, value_name = "GLOB", conflicts_with_all = ["table", "all"], help_heading = HEADING)]
    pub function: Option<String>,
    /// Show the insides of MPI, OpenMP and the C library, and the launcher's processes
    #[arg(long, help_heading = HEADING)]
    internals: bool,
    /// Look for source files under this directory too; repeatable
    #[arg(long, value_name = "DIR", help_heading = HEADING)]
    source_dir: Vec<PathBuf>,
    /// Show no source text
    #[arg(long, conflicts_with = "source_dir", help_heading = HEADING)]
    no_source: bool,
}

impl ReadingOptions {
    pub fn read_sources(&self, profile: &mut Profile) {
        match self.no_source {
            true => profile.code.sources.iter_mut().for_each(|source| source.text = None),
            false => {
                SourceReader::new(User::behind_sudo()).fill(&mut profile.code, &self.source_dir)
            }
        }
    }

    pub fn analysis<'p>(&self, profile: &'p Profile) -> Analysis<'p> {
        if self.internals { Analysis::new(profile) } else { Analysis::folded(profile) }
    }
}

/// A name matches as it is, without its parameters, or without its outer scopes too.
pub fn matching<'a>(analysis: &'a Analysis<'a>, text: &str) -> Result<Vec<Routine>> {
    // A name that was copied from a report may have brackets or stars that are no glob.
    let exact = focus::find(analysis, |name| name == text);
    if !exact.is_empty() && !text.chars().all(|letter| letter.is_alphanumeric() || letter == '_') {
        return Ok(exact);
    }
    let glob = Glob::new(&text.trim().replace("[]", r"\[\]")).context("--function is no glob")?;
    let glob = glob.compile_matcher();
    let found = focus::find(analysis, |name| {
        let bare = bare(name);
        let starts = bare.match_indices([':', '.', ' ']).map(|(at, _)| at + 1);
        glob.is_match(name) || starts.chain([0]).any(|at| glob.is_match(&bare[at..]))
    });
    ensure!(
        !found.is_empty(),
        "no function in the profile matches {text}; `--table functions` lists them"
    );
    Ok(found)
}
