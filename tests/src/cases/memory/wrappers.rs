//! Arrays that come through the program's own wrappers of `malloc`.

use anyhow::Result;
use serde_json::json;

use crate::cases::HOST;
use crate::harness::{Run, Scratch, Suite, Workload, line_of};

pub fn register(suite: &mut Suite) {
    suite.add(HOST, each_array_stays_an_object_of_its_own);
}

fn each_array_stays_an_object_of_its_own(scratch: &Scratch) -> Result<()> {
    scratch.record("memory", &[])?.arg(Workload::new("gcc", "wrapped.c").build()?).succeed()?;
    let report = scratch.report()?;
    for (array, function) in [
        ("first", "main"),
        ("second", "main"),
        ("third", "allocate_grids"),
        ("fourth", "allocate_grids"),
    ] {
        let line = line_of("wrapped.c", &format!("the {array} array"))?;
        let object = report
            .one("memory_objects", json!({"kind": "heap", "name": function, "line": line}))?;
        object.within("bytes", 8.3e6..8.5e6)?;
    }
    Ok(())
}
