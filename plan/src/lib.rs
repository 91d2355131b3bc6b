//! The planner: from a cabling file to VLANs, routes, switch configs and predictions.
//!
//! It does no I/O of its own, reads no clock, and gives the same plan for the same input.
//! Internal to Braid: the `braid` command is the stable interface.

// For the parser that pest derives. Its `std` feature would bring in C code to guard the stack.
extern crate alloc;

mod analysis;
mod cabling;
mod forwarding;
mod graph;
mod host_tagged;
mod node;
mod output;
mod plan;
mod previous;
mod switch_tagged;
mod switching;
mod topology;

pub use analysis::{Pattern, Saturation};
pub use cabling::names::{is_same_port, natural};
pub use cabling::{
    Cable, Cabling, Device, Difference, End, Import, Imported, MAX_FILE_BYTES, Selection, Wiring,
};
pub use node::{NodePlan, Port, Route, Socket};
pub use output::config::Dialect;
pub use output::svg::{Layout, xml_text};
pub use plan::{Assignment, Mode, Options, Plan, VlanRange};
pub use previous::Previous;
pub use switching::{Hop, Switching, Trunk};
pub use topology::{Kind, Topology};
