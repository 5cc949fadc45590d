//! The processes of a recording, and how they talk.
//!
//! [`record`] runs as the user. It has [`privileges`] start the [`collector`] as root, and is its
//! [`client`]; under a launcher, a host's [`coordinator`] is that for all its ranks. The collector's
//! [`server`] drives the recording, and its [`writer`] sends the profiles back.

pub mod client;
pub mod collector;
pub mod coordinator;
pub mod doctor;
pub mod privileges;
pub mod protocol;
pub mod record;
mod server;
mod status;
pub mod writer;
