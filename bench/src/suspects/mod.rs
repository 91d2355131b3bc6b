//! How well `braid cluster` names the part at fault.

pub mod labs;
pub mod simulated;
mod truth;

use crate::figure::{Figure, Target};
use crate::runner::Case;

/// What a diagnosis made of one fault.
#[derive(Clone, Copy, Debug)]
struct Mark {
    is_listed: bool,
    has_right_kind: bool,
    /// `None` if another part would fail the very same paths.
    is_alone: Option<bool>,
}

impl Mark {
    fn is_perfect(self) -> bool {
        self.is_listed && self.has_right_kind && self.is_alone != Some(false)
    }
}

fn report_marks(case: &mut Case, marks: &[Mark]) {
    let percent = |all: Vec<bool>| {
        100.0 * all.iter().filter(|&&it| it).count() as f64 / all.len().max(1) as f64
    };
    let listed = percent(marks.iter().map(|it| it.is_listed).collect());
    let right_kind = percent(marks.iter().map(|it| it.has_right_kind).collect());
    let alone: Vec<_> = marks.iter().filter_map(|it| it.is_alone).collect();
    case.report(Figure::new("faults", marks.len() as f64, ""));
    case.report(Figure::new("among the suspects", listed, "%").target(Target::AtLeast(100.0)));
    case.report(Figure::new("of the right kind", right_kind, "%"));
    case.report(Figure::new("can be told apart", alone.len() as f64, ""));
    case.report(Figure::new("of those, alone", percent(alone), "%").target(Target::AtLeast(95.0)));
}
