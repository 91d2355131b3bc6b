//! One result: a value, what it is compared with, and what it should be.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

/// A bound on a figure's ratio to its baseline, or on its value if it has no baseline.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
    Above(f64),
    Below(f64),
}

impl Target {
    fn is_met_by(self, value: f64) -> bool {
        match self {
            Self::AtLeast(bound) => value >= bound,
            Self::AtMost(bound) => value <= bound,
            Self::Above(bound) => value > bound,
            Self::Below(bound) => value < bound,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AtLeast(bound) => write!(f, "at least {bound}"),
            Self::AtMost(bound) => write!(f, "at most {bound}"),
            Self::Above(bound) => write!(f, "above {bound}"),
            Self::Below(bound) => write!(f, "below {bound}"),
        }
    }
}

#[derive(Clone, Debug, Serialize)]
struct Baseline {
    name: String,
    value: f64,
    ratio: f64,
}

#[derive(Clone, Debug, Serialize)]
#[must_use]
pub struct Figure {
    name: String,
    value: f64,
    unit: &'static str,
    baseline: Option<Baseline>,
    target: Option<Target>,
    met: Option<bool>,
}

impl Figure {
    pub fn new(name: impl Into<String>, value: f64, unit: &'static str) -> Self {
        Self {
            name: name.into(),
            value,
            unit,
            baseline: None,
            target: None,
            met: None,
        }
    }

    /// Sets the figure beside another in the same unit.
    pub fn beside(mut self, name: impl Into<String>, value: f64) -> Self {
        // Nothing is as much as nothing.
        let is_level = self.value == value;
        let ratio = if is_level { 1.0 } else { self.value / value };
        let name = name.into();
        self.baseline = Some(Baseline { name, value, ratio });
        self.judge()
    }

    pub fn target(mut self, target: impl Into<Option<Target>>) -> Self {
        self.target = target.into();
        self.judge()
    }

    fn judge(mut self) -> Self {
        let judged = self.baseline.as_ref().map_or(self.value, |it| it.ratio);
        self.met = self.target.map(|target| target.is_met_by(judged));
        self
    }

    /// `None` for a figure without a target.
    pub fn is_met(&self) -> Option<bool> {
        self.met
    }
}

pub fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

/// Four digits or so, and no point in a whole number.
fn rounded(value: f64) -> String {
    let decimals = match value.abs() {
        _ if value.fract() == 0.0 => 0,
        ..1.0 => 3,
        ..10.0 => 2,
        ..1000.0 => 1,
        _ => 0,
    };
    format!("{value:.decimals$}")
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, unit, .. } = self;
        let mut line = format!("{name:<30} {:>8} {unit:<8}", rounded(self.value));
        if let Some(Baseline { name, value, ratio }) = &self.baseline {
            let ratio = format!("{ratio:.3} x");
            let ratio = if *value == 0.0 { "beside" } else { &ratio };
            line += &format!(" {ratio} {name} ({})", rounded(*value));
        }
        if let (Some(target), Some(met)) = (self.target, self.met) {
            let verdict = if met { "met" } else { "MISSED" };
            line = format!("{line:<88} {verdict}: {target}");
        }
        f.write_str(line.trim_end())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_judges_the_ratio_where_there_is_a_baseline() {
        let rate = || Figure::new("rate", 900.0, "Mb/s").target(Target::AtLeast(0.98));
        assert_eq!(rate().is_met(), Some(true));
        assert_eq!(rate().beside("plain", 910.0).is_met(), Some(true));
        assert_eq!(rate().beside("plain", 956.0).is_met(), Some(false));
    }

    #[test]
    fn against_a_baseline_of_zero_only_zero_is_no_more() {
        let count = |count| Figure::new("timeouts", count, "").target(Target::AtMost(1.0));
        assert_eq!(count(0.0).beside("plain", 0.0).is_met(), Some(true));
        assert_eq!(count(1.0).beside("plain", 0.0).is_met(), Some(false));
    }
}
