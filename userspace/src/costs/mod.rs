//! What events cost: the tables that say so, their calibration, and the counts of `perf stat`.

pub mod calibrate;
pub mod perf_stat;
pub mod pricing;
mod table;
