//! The agent passes on as many arguments as the table of operations gives a function.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Result, ensure};
use sonde_common::mpi::operations::{Form, ROWS};

use crate::cases::USER;
use crate::harness::{Scratch, Suite, machine};

/// This many arguments are in registers, and those are always passed on.
const IN_REGISTERS: usize = 6;

pub fn register(suite: &mut Suite) {
    suite.add(USER, the_table_agrees_with_mpichs_prototypes);
}

fn the_table_agrees_with_mpichs_prototypes(_: &Scratch) -> Result<()> {
    let header = fs::read_to_string(machine::tool("mpich5/include/mpi_proto.h")?)?;
    let (declared, mut faults) = (prototypes(&header), Vec::new());
    for row in ROWS {
        for &form in row.forms {
            for name in row.names.iter().map(|name| name_in(form, name)) {
                if !declared.contains_key(&*name) {
                    faults.push(format!("MPI_{name} is not declared"));
                }
                for (name, large_counts) in [(name.clone(), false), (name + "_c", true)] {
                    let Some(&count) = declared.get(&*name) else { continue };
                    let arity = usize::from(row.recipe(form, large_counts).arity);
                    if arity > count || (count > IN_REGISTERS && arity != count) {
                        faults.push(format!("MPI_{name} has {count} arguments, not {arity}"));
                    }
                }
            }
        }
    }
    ensure!(faults.is_empty(), "the table differs from the header:\n{}", faults.join("\n"));
    Ok(())
}

fn name_in(form: Form, name: &str) -> String {
    match form {
        Form::Own => name.to_owned(),
        Form::Nonblocking => format!("I{}", name.to_lowercase()),
        Form::PersistentMessage | Form::PersistentCollective => format!("{name}_init"),
    }
}

/// The number of arguments of each function, by its name without `MPI_`.
fn prototypes(header: &str) -> BTreeMap<&str, usize> {
    let declarations = header.split("\nint MPI_").skip(1).filter_map(|text| {
        let (name, rest) = text.split_once('(')?;
        let (arguments, _) = rest.split_once(')')?;
        Some((name, arguments.split(',').filter(|&argument| argument != "void").count()))
    });
    declarations.collect()
}
