//! `sonde completions` and `sonde man`, both made from the definition of the command line.

use std::io::{self, Write};

use anyhow::Result;
use clap::{Arg, Command};
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

const EXIT_STATUS: &str = "125 if sonde failed. Otherwise 0, except that record exits with its \
    command's status, and diff with 1 past --fail-above.";

#[derive(clap::Args)]
pub struct Completions {
    /// The shell that will read the script
    shell: Shell,
}

pub fn completions(arguments: &Completions, sonde: &Command) -> Result<u8> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut for_users(sonde), "sonde", &mut script);
    io::stdout().write_all(&script)?;
    Ok(0)
}

/// Prints one man page, with a section for each subcommand.
pub fn man(sonde: &Command) -> Result<u8> {
    let mut sonde = for_users(sonde).disable_help_subcommand(true);
    sonde = sonde.mut_subcommands(|command| command.mut_args(name_aliases));
    sonde.build();
    let (mut page, whole) = (Vec::new(), Man::new(sonde.clone()));
    whole.render_title(&mut page)?;
    whole.render_name_section(&mut page)?;
    whole.render_synopsis_section(&mut page)?;
    for command in sonde.get_subcommands() {
        let heading = format!("SONDE {}", command.get_name().to_uppercase());
        Roff::new().control("SH", [&*heading]).to_writer(&mut page)?;
        let (mut part, man) = (Vec::new(), Man::new(command.clone()));
        man.render_description_section(&mut part)?;
        man.render_synopsis_section(&mut part)?;
        man.render_options_section(&mut part)?;
        page.extend(String::from_utf8(part)?.replace("\n.SH ", "\n.SS ").bytes());
    }
    Roff::new().control("SH", ["EXIT STATUS"]).text([roman(EXIT_STATUS)]).to_writer(&mut page)?;
    io::stdout().write_all(&page)?;
    Ok(0)
}

/// Adds an option's aliases to its help, because the generator of man pages leaves them out.
fn name_aliases(option: Arg) -> Arg {
    let Some(aliases) = option.get_visible_aliases().filter(|all| !all.is_empty()) else {
        return option;
    };
    let help = option.get_long_help().or(option.get_help()).cloned().unwrap_or_default();
    let help = format!("{help}; also --{}", aliases.join(", --"));
    option.long_help(help)
}

/// Returns the command line without its hidden subcommands, which the generators would offer.
fn for_users(sonde: &Command) -> Command {
    Command::new("sonde")
        .version(env!("CARGO_PKG_VERSION"))
        .about(sonde.get_about().cloned().unwrap_or_default())
        .subcommand_required(true)
        .subcommands(sonde.get_subcommands().filter(|command| !command.is_hide_set()).cloned())
}
