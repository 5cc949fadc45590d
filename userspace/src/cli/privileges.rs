//! The flag that says whether sudo may be called.

use crate::collect::request::Privileges;

#[derive(clap::Args)]
pub struct Flag {
    /// Whether to get root through sudo, which gives the most
    #[arg(
        long,
        value_name = "WHEN",
        env = "SONDE_PRIVILEGES",
        default_value = "auto",
        ignore_case = true
    )]
    pub privileges: Privileges,
}
