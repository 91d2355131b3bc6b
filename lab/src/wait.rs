//! Waiting for conditions instead of for fixed times.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

/// How long a wait may take: enough for an emulated machine that is twenty times slower.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `poll` gives a value. An error from `poll` ends the wait at once.
pub fn wait_for<T>(what: &str, mut poll: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let start = Instant::now();
    loop {
        if let Some(value) = poll()? {
            return Ok(value);
        }
        let waited = start.elapsed();
        if waited > PATIENCE {
            bail!("waited {PATIENCE:?} in vain for {what}");
        }
        // Backing off keeps short waits sharp and long ones cheap.
        sleep((waited / 10).clamp(Duration::from_millis(2), Duration::from_millis(200)));
    }
}

/// Polls until `holds` is true.
pub fn wait_until(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    wait_for(what, || Ok(holds()?.then_some(())))
}
