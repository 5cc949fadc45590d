//! Shows the tables of an analysis, one module for each format.

pub mod cache;
pub mod csv;
pub mod html;
pub mod json;
pub mod mpip;
pub mod text;
pub mod words;
