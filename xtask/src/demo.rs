//! Profiles a bundled MPI job, shows the report, and writes it as a page.

use std::process::Command;

use anyhow::Result;

use crate::process::{Run, is_root};
use crate::setup::{self, Purpose};
use crate::workspace::Workspace;

const WORKLOAD: &str = "tests/workloads/heat.c";

pub fn run(workspace: &Workspace) -> Result<()> {
    setup::packages(Purpose::Demo)?;
    let [sonde] = workspace.build_release(["sonde"])?;
    let folder = workspace.output_folder("demo")?;
    Command::new("mpicc.openmpi")
        .args(["-g", "-O2", WORKLOAD, "-o"])
        .arg(folder.join("heat"))
        .current_dir(&workspace.root)
        .run_aside()?;

    let profile = folder.join("heat.sonde");
    let mut record = Command::new(&sonde);
    record.args(["record", "-o"]).arg(&profile).current_dir(&folder);
    record.args(["--", "mpirun.openmpi", "--oversubscribe", "-np", "2", "./heat"]);
    if is_root() {
        record.env("OMPI_ALLOW_RUN_AS_ROOT", "1").env("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1");
    }
    record.run_aside()?;
    Command::new(&sonde).arg("report").arg(&profile).run()?;
    let page = folder.join("heat.html");
    Command::new(&sonde).arg("report").arg(&profile).arg("-o").arg(&page).run()?;
    eprintln!("\nFor a browser: {}", page.display());
    Ok(())
}
