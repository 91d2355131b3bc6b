//! LLDP frames, one after another on one rail. What is kept of them fits a report.
#![no_main]

use std::time::Duration;

use braid_diagnosis::lldp::{Announcement, Senders};
use braid_maps::limits::NAME_BYTES;

const HEADER: &[u8] = b"\x01\x80\xc2\0\0\x0e\x02\0\0\0\0\x01\x88\xcc";

libfuzzer_sys::fuzz_target!(|frames: Vec<&[u8]>| {
    let mut senders = Senders::default();
    for (frame, now) in frames.into_iter().zip((0..).map(Duration::from_secs)) {
        for frame in [frame, &[HEADER, frame].concat()] {
            if let Some(announcement) = Announcement::parse(frame) {
                senders.hear(now, announcement);
            }
        }
        senders.expire(now);
        if let Some(it) = senders.nearest() {
            let names = [&it.chassis, &it.neighbour.switch, &it.neighbour.port];
            assert!(names.iter().all(|name| name.len() <= NAME_BYTES));
        }
    }
});
