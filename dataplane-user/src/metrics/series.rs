//! Which series a snapshot becomes.

use anyhow::Result;
use prometheus::{IntCounterVec, Opts, Registry, TextEncoder};

use crate::snapshot::Snapshot;

pub fn encode(snapshot: &Snapshot) -> Result<String> {
    let registry = Registry::new();
    let opts = Opts::new("braid_drops_total", "Frames dropped, by reason.");
    let drops = IntCounterVec::new(opts, &["reason"])?;
    for (reason, count) in &snapshot.drops {
        drops.with_label_values(&[reason]).inc_by(*count);
    }
    registry.register(Box::new(drops))?;
    Ok(TextEncoder::new().encode_to_string(&registry.gather())?)
}
