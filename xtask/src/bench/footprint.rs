//! How much memory sonde's collector process takes.

use std::time::Duration;
use std::{fs, panic, thread};

use anyhow::{Context, Result};
use nix::sys::prctl::set_child_subreaper;

/// Runs `record`, and also returns the peak resident bytes of the collector that it starts.
pub fn of_collector<T: Send>(record: impl FnOnce() -> Result<T> + Send) -> Result<(T, u64)> {
    // The collector outlives its parent. Adopting it tells it from those of other recordings.
    set_child_subreaper(true)?;
    let (ended, peak) = thread::scope(|scope| {
        let (recording, mut peak) = (scope.spawn(record), None);
        while !recording.is_finished() {
            peak = peak.max(children().iter().filter_map(|pid| collectors_peak(pid)).max());
            thread::sleep(Duration::from_millis(2));
        }
        (recording.join(), peak)
    });
    set_child_subreaper(false)?;
    let result = ended.unwrap_or_else(|cause| panic::resume_unwind(cause))?;
    Ok((result, peak.context("no collector process was seen")?))
}

fn children() -> Vec<String> {
    let threads = fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    let lists = threads.filter_map(|task| fs::read_to_string(task.path().join("children")).ok());
    lists.collect::<String>().split_whitespace().map(str::to_owned).collect()
}

/// Returns `None` for a process that is no collector, and for one that has ended.
fn collectors_peak(pid: &str) -> Option<u64> {
    let read = |file| fs::read_to_string(format!("/proc/{pid}/{file}")).ok();
    read("cmdline")?.split('\0').find(|&word| word == "--listening")?;
    let status = read("status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(peak.split_whitespace().next()?.parse::<u64>().ok()? * 1024)
}
