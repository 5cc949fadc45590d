//! `sonde collector`.

use anyhow::Result;

use crate::session::collector;

#[derive(clap::Args)]
pub struct Arguments {
    /// Record only the processes of the user who ran sudo
    #[arg(long, required_unless_present = "whole_machine", conflicts_with = "whole_machine")]
    own: bool,
    /// Record anything
    #[arg(long)]
    whole_machine: bool,
    /// The name of the socket
    name: String,
    /// Standard input is that socket
    #[arg(long)]
    listening: bool,
}

pub async fn run(arguments: &Arguments) -> Result<u8> {
    collector::run(&arguments.name, arguments.whole_machine, arguments.listening).await
}
