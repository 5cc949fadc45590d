//! What the cases share. Nothing here links to sonde: it is tested through its command line.

mod batches;
mod browser;
mod edges;
pub mod image;
mod isolation;
pub mod ledger;
pub mod machine;
mod mpi;
mod once;
mod probes;
mod process;
mod record;
mod report;
pub mod runner;
mod scratch;
mod suite;
pub mod user;
mod waiting;
mod workload;

pub use batches::Batches;
pub use browser::Browser;
pub use edges::Edge;
pub use mpi::Mpi;
pub use probes::{FALLBACK, Probes};
pub use process::{Outcome, Run, Running, collectors, family, state};
pub use record::{PROFILE, record_words};
pub use report::{Report, Row};
pub use scratch::Scratch;
pub use suite::{Needs, Place, Skip, Suite};
pub use user::User;
pub use waiting::{eventually, retry};
pub use workload::{Workload, line_of, source};
