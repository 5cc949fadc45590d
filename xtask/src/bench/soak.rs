//! The collector's memory over ten minutes of a whole guest, in which processes come and go.

use anyhow::{Result, ensure};

use super::lab::Lab;
use super::pairing::Series;
use super::table::Row;
use crate::process::Run;

/// Prints the collector's resident KiB every 30 s, and then the top of the report.
const SCRIPT: &str = r#"
cp "$1" ./churn /tmp && cd /tmp || exit
./sonde record -a -F 99 2>summary &
sonde=$!
(while :; do ./churn busy-processes 20; ./churn threads 20; done) >/dev/null &
for _ in $(seq 20); do
    sleep 30
    grep -h VmRSS $(grep -l -e --listenin[g] /proc/[0-9]*/cmdline 2>/dev/null | sed s/cmdline/status/)
done
kill $sonde && wait $sonde && head -n 3 summary && ./sonde report --table losses
"#;

pub fn run(lab: &Lab) -> Result<Vec<Row>> {
    lab.compile("gcc", "oddities", &["-pthread", "-static"])?;
    std::fs::rename(lab.folder().join("oddities"), lab.folder().join("churn"))?;
    let mut guest = lab.command(std::env::current_exe()?);
    guest.args(["guest", "--timeout", "20m", "--", "sh", "-c", SCRIPT, "sh"]).arg(&lab.sonde);
    let output = guest.read()?;
    eprint!("{output}");
    let sizes = output
        .lines()
        .filter_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next()?.parse().ok());
    let sizes: Vec<_> = sizes.map(|kib: f64| kib * 1024.0 / 1e6).collect();
    ensure!(sizes.len() == 20, "the collector was seen {} times of 20", sizes.len());
    let minutes = |name, first: usize| Series { name, values: sizes[first..first + 5].to_vec() };
    Ok(vec![Row::compare(
        &minutes("minutes 8 to 10", 15),
        &minutes("minutes 3 to 5", 5),
        "MB",
        Some(1.1),
    )])
}
