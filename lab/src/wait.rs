//! Waiting for conditions instead of for fixed times.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

/// How long a wait may take: enough for an emulated machine that is twenty times slower.
pub const PATIENCE: Duration = Duration::from_secs(60);

static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// From now on Ctrl-C and its like make every wait fail, so that the lab is dropped in order.
pub fn catch_interrupts() -> Result<()> {
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, Arc::clone(&INTERRUPTED))?;
    }
    Ok(())
}

/// Fails once an interrupt has been caught.
pub fn check_interrupts() -> Result<()> {
    ensure!(!INTERRUPTED.load(Ordering::Relaxed), "interrupted");
    Ok(())
}

/// Lets time pass, for a measurement. Fails afterwards if an interrupt has been caught.
pub fn pause(time: Duration) -> Result<()> {
    sleep(time);
    check_interrupts()
}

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
        pause((waited / 10).clamp(Duration::from_millis(2), Duration::from_millis(200)))?;
    }
}

/// Polls until `holds` is true.
pub fn wait_until(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    wait_for(what, || Ok(holds()?.then_some(())))
}
