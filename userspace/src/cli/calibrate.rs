//! `sonde calibrate`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::cache;
use crate::cache::plan::{Options, Plan};
use crate::console::{say, show_progress};
use crate::costs::calibrate::calibrate;
use crate::costs::pricing::calibrated_table;
use crate::store::output::{DEFAULT_MODE, Output};
use crate::target::user::User;

#[derive(clap::Args)]
pub struct Arguments {
    /// Save the table here, and not where later runs find it
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    let user = User::behind_sudo();
    let path = match &arguments.output {
        Some(path) => path.clone(),
        None => {
            // The table goes into the user's home, so the user must own it, and not root.
            if let Some(user) = &user {
                user.assume()?;
            }
            let path = calibrated_table(user.as_ref())
                .context("there is no home directory; name a file with -o")?;
            if let Some(folder) = path.parent() {
                std::fs::create_dir_all(folder)
                    .with_context(|| format!("cannot write {}", path.display()))?;
            }
            path
        }
    };
    let output = Output::check(&path, DEFAULT_MODE)?;
    let options = Options {
        max_size: None,
        cache_sizes: Vec::new(),
        threads: 1,
        points: 3,
        repetitions: 7,
        pages_per_block: vec![512],
        event: None,
    };
    let mut plan = Plan::new(&options)?;
    plan.walks.truncate(1);
    let cache = cache::run(&plan, &show_progress)?;
    let costs = calibrate(&plan, &cache)?;
    if let Some(warning) = cache.interference_warning() {
        say(&warning);
    }
    output.write(|out| write!(out, "{costs}"))?;
    write!(io::stdout(), "{costs}")?;
    say(&format!("saved as {}", path.display()));
    Ok(0)
}
