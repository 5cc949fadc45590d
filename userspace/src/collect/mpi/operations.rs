//! The table of MPI operations, expanded to one entry for each function.

use std::sync::LazyLock;

use hashbrown::HashMap;
use sonde_common::mpi::operations::{Form, ROWS};
use sonde_common::mpi::recipe::{Class, Recipe};

pub struct Operation {
    /// The name has no `MPI_` before it.
    pub name: String,
    pub recipe: Recipe,
    pub is_blocking_collective: bool,
}

/// The programs know an operation by its index here.
pub static OPERATIONS: LazyLock<Vec<Operation>> = LazyLock::new(|| {
    let mut all = Vec::new();
    for row in ROWS {
        for (name, &form) in
            row.names.iter().flat_map(|name| row.forms.iter().map(move |form| (name, form)))
        {
            let name = match form {
                Form::Own => (*name).to_owned(),
                Form::Nonblocking => format!("I{}", name.to_lowercase()),
                Form::PersistentMessage | Form::PersistentCollective => format!("{name}_init"),
            };
            for (name, large_counts) in [(name.clone(), false), (name + "_c", true)] {
                let recipe = row.recipe(form, large_counts);
                let is_blocking_collective = form == Form::Own && recipe.class == Class::Collective;
                all.push(Operation { name, recipe, is_blocking_collective });
            }
        }
    }
    all
});

/// `name` has no `MPI_` before it.
pub fn named(name: &[u8]) -> Option<&'static Operation> {
    static BY_NAME: LazyLock<HashMap<&[u8], &Operation>> =
        LazyLock::new(|| OPERATIONS.iter().map(|each| (each.name.as_bytes(), each)).collect());
    BY_NAME.get(name).copied()
}

#[cfg(test)]
mod tests {
    use hashbrown::HashSet;
    use sonde_common::arch::{MAX_STACK_ARGUMENTS, REGISTER_ARGUMENTS};
    use sonde_common::mpi::MAX_OPERATIONS;

    use super::*;

    #[test]
    fn the_table_fits_its_maps_and_names_nothing_twice() {
        let names: HashSet<_> = OPERATIONS.iter().map(|operation| &*operation.name).collect();
        assert_eq!(names.len(), OPERATIONS.len());
        assert!(OPERATIONS.len() <= MAX_OPERATIONS as usize);
        let most = REGISTER_ARGUMENTS + MAX_STACK_ARGUMENTS;
        assert!(OPERATIONS.iter().all(|each| usize::from(each.recipe.arity) <= most));
        assert!(
            ["Ineighbor_alltoallw_c", "Bsend_init", "Ibarrier"]
                .iter()
                .all(|name| names.contains(name))
        );
    }
}
