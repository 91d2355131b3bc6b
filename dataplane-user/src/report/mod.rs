//! Snapshots and events, put into words.

mod event;
pub mod text;
