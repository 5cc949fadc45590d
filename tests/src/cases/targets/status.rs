//! The status line shows on a terminal that no command writes to.

use anyhow::{Result, ensure};

use crate::cases::HOST;
use crate::harness::{Run, Scratch, Suite, Workload, machine};

const RECORD: &str = r#""$SONDE" record --collect cpu"#;
const FIRST_STATUS: &str = "sonde: 1s, ";

pub fn register(suite: &mut Suite) {
    suite.add(HOST, shows_for_a_running_process);
    suite.add(HOST, shows_for_a_command_whose_output_goes_elsewhere);
    suite.add(HOST, is_absent_beside_a_commands_output);
    suite.add(HOST, is_absent_from_a_pipe);
}

fn shows_for_a_running_process(scratch: &Scratch) -> Result<()> {
    let program = Workload::new("gcc", "stacks.c").build()?;
    let target = scratch.command(program).args(["direct", "100000"]).start()?;
    let screen = on_terminal(scratch, &format!("--duration 1800ms -p {}", target.pid()))?;
    let line = screen.split('\r').find_map(|line| line.strip_prefix(FIRST_STATUS));
    let words: Vec<_> = line.unwrap_or_default().split([' ', '\x1b']).collect();
    ensure!(
        matches!(words[..], ["1", _, samples, "samples,", "0", "lost", ..] if samples != "0"),
        "expected one process, samples and no loss in {screen:?}"
    );
    Ok(())
}

fn shows_for_a_command_whose_output_goes_elsewhere(scratch: &Scratch) -> Result<()> {
    let screen = on_terminal(scratch, "-- sleep 1.8 > output")?;
    ensure!(screen.contains(FIRST_STATUS), "no status line in {screen:?}");
    Ok(())
}

fn is_absent_beside_a_commands_output(scratch: &Scratch) -> Result<()> {
    expect_only_a_summary(&on_terminal(scratch, "-- sleep 1.5")?)
}

fn is_absent_from_a_pipe(scratch: &Scratch) -> Result<()> {
    expect_only_a_summary(&on_terminal(scratch, "-- sleep 1.5 2>&1 | cat")?)
}

fn expect_only_a_summary(screen: &str) -> Result<()> {
    ensure!(
        screen.contains("sonde") && !screen.contains(FIRST_STATUS),
        "the screen has {screen:?}"
    );
    Ok(())
}

/// What a terminal receives from a recording whose shell command ends with `words`.
fn on_terminal(scratch: &Scratch, words: &str) -> Result<String> {
    let mut script = scratch.command(machine::program("script")?);
    script.env("SONDE", machine::sonde()?).args([
        "-qec",
        &format!("{RECORD} {words}"),
        "/dev/null",
    ]);
    Ok(script.succeed()?.stdout)
}
