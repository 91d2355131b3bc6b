//! Frames for a program, and the time that `BPF_PROG_TEST_RUN` reports for them.

use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Result, ensure};
use aya::programs::{SchedClassifier, TestRun, TestRunOptions};
use braid::datapath::{EGRESS, INGRESS};
use braid_maps::Mac;
use etherparse::{PacketBuilder, TcpOptionElement};

const TC_ACT_UNSPEC: u32 = u32::MAX;
const TC_ACT_REDIRECT: u32 = 7;
const HEADERS: usize = 66;
const SEQUENCE_AT: usize = 38;

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Egress,
    Ingress,
}

impl Direction {
    pub fn program(self) -> &'static str {
        match self {
            Self::Egress => EGRESS,
            Self::Ingress => INGRESS,
        }
    }
}

/// Packets of one size, for one hook.
#[derive(Clone, Copy)]
pub struct Load {
    pub direction: Direction,
    pub payload: usize,
}

/// The headers of a frame, so that many of them do not push the maps out of the cache.
pub type Headers = [u8; HEADERS];

impl Load {
    /// A TCP packet between two nodes. One that comes in has crossed between these two rails.
    pub fn frame(self, [us, peer]: [Mac; 2], [rail, peer_rail]: [u8; 2], port: u16) -> Headers {
        let (from, to) = match self.direction {
            Direction::Egress => (us, peer),
            Direction::Ingress => (peer.with_rail(peer_rail), us.with_rail(rail)),
        };
        let mut bytes = Vec::new();
        // Nobody has these addresses, so a copy that reaches a stack ends there.
        PacketBuilder::ethernet2(from.octets, to.octets)
            .ipv4([192, 0, 2, 1], [192, 0, 2, 2], 64)
            .tcp(port, 5000, 1, 1000)
            .ack(1)
            .options(&[
                TcpOptionElement::Noop,
                TcpOptionElement::Noop,
                TcpOptionElement::Timestamp(1, 2),
            ])
            .expect("they fit")
            .write(&mut bytes, &vec![0; self.payload])
            .expect("it is a valid segment");
        *bytes.first_chunk().expect("it has its headers")
    }

    /// The nanoseconds for each of `count` packets that the program must forward.
    pub fn forwarded(
        self,
        program: &SchedClassifier,
        ifindex: u32,
        frames: &[Headers],
        count: usize,
    ) -> Result<f64> {
        self.time(program, ifindex, frames, count, TC_ACT_REDIRECT)
    }

    /// The same for a program that must pass them on.
    pub fn passed(
        self,
        program: &SchedClassifier,
        frames: &[Headers],
        count: usize,
    ) -> Result<f64> {
        self.time(program, 0, frames, count, TC_ACT_UNSPEC)
    }

    /// The programs rewrite their frame, so each run has to be a call of its own, and includes one
    /// reading of the clock. That clock is coarse, so the result is the mean of the middle half.
    fn time(
        self,
        program: &SchedClassifier,
        ifindex: u32,
        frames: &[Headers],
        count: usize,
        verdict: u32,
    ) -> Result<f64> {
        let mut frame = vec![0; HEADERS + self.payload];
        // `struct __sk_buff` as far as `ifindex`.
        let mut context = [0; 11];
        context[10] = ifindex;
        // A segment that came or went again would be treated as a retransmission.
        static SEQUENCE: AtomicU32 = AtomicU32::new(0);
        let length = (count * self.payload) as u32;
        let first = SEQUENCE.fetch_add(length, Ordering::Relaxed);
        let times = (0..count)
            .zip(frames.iter().cycle())
            .map(|(number, headers)| {
                frame[..HEADERS].copy_from_slice(headers);
                let sequence = first.wrapping_add((number * self.payload) as u32);
                frame[SEQUENCE_AT..][..4].copy_from_slice(&sequence.to_be_bytes());
                let result = program.test_run(TestRunOptions {
                    data_in: Some(&frame),
                    ctx_in: Some(bytemuck::cast_slice(&context)),
                    ..TestRunOptions::new()
                })?;
                let found = result.return_value;
                ensure!(found == verdict, "the verdict is {found}, not {verdict}");
                Ok(result.duration.as_nanos() as f64)
            });
        let mut times: Vec<f64> = times.collect::<Result<_>>()?;
        times.sort_by(f64::total_cmp);
        let middle = &times[count / 4..count - count / 4];
        Ok(middle.iter().sum::<f64>() / middle.len() as f64)
    }
}
