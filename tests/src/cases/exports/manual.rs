//! The completions in bash, and the man page in groff.

use std::fs;

use anyhow::{Result, ensure};

use super::readers::run;
use crate::cases::USER;
use crate::harness::{Run, Scratch, Suite};

pub fn register(suite: &mut Suite) {
    suite.add(USER, bash_completes_commands_options_and_values);
    suite.add(USER, the_man_page_has_every_command_and_option);
}

fn sonde(scratch: &Scratch, words: &[&str]) -> Result<String> {
    Ok(scratch.sonde()?.args(words).succeed()?.stdout)
}

fn bash_completes_commands_options_and_values(scratch: &Scratch) -> Result<()> {
    const PRESS_TAB: &str = r#". ./script; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        $(complete -p sonde | sed 's/.*-F \([^ ]*\).*/\1/') sonde "${@: -1}" "${@: -2:1}"
        echo "${COMPREPLY[@]}""#;
    fs::write(scratch.path("script"), sonde(scratch, &["completions", "bash"])?)?;
    for (typed, offered) in [
        ("sonde re", "record report"),
        ("sonde co", "cost completions"),
        ("sonde diff --fa", "--fail-above"),
        ("sonde report --format ca", "callgrind"),
        ("sonde report --table mpi_pe", "mpi_peers"),
    ] {
        let words: Vec<_> = ["-c", PRESS_TAB, "bash"].into_iter().chain(typed.split(' ')).collect();
        let found = run(scratch, "bash", &words)?;
        ensure!(found.trim() == offered, "after `{typed}` bash offers {found}");
    }
    scratch.sonde()?.args(["completions", "cmd"]).finish()?.refused("zsh").map(drop)
}

fn the_man_page_has_every_command_and_option(scratch: &Scratch) -> Result<()> {
    fs::write(scratch.path("sonde.1"), sonde(scratch, &["man"])?)?;
    let options = ["-man", "-Kutf8", "-Tascii", "-P-cbou", "-rLL=999n", "-ww", "sonde.1"];
    let (page, help) = (run(scratch, "groff", &options)?, sonde(scratch, &["--help"])?);
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let listed = listed.take_while(|line| !line.is_empty()).filter(|line| !line.starts_with("   "));
    let mut commands: Vec<_> = listed.filter_map(|line| line.split_whitespace().next()).collect();
    commands.retain(|&command| command != "help");
    let sections: Vec<_> = page.split("\nSONDE ").skip(1).collect();
    ensure!(commands.contains(&"diff") && commands.len() == sections.len(), "{commands:?}: {page}");
    for (command, section) in commands.into_iter().zip(sections) {
        ensure!(section.starts_with(&command.to_uppercase()), "{command} has {section}");
        let help = sonde(scratch, &[command, "--help"])?;
        let starts = help.lines().flat_map(|line| line.split_whitespace().take(2));
        for option in starts.filter(|word| word.starts_with("--")) {
            let option = option.trim_end_matches(|letter: char| !letter.is_alphanumeric());
            ensure!(section.contains(option), "no {option} in {section}");
        }
    }
    Ok(())
}
