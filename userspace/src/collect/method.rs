//! Finds the best way to record that this process has the rights and the kernel for.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use nix::unistd::Uid;

use super::control::Changes;
use super::counters::events::OpenEvents;
use super::diagnostics::Diagnostics;
use super::settings::Settings;
use super::sources::Source;
use super::sources::ebpf::Ebpf;
use super::sources::rings::Rings;
use crate::kernel::perf::sideband::Sideband;
use crate::kernel::system::{has_descriptors, setting};
use crate::profile::Method;

/// The maps, the programs and the events of a small machine take this many. Each binary takes another.
const FEWEST_DESCRIPTORS: usize = 110;

/// Without root, the rings of the samples need most of the memory that may be locked.
const SIDEBAND_BYTES: usize = 512 << 10;
const SMALL_SIDEBAND_BYTES: usize = 128 << 10;

pub struct Means {
    pub method: Method,
    pub source: Source,
    pub changes: Changes,
    pub diagnostics: Arc<Diagnostics>,
    /// These counters are open on each CPU.
    pub events: OpenEvents,
    /// This says what the method lacks, and why.
    pub shortfall: Option<String>,
}

impl Means {
    /// `needs_ebpf` names whatever cannot do without. `without_root` says why this process is not root's.
    pub fn open(
        settings: &mut Settings,
        needs_ebpf: Option<&str>,
        without_root: Option<&str>,
    ) -> Result<Self> {
        if !has_descriptors(FEWEST_DESCRIPTORS) {
            bail!(
                "sonde needs {FEWEST_DESCRIPTORS} free file descriptors, and may not raise its limit; raise ulimit -Hn"
            );
        }
        let (cause, remedy) =
            match (Uid::effective().is_root().then(|| Self::with_ebpf(settings)), needs_ebpf) {
                (Some(Ok(means)), _) => return Ok(means),
                (Some(Err(error)), Some(_)) => return Err(error),
                (Some(Err(error)), None) => {
                    let text = format!("{error:#}");
                    (
                        format!(
                            "eBPF, since {}",
                            text.lines().next().unwrap_or_default().trim_end_matches(':')
                        ),
                        "",
                    )
                }
                (None, Some(what)) => bail!("{what} needs root"),
                (None, None) => (
                    format!("root, since {}", without_root.unwrap_or("sudo was not called")),
                    "; for those, run sonde as root or with --privileges require",
                ),
            };
        let diagnostics = Arc::default();
        let (rings, changes, refusal) = open_rings(settings, &diagnostics)?;
        let method = rings.method();
        let lacking = match (method, refusal) {
            (_, Some(refusal)) => format!("there are no samples and no counters ({refusal})"),
            (Method::PerfUser, _) => {
                "there are no probes, no I/O by file, and no stacks or events in the kernel".into()
            }
            _ => "there are no probes, no I/O by file, and no frames of the kernel".into(),
        };
        Ok(Self {
            method,
            source: Source::Rings(rings),
            changes,
            diagnostics,
            events: OpenEvents::default(),
            shortfall: Some(format!("recording without {cause}: {lacking}{remedy}")),
        })
    }

    fn with_ebpf(settings: &Settings) -> Result<Self> {
        let events = settings.counters.as_deref().map(OpenEvents::on_cpus).transpose()?;
        let ebpf = Ebpf::load(settings, events.as_ref().map(|open| open.layout))?;
        // Other programs are verified at their first use, and this one needs the most of a kernel.
        if settings.takes_samples() {
            ebpf.programs.perf_program("clock_sample")?;
        }
        let sideband =
            Sideband::new(SIDEBAND_BYTES).context("in a container, allow perf_event_open")?;
        Ok(Self {
            method: Method::Ebpf,
            diagnostics: Arc::new(Diagnostics::new(ebpf.programs.map("LOSSES")?)),
            source: Source::Ebpf(ebpf),
            changes: Changes::Sideband(sideband),
            events: events.unwrap_or_default(),
            shortfall: None,
        })
    }
}

/// If the kernel refuses perf events, this gives the reason too, and takes what needs them out of the `settings`.
pub fn open_rings(
    settings: &mut Settings,
    diagnostics: &Arc<Diagnostics>,
) -> Result<(Rings, Changes, Option<String>)> {
    let both = Sideband::new(SMALL_SIDEBAND_BYTES)
        .and_then(|sideband| Ok((Rings::start(settings, true, diagnostics)?, sideband)));
    match both {
        Ok((rings, sideband)) => Ok((rings, Changes::Sideband(sideband), None)),
        Err(error) => {
            (settings.counters, settings.samples_cpu) = (None, false);
            let (rings, scanner) =
                (Rings::start(settings, false, diagnostics)?, Default::default());
            Ok((rings, Changes::Scanner(scanner), Some(perf_refusal(&error))))
        }
    }
}

fn perf_refusal(error: &anyhow::Error) -> String {
    match setting("perf_event_paranoid").filter(|&level| level > 2) {
        Some(level) => {
            format!("kernel.perf_event_paranoid is {level}, where 2 would allow perf events")
        }
        None => format!("{error:#}"),
    }
}
