//! `sonde cache`.

use std::path::PathBuf;

use anyhow::Result;

use super::tables::{TableOptions, offer};
use crate::analyze::TableId;
use crate::cache::plan::{Options, Plan};
use crate::cache::{self, node_latencies};
use crate::console::{say, show_progress};
use crate::profile::Profile;
use crate::profile::cache::Cache;
use crate::render::cache::{papi, papi_name};
use crate::store::output::{DEFAULT_MODE, Output};

const TABLES: &[TableId] = &[TableId::CachePoints, TableId::CacheLevels, TableId::CacheNodes];

#[derive(clap::Args)]
#[command(mut_arg("table", offer(TABLES)))]
pub struct Arguments {
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    show: TableOptions<TableId>,
    /// Also write PAPI's EVENT.data.reads and EVENT.data.writes into this directory
    #[arg(long, value_name = "DIR")]
    papi: Option<PathBuf>,
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    let presenter = arguments.show.check(TABLES, &[])?;
    let plan = Plan::new(&arguments.options)?;
    let named =
        Cache { event: plan.event.as_ref().map(|event| event.name.clone()), ..Cache::default() };
    let kernels =
        arguments.papi.iter().flat_map(|folder| [false, true].map(|writes| (folder, writes)));
    let file = |(folder, writes): (&PathBuf, bool)| {
        Ok((Output::check(&folder.join(papi_name(&named, writes)), DEFAULT_MODE)?, writes))
    };
    let files = kernels.map(file).collect::<Result<Vec<_>>>()?;

    let cache = Cache { nodes: node_latencies(&plan)?, ..cache::run(&plan, &show_progress)? };
    if let Some(warning) = cache.interference_warning() {
        say(&warning);
    }
    files.into_iter().try_for_each(|(file, writes)| file.write(|out| papi(&cache, writes, out)))?;
    presenter.show(&Profile { cache, ..Profile::default() })
}
