//! From what each node reports of its paths to the parts that are at fault.
//!
//! Nothing here does I/O or reads a clock: [`Report`]s and a plan go into [`diagnose`], and
//! [`Findings`] come out. Internal to Braid: the `braid` command is the stable interface.
//!
//! | module | job |
//! |---|---|
//! | `model` | joins the reports and the plan into rails, switches and paths |
//! | `ways` | lists the parts that each path crosses |
//! | `cover` | the fewest parts that explain paths which fail outright |
//! | `likelihood` | the part that best explains paths which fail now and then |
//! | `placement` | rails that are not where the plan puts them |
//! | `inference` | takes the kinds of fault in turn |
//! | `naming` | puts parts into the words of [`Suspect`] |

mod cover;
mod findings;
mod inference;
mod likelihood;
pub mod lldp;
mod model;
mod naming;
mod picture;
mod placement;
mod report;
mod ways;

pub use findings::{Fault, Findings, Kind, Node, Suspect};
pub use inference::diagnose;
pub use picture::Map;
pub use placement::misplacement;
pub use report::{Neighbour, NodeState, Outcome, PathReport, RailReport, Report};
