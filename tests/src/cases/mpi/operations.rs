//! The calls and bytes of each family of operations. The workloads say what to expect.

use anyhow::{Result, ensure};
use serde_json::json;

use super::check_workload;
use crate::cases::{EVERYWHERE, HOST};
use crate::harness::{Mpi, Run, Scratch, Suite, ledger};

pub fn register(suite: &mut Suite) {
    suite.add_for_these(HOST, Mpi::ALL, point_to_point);
    suite.add_for_all_mpi(HOST, persistent_requests);
    suite.add_for_these(HOST, Mpi::ALL, collectives);
    suite.add_for_all_mpi(HOST, communicators);
    suite.add_for_all_mpi(HOST, topologies);
    suite.add_for_all_mpi(HOST, file_io);
    suite.add_for_all_mpi(HOST, one_sided);
    suite.add_for_these(HOST, Mpi::ALL, datatypes);
    suite.add_for_all_mpi(HOST, many_live_handles);
    suite.add_for_all_mpi(HOST, threads);
    suite.add_for_all_mpi(HOST, only_the_outermost_call_counts);
    suite.add_for_each_mpi(EVERYWHERE, polls_are_counted_and_their_time_estimated);
    suite.add(HOST, file_io_through_open_mpis_romio);
    suite.add_for_these(
        HOST,
        &[Mpi::Mpich, Mpi::Mpich5, Mpi::Abi],
        large_counts_and_the_rest_of_mpi_4,
    );
}

fn point_to_point(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    check_workload(scratch, mpi, 2, "point_to_point.c").map(drop)
}

fn persistent_requests(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    check_workload(scratch, mpi, 2, "persistent.c").map(drop)
}

fn collectives(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    check_workload(scratch, mpi, 3, "collectives.c").map(drop)
}

fn communicators(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    check_workload(scratch, mpi, 3, "communicators.c").map(drop)
}

fn topologies(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    check_workload(scratch, mpi, 3, "topologies.c").map(drop)
}

fn file_io(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    check_workload(scratch, mpi, 2, "file_io.c").map(drop)
}

fn one_sided(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    check_workload(scratch, mpi, 2, "one_sided.c").map(drop)
}

fn datatypes(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    check_workload(scratch, mpi, 1, "datatypes.c").map(drop)
}

fn many_live_handles(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    check_workload(scratch, mpi, 2, "many_handles.c").map(drop)
}

fn threads(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    check_workload(scratch, mpi, 2, "threads.c").map(drop)
}

fn only_the_outermost_call_counts(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    check_workload(scratch, mpi, 2, "callbacks.c").map(drop)
}

fn polls_are_counted_and_their_time_estimated(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    let report = check_workload(scratch, mpi, 2, "polling.c")?;
    for site in report.rows("mpi_sites")? {
        let op = site.text("op")?;
        let estimated = json!({"estimated": op.starts_with("Test") || op.ends_with("probe")});
        site.expect(estimated.clone())?;
        report.one("mpi_ops", json!({"op": op}))?.expect(estimated.clone())?;
        for row in report.select("mpi_site_ranks", json!({"site": site.value("site")?}))? {
            row.expect(estimated.clone())?;
        }
    }
    let test = report.one("mpi_ops", json!({"op": "Test"}))?;
    ensure!(test.whole("time_ns")? >= test.whole("calls")?, "under 1 ns a poll: {test}");
    Ok(())
}

fn file_io_through_open_mpis_romio(scratch: &Scratch) -> Result<()> {
    let job = Mpi::Open.job(2, "file_io.c")?;
    scratch.record("mpi", &[])?.args(job).env("OMPI_MCA_io", "^ompio").succeed()?;
    ledger::check(scratch).map(drop)
}

/// Open MPI has no large counts.
fn large_counts_and_the_rest_of_mpi_4(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    check_workload(scratch, mpi, 2, "mpi4.c").map(drop)
}
