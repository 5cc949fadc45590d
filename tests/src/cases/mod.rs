//! The cases, one file for each topic.

mod doctor;
mod mpi;
mod privileges;
mod record;
mod report;

use crate::harness::{Place, Suite};

const HOST: &[Place] = &[Place::Host];
const EVERYWHERE: &[Place] = &[Place::Host, Place::Guest];

pub fn register(suite: &mut Suite) {
    doctor::register(suite);
    record::register(suite);
    report::register(suite);
    privileges::register(suite);
    mpi::register(suite);
}
