//! Giving the programs a frame, and seeing what they make of it.
//!
//! `BPF_PROG_TEST_RUN` shows a verdict, but can neither give TC a tag or a pending checksum nor
//! show where a redirect leads. For those the frame goes through the rig's devices.

use aya::programs::{Program, TestRun, TestRunOptions};
use braid::datapath::{EGRESS, INGRESS, XDP};
use braid_lab::wait_until;

use crate::frames::Frame;
use crate::rig::Rig;
use crate::wires::Place;

#[derive(Clone, Copy, Debug)]
pub enum Hook {
    Egress,
    /// TC on the rail of this number, or on another device if there is no such rail.
    Ingress(u8),
    Xdp(u8),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Pass(Frame),
    /// To a device, or to nowhere without an error. For XDP, back out of the rail.
    Redirect(Frame),
    Drop,
}

impl Verdict {
    #[track_caller]
    pub fn redirected(self) -> Frame {
        match self {
            Self::Redirect(frame) => frame,
            other => panic!("not redirected: {other:?}"),
        }
    }
}

/// A name, a frame in, the verdict with the frame out, and the counters that move.
///
/// The counters are named as in status, in alphabetical order. `rx1` and `tx1` are rail 1's bytes.
pub type Row<'a> = (&'a str, Frame, Verdict, &'a str);

/// A frame that passes as it is, and uncounted.
pub fn untouched(name: &str, frame: Frame) -> Row<'_> {
    (name, frame.clone(), Verdict::Pass(frame), "")
}

pub fn dropped<'a>(name: &'a str, frame: Frame, reason: &'a str) -> Row<'a> {
    (name, frame, Verdict::Drop, reason)
}

/// Where frames ended up, and the counters that moved.
#[derive(Debug, PartialEq, Eq)]
pub struct Effect(pub Vec<(Place, Frame)>, pub String);

pub fn effect<const N: usize>(frames: [(Place, Frame); N], counters: &str) -> Effect {
    Effect(frames.into(), counters.into())
}

impl Rig {
    /// Runs the rows in order.
    #[track_caller]
    pub fn check<'a>(&mut self, hook: Hook, rows: impl IntoIterator<Item = Row<'a>>) {
        for (name, frame, verdict, counters) in rows {
            self.moved();
            let found = (self.run(hook, &frame), self.moved());
            let wanted = (verdict, counters.into());
            assert_eq!(found, wanted, "{name} at {hook:?}: {frame:?}");
        }
    }

    pub fn run(&mut self, hook: Hook, frame: &Frame) -> Verdict {
        self.run_burst(hook, frame, [0, 0])
    }

    /// Runs a GSO or GRO packet of so many segments of so many bytes.
    pub fn run_burst(&mut self, hook: Hook, frame: &Frame, [segments, size]: [u32; 2]) -> Verdict {
        let rail = |rail: u8| *self.wires.rails.get(usize::from(rail)).unwrap_or(&1);
        // `struct __sk_buff` as far as `gso_size`, and `struct xdp_md` as far as `ingress_ifindex`.
        let skb = |ifindex| {
            let mut words = vec![0; 45];
            (words[10], words[41], words[44]) = (ifindex, segments, size);
            words
        };
        let (name, context) = match hook {
            Hook::Egress => (EGRESS, skb(self.wires.interface)),
            Hook::Ingress(number) => (INGRESS, skb(rail(number))),
            Hook::Xdp(number) => (XDP, vec![0, frame.0.len() as u32, 0, rail(number)]),
        };
        let mut out = vec![0; frame.0.len() + 512];
        let options = TestRunOptions {
            data_in: Some(&frame.0),
            data_out: Some(&mut out),
            ctx_in: Some(bytemuck::cast_slice(&context)),
            ..TestRunOptions::new()
        };
        let result = match self.datapath.program(name).unwrap() {
            Program::SchedClassifier(program) => program.test_run(options),
            Program::Xdp(program) => program.test_run(options),
            _ => unreachable!("there are no others"),
        };
        let result = result.unwrap_or_else(|error| panic!("{frame:?}: {error:?}"));
        out.truncate(result.data_size_out as usize);
        match (name == XDP, result.return_value as i32) {
            (false, -1) | (true, 2) => Verdict::Pass(Frame(out)),
            (false, 7) | (true, 3) => Verdict::Redirect(Frame(out)),
            (false, 2) | (true, 1) => Verdict::Drop,
            (_, other) => panic!("{name} returned {other} for {frame:?}"),
        }
    }

    /// The rail on which a frame for the peer leaves.
    #[track_caller]
    pub fn rail_for(&mut self, frame: &Frame) -> u8 {
        let sent = self.run(Hook::Egress, frame).redirected();
        sent.source().rail().expect("it comes from a rail's MAC")
    }

    /// Sends a frame through the interface.
    pub fn transmit(&mut self, frame: &Frame) -> Effect {
        self.effect_of(|rig| assert!(rig.wires.transmit(frame, None)))
    }

    /// Sends a frame whose checksum, this far into its transport header, is left to the device.
    pub fn transmit_offloaded(&mut self, frame: &Frame, checksum: u8) -> Effect {
        self.effect_of(|rig| assert!(rig.wires.transmit(frame, Some(checksum))))
    }

    /// Has a frame come in on a rail's cable.
    pub fn arrive(&mut self, rail: u8, frame: &Frame) -> Effect {
        self.effect_of(|rig| rig.wires.arrive(rail, frame))
    }

    fn effect_of(&mut self, action: impl FnOnce(&Self)) -> Effect {
        self.wires.collect();
        self.moved();
        action(self);
        let (mut seen, moved) = (Vec::new(), self.moved());
        // Only the way from a rail to the interface has a queue in it.
        let is_due = moved.contains("rx");
        let delivery = wait_until("a frame on the interface", || {
            seen.extend(self.wires.collect());
            Ok(!is_due || seen.iter().any(|&(place, _)| place >= Place::Interface))
        });
        delivery.unwrap();
        seen.sort_by_key(|&(place, _)| place);
        Effect(seen, moved)
    }

    /// The names of the counters that have moved since the last call.
    pub fn moved(&mut self) -> String {
        let maps = &self.datapath.maps;
        let mut counters = maps.drops().unwrap();
        counters.extend(maps.activity().unwrap());
        // It moves with every plain frame, whatever becomes of that.
        counters.remove("plain_bursts_sent");
        for rail in [0, 1] {
            let traffic = maps.traffic(rail).unwrap();
            counters.insert(format!("rx{rail}"), traffic.rx_bytes);
            counters.insert(format!("tx{rail}"), traffic.tx_bytes);
        }
        let before = std::mem::replace(&mut self.counters, counters);
        let moved = (self.counters.iter()).filter(|&(name, now)| before.get(name) != Some(now));
        Vec::from_iter(moved.map(|(name, _)| name.as_str())).join(" ")
    }
}
