//! `sonde report`.

use anyhow::Result;

use super::inputs::Inputs;
use super::pricing::Prices;
use super::show::Show;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    inputs: Inputs,
    #[command(flatten)]
    show: Show,
    #[command(flatten)]
    prices: Prices,
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    let files = arguments.inputs.files()?;
    for file in &files {
        arguments.show.check(&[], Some(file))?;
    }
    let shower = arguments.show.check(&[], None)?;
    let mut profile = arguments.inputs.load(&files)?;
    arguments.prices.apply(&mut profile.counters.pricing)?;
    shower.show(&profile)
}
