//! A cable with a delay, for kernels without netem.
//!
//! Frames that one tap sends come out of the other a fixed time later, in order. Each travels with
//! its virtio-net header, so bursts and pending checksums survive.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::time::{Duration, Instant};
use std::{mem, thread};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::prctl::set_timerslack;
use nix::sys::time::TimeSpec;

use crate::Namespace;

/// Room for the longest burst with its virtio-net, Ethernet and VLAN headers.
const BUFFER: usize = 66_000;
/// Frames that wait in the kernel while the thread is off the CPU.
const TAP_QUEUE: usize = 10_000;

/// The thread ends when this is dropped, as that closes its pipe.
pub(crate) struct DelayLine {
    _alive: PipeWriter,
}

impl DelayLine {
    pub fn new(namespace: &Namespace, names: &[String; 2], delay: Duration) -> Result<Self> {
        let taps = namespace
            .enter(|| Ok([open_tap(&names[0])?, open_tap(&names[1])?]))
            .context("cannot make the taps of a delay line")?;
        let raise = |name| format!("link set dev {name} txqueuelen {TAP_QUEUE} up");
        namespace.batch("ip", &names.each_ref().map(raise))?;
        let (closed, alive) = io::pipe()?;
        thread::spawn(move || carry(&taps, delay, &closed));
        Ok(Self { _alive: alive })
    }
}

fn open_tap(name: &str) -> Result<File> {
    let mut options = File::options();
    options
        .read(true)
        .write(true)
        .custom_flags(libc::O_NONBLOCK);
    let tap = options.open("/dev/net/tun")?;
    // SAFETY: an ifreq is plain data, for which zeros are valid.
    let mut request: libc::ifreq = unsafe { mem::zeroed() };
    for (to, from) in request.ifr_name.iter_mut().zip(name.bytes()) {
        *to = from as _;
    }
    request.ifr_ifru.ifru_flags = (libc::IFF_TAP | libc::IFF_NO_PI | libc::IFF_VNET_HDR) as _;
    // SAFETY: TUNSETIFF takes a pointer to an ifreq.
    Errno::result(unsafe { libc::ioctl(tap.as_raw_fd(), libc::TUNSETIFF, &raw mut request) })?;
    let offloads = libc::TUN_F_CSUM | libc::TUN_F_TSO4 | libc::TUN_F_TSO6 | libc::TUN_F_TSO_ECN;
    let offloads = libc::c_ulong::from(offloads);
    // SAFETY: TUNSETOFFLOAD takes an integer.
    Errno::result(unsafe { libc::ioctl(tap.as_raw_fd(), libc::TUNSETOFFLOAD, offloads) })?;
    Ok(tap)
}

struct InFlight {
    due: Instant,
    exit: usize,
    bytes: Vec<u8>,
}

fn carry(taps: &[File; 2], delay: Duration, closed: &PipeReader) {
    // Wake on time and ahead of busy programs. Without these the line still works, with jitter.
    _ = set_timerslack(1);
    let priority = libc::sched_param { sched_priority: 1 };
    // SAFETY: the parameter outlives the call.
    unsafe { libc::sched_setscheduler(0, libc::SCHED_FIFO, &raw const priority) };

    let mut line = VecDeque::<InFlight>::new();
    let mut buffer = vec![0; BUFFER];
    loop {
        let mut ready = [taps[0].as_fd(), taps[1].as_fd(), closed.as_fd()]
            .map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        let pause = line.front().map(|frame| frame.due - Instant::now());
        _ = ppoll(&mut ready, pause.map(TimeSpec::from), None);
        if ready[2].any() == Some(true) {
            return;
        }
        for (entry, mut tap) in taps.iter().enumerate() {
            if let Ok(length) = tap.read(&mut buffer) {
                line.push_back(InFlight {
                    due: Instant::now() + delay,
                    exit: 1 - entry,
                    bytes: buffer[..length].to_vec(),
                });
            }
        }
        let now = Instant::now();
        while let Some(frame) = line.pop_front_if(|frame| frame.due <= now) {
            // A tap that is down loses the frame, as a wire would.
            _ = (&taps[frame.exit]).write(&frame.bytes);
        }
    }
}
