//! Signals, job control and the terminal reach the command as if sonde were not there.

use std::fs::{self, File};

use anyhow::{Result, ensure};
use nix::sys::signal::{Signal, kill, killpg};

use super::{ALL, STATUS, expect_ticks, oddities, record_oddities};
use crate::cases::HOST;
use crate::harness::{Run, Scratch, Suite, machine, record_words};

pub fn register(suite: &mut Suite) {
    suite.add_for_each(HOST, ["0", "1"], each_signal_arrives_once);
    suite.add(HOST, a_shell_sees_the_command_stop_and_continues_it);
    suite.add(HOST, the_command_reads_the_terminal);
}

/// If `moves` is 1, the command moves to a process group of its own.
fn each_signal_arrives_once(scratch: &Scratch, moves: &str) -> Result<()> {
    let mut sonde = record_oddities(scratch, &[])?.args(["signals", moves]).start()?;
    sonde.wait_for_file(&scratch.path("ready"))?;
    for (round, to_group) in (1..).zip([true, false, true, true, false]) {
        if to_group {
            killpg(sonde.pid(), Signal::SIGUSR1)?
        } else {
            kill(sonde.pid(), Signal::SIGUSR1)?
        }
        // Two signals that are pending at once would be one. sonde passes signals on in order, so
        // any copy of the first has arrived by the time that the second does.
        sonde.wait_for_file(&scratch.path(&format!("usr1.{round}")))?;
        kill(sonde.pid(), Signal::SIGUSR2)?;
        sonde.wait_for_file(&scratch.path(&format!("usr2.{round}")))?;
    }
    fs::write(scratch.path("go"), "")?;
    sonde.finish()?.exited_with(5).map(drop)
}

fn in_a_terminal(scratch: &Scratch, script: &str, typed: &str) -> Result<String> {
    let sonde = format!(
        "{} {}",
        machine::sonde()?.display(),
        record_words(ALL, &["--calls", "tick"]).join(" ")
    );
    fs::write(scratch.path("script"), script.replace("SONDE", &sonde))?;
    fs::write(scratch.path("typed"), typed)?;
    let mut terminal = scratch.command(machine::program("script")?);
    terminal.args(["-qec", "bash script", "/dev/null"]).stdin(File::open(scratch.path("typed"))?);
    Ok(terminal.succeed()?.stdout)
}

fn a_shell_sees_the_command_stop_and_continues_it(scratch: &Scratch) -> Result<()> {
    let script =
        format!("set -m\nSONDE {} stops\necho first $?\nfg\necho then $?\n", oddities()?.display());
    let shown = in_a_terminal(scratch, &script, "")?;
    let signs = [format!("first {}", 128 + Signal::SIGTSTP as i32), format!("then {STATUS}")];
    ensure!(signs.iter().all(|sign| shown.contains(sign)), "expected {signs:?} in:\n{shown}");
    expect_ticks(&scratch.report()?, 101 + 11)
}

fn the_command_reads_the_terminal(scratch: &Scratch) -> Result<()> {
    let script = "set -m\nSONDE sh -c 'test -t 0 && read line </dev/tty && echo \"<$line>\"'\nread line; echo \"[$line]\"\n";
    let shown = in_a_terminal(scratch, script, "one\ntwo\n")?;
    ensure!(shown.contains("<one>") && shown.contains("[two]"), "the input went astray:\n{shown}");
    Ok(())
}
