//! Snapshots and events, put into words.

pub mod cluster;
mod event;
pub mod status;
pub mod table;
pub mod text;
pub mod verdict;

#[cfg(test)]
pub mod samples;
