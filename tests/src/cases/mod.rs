//! The cases, one file for each topic.

mod agent;
mod calls;
mod costs;
mod counters;
mod cpu;
mod diff;
mod doctor;
mod exports;
mod findings;
mod hosts;
mod html;
mod install;
mod memory;
mod mpi;
mod mpip;
mod privileges;
mod record;
mod report;
mod safety;
mod symbols;
mod targets;
mod terminal;
mod untrusted;

use crate::harness::{Place, Suite};

const HOST: &[Place] = &[Place::Host];
const GUEST: &[Place] = &[Place::Guest];
const EVERYWHERE: &[Place] = &[Place::Host, Place::Guest];

pub fn register(suite: &mut Suite) {
    findings::register(suite);
    terminal::register(suite);
    doctor::register(suite);
    install::register(suite);
    safety::register(suite);
    record::register(suite);
    report::register(suite);
    exports::register(suite);
    diff::register(suite);
    html::register(suite);
    privileges::register(suite);
    untrusted::register(suite);
    mpi::register(suite);
    agent::register(suite);
    mpip::register(suite);
    calls::register(suite);
    cpu::register(suite);
    memory::register(suite);
    counters::register(suite);
    costs::register(suite);
    symbols::register(suite);
    targets::register(suite);
    hosts::register(suite);
}
