//! The threads behind a kind of traffic.

use std::net::Shutdown;
use std::os::unix::thread::JoinHandleExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use anyhow::{Result, anyhow, ensure};
use nix::sched::CpuSet;
use socket2::Socket;

use crate::{Meter, wait_until};

/// Tells a sender that it is time to end.
#[derive(Clone, Default)]
pub(super) struct Stop(Arc<AtomicBool>);

impl Stop {
    pub fn is_set(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    pub fn set(&self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// A thread that works on one socket. Dropping it ends the thread, even if that is blocked.
pub(super) struct Worker<T> {
    pub socket: Arc<Socket>,
    stop: Stop,
    meter: Meter,
    thread: Option<JoinHandle<Result<T>>>,
}

impl<T: Send + 'static> Worker<T> {
    pub fn spawn(
        socket: Socket,
        meter: &Meter,
        work: impl FnOnce(&Socket, &Meter, &Stop) -> Result<T> + Send + 'static,
    ) -> Self {
        let (socket, meter, stop) = (Arc::new(socket), meter.clone(), Stop::default());
        let thread = thread::spawn({
            let (socket, meter, stop) = (socket.clone(), meter.clone(), stop.clone());
            move || work(&socket, &meter, &stop).inspect_err(|error| meter.fail(error))
        });
        Self {
            socket,
            stop,
            meter,
            thread: Some(thread),
        }
    }

    /// Keeps the thread on one CPU.
    pub fn pin(&self, cpu: usize) -> Result<()> {
        let thread = self.thread.as_ref().expect("the worker has not finished");
        let mut only = CpuSet::new();
        only.set(cpu)?;
        // SAFETY: the thread has not been joined, and a `CpuSet` is a `cpu_set_t`.
        let failure = unsafe {
            let set = (&raw const only).cast();
            libc::pthread_setaffinity_np(thread.as_pthread_t(), size_of_val(&only), set)
        };
        ensure!(failure == 0, "cannot keep a thread on CPU {cpu}");
        Ok(())
    }

    /// Asks the thread to end and returns its result.
    pub fn finish(&mut self) -> Result<T> {
        self.stop.set();
        let thread = self.thread.take().expect("a worker finishes once");
        wait_until("the traffic to end", || {
            self.meter.check().map(|()| thread.is_finished())
        })?;
        thread.join().map_err(|_| anyhow!("the traffic panicked"))?
    }
}

impl<T> Drop for Worker<T> {
    fn drop(&mut self) {
        self.stop.set();
        // Unsent data would keep the socket, and with it the namespace, for minutes.
        _ = self.socket.set_linger(Some(std::time::Duration::ZERO));
        _ = self.socket.shutdown(Shutdown::Both);
    }
}
