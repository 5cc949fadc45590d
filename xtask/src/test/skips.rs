//! Which steps and tests may be left out in CI. Any other skip fails the run there.

use std::env;

/// A skip that is no fault of the code or of the machine's setup.
struct Expected {
    /// How the name of the step or test starts.
    name: &'static str,
    /// A part of the reason that it gives.
    reason: &'static str,
}

const EXPECTED: &[Expected] = &[
    // Most virtual machines get no PMU from their host.
    Expected {
        name: "counters::instructions_agree_with_perf",
        reason: "this machine has no hardware counters",
    },
    // The kernel has this PMU only for the processors whose registers it knows.
    Expected {
        name: "counters::an_event_of_another_pmu_agrees_with_perf",
        reason: "this kernel has no msr PMU",
    },
    // No distribution packages mpiP. The cases beside these compare with stored reports.
    Expected { name: "mpip::peer::", reason: "MPIP_LIB is not set" },
    // These need cold builds of many minutes, which `cargo xtask dist --check` makes for a release.
    Expected { name: "install::cargo_installs_", reason: "SONDE_TEST_CARGO_ROOT is not set" },
    Expected { name: "install::the_packaged_binary_", reason: "SONDE_TEST_GLIBC is not set" },
];

pub fn is_expected(name: &str, reason: &str) -> bool {
    EXPECTED.iter().any(|skip| name.starts_with(skip.name) && reason.contains(skip.reason))
}

/// CI services set this variable, and so does `.ci/run`.
pub fn is_ci() -> bool {
    env::var("CI").is_ok_and(|value| !["", "0", "false"].contains(&value.as_str()))
}
