//! Simulated peers: one thread that speaks the wire format for thousands of nodes.
//!
//! They say hello as often as nodes of so large a cluster do, and answer every probe. They also
//! return each probe with one of their own, since a real peer checks a path as often as we do.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use braid::config::read_keys;
use braid::health::{
    Census, Codec, Condition, Frame, Hello, Moment, Periods, RailInfo, Vlan, cluster_id,
};
use braid_lab::{Capture, Cluster, Host, wait_until};
use braid_maps::wire::{self, Control, flag, kind};
use braid_maps::{Key, Mac, VlanId};
use nix::poll::{PollFd, PollFlags, poll};

pub const RAILS: usize = 2;
pub const VLANS: [u16; 4] = [101, 102, 103, 104];
/// The node's own address among the peers.
pub const SUBNET: &str = "10.10.0.1/16";

const MTU: u16 = 1500;
/// No simulated peer ever restarts.
const EPOCH: u32 = 1;
/// The peers start one after another.
const JOIN_PERIOD: Duration = Duration::from_millis(5);
/// Preamble, checksum and gap.
const FRAMING: usize = 24;

pub fn mac(peer: u16) -> Mac {
    let [high, low] = peer.to_be_bytes();
    Mac::of_node([0, 0, high, low, 0])
}

pub fn address(peer: u16) -> Ipv4Addr {
    Ipv4Addr::from(u32::from_be_bytes([10, 10, 1, 0]) + u32::from(peer))
}

fn peer_of(mac: Mac) -> u16 {
    u16::from_be_bytes([mac.octets[3], mac.octets[4]])
}

pub struct Crowd {
    pub peers: u16,
    vlans: &'static [u16],
    key: Option<Key>,
    /// How many paths the node has sent a full-size probe on.
    checked_paths: AtomicUsize,
    /// The control frames of each rail on the wire, both directions added up.
    pub control_bytes: [AtomicU64; RAILS],
    is_over: AtomicBool,
    rails: [Capture; RAILS],
    start: Instant,
}

impl Crowd {
    /// The peers live behind the rails of `host`, each with these VLANs on both.
    pub fn new(host: &Host, peers: u16, vlans: &'static [u16]) -> Result<Self> {
        Ok(Self {
            peers,
            vlans,
            key: None,
            checked_paths: AtomicUsize::default(),
            control_bytes: Default::default(),
            is_over: AtomicBool::default(),
            rails: [
                Capture::incoming(host, "eth1")?,
                Capture::incoming(host, "eth2")?,
            ],
            start: Instant::now(),
        })
    }

    pub fn with_key(mut self, file: &Path) -> Result<Self> {
        self.key = Some(bytemuck::cast(read_keys(file)?[0]));
        Ok(self)
    }

    /// The schedule of a node that has these peers.
    pub fn periods(&self) -> Periods {
        let paths = usize::from(self.peers) * self.vlans.len();
        let hello = Frame {
            records: records(self.peers, self.vlans),
            ..Frame::default()
        };
        let census = Census {
            speed: Cluster::SPEED,
            mtu: MTU,
            hello_bytes: paths * hello.cost(),
            paths,
            active_paths: paths,
        };
        Periods::new(census, Duration::ZERO)
    }

    /// Plays the peers for as long as `work` takes.
    pub fn play_during<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        thread::scope(|scope| {
            let playing = scope.spawn(|| self.play());
            let worked = work();
            self.is_over.store(true, Relaxed);
            let played = playing.join().expect("the peers do not panic");
            played.and(worked)
        })
    }

    /// Waits until the node has checked every path. Its daemon would spend memory on saying so.
    pub fn wait_until_checked(&self) -> Result<()> {
        let paths = usize::from(self.peers) * RAILS * self.vlans.len();
        let checked = || self.checked_paths.load(Relaxed);
        while checked() < paths {
            let before = checked().min(paths - 1);
            let what = format!("the node to check more than {before} of {paths} paths");
            wait_until(&what, || Ok(checked() > before))?;
        }
        Ok(())
    }

    fn play(&self) -> Result<()> {
        let hello_period = self.periods().hello / self.peers.into();
        let (mut joins, mut turns) = (0..self.peers, (0..self.peers).cycle());
        let (mut next_join, mut next_hello) = (Instant::now(), Instant::now());
        let mut checked = BTreeSet::new();
        while !self.is_over.load(Relaxed) {
            let mut ready =
                (self.rails.each_ref()).map(|it| PollFd::new(it.as_fd(), PollFlags::POLLIN));
            poll(&mut ready, 2_u8)?;
            for (rail, capture) in (0..).zip(&self.rails) {
                for frame in capture.take()? {
                    self.hear(rail, frame, &mut checked)?;
                }
            }
            self.checked_paths.store(checked.len(), Relaxed);

            if next_join <= Instant::now()
                && let Some(peer) = joins.next()
            {
                next_join += JOIN_PERIOD;
                self.say_hello(peer)?;
            }
            if next_hello <= Instant::now() {
                next_hello += hello_period;
                let peer = turns.next().context("there are no peers")?;
                if peer < joins.start {
                    self.say_hello(peer)?;
                }
            }
        }
        Ok(())
    }

    fn now(&self) -> Moment {
        let ns = self.start.elapsed().as_nanos() as u64;
        Moment { ns }
    }

    fn say_hello(&self, peer: u16) -> Result<()> {
        let codec = Codec {
            mac: mac(peer),
            cluster: cluster_id(""),
            epoch: EPOCH,
            keys: Vec::from_iter(self.key),
        };
        let mut hello = Frame {
            to: wire::ALL_NODES,
            kind: kind::HELLO,
            records: records(peer, self.vlans),
            ..Frame::default()
        };
        for rail in 0..RAILS as u8 {
            for &vlan in self.vlans {
                (hello.rail, hello.vlan) = (rail, VlanId::new(vlan));
                self.send(rail, &codec.encode(&hello, self.now()))?;
            }
        }
        Ok(())
    }

    fn hear(
        &self,
        rail: u8,
        mut frame: braid_lab::Frame,
        checked: &mut BTreeSet<(Mac, u16)>,
    ) -> Result<()> {
        if frame.ethertype != wire::ETHERTYPE {
            return Ok(());
        }
        self.count(rail, &frame.to_bytes());
        let vlan = frame.vlan.take();
        let bytes = frame.to_bytes();
        let header = bytes
            .get(..Control::SIZE)
            .context("a control frame is cut short")?;
        let mut control: Control = bytemuck::pod_read_unaligned(header);
        if control.kind != kind::PROBE || peer_of(frame.destination) >= self.peers {
            return Ok(());
        }
        if control.size == MTU {
            checked.insert((frame.destination, control.vlan));
        }
        (frame.source, frame.destination, frame.vlan) = (frame.destination, frame.source, vlan);
        (control.ethernet.source, control.ethernet.destination) = (frame.source, frame.destination);
        (control.probe_epoch, control.epoch) = (control.epoch, EPOCH);
        control.received_us = (self.now().ns / 1000) as u32;
        for kind in [kind::PROBE, kind::REPLY] {
            control.kind = kind;
            control.tag = self.key.map_or(0, |key| control.sign(&key));
            let fields = &bytemuck::bytes_of(&control)[size_of::<wire::Ethernet>()..];
            frame.payload[..fields.len()].copy_from_slice(fields);
            // As the kernel does, since padding tests one direction only.
            if kind == kind::REPLY && control.flags & flag::FROM_DAEMON != 0 {
                frame.payload.truncate(fields.len());
            }
            self.send(rail, &frame.to_bytes())?;
        }
        Ok(())
    }

    fn send(&self, rail: u8, bytes: &[u8]) -> Result<()> {
        self.count(rail, bytes);
        self.rails[usize::from(rail)].send_bytes(bytes)
    }

    fn count(&self, rail: u8, bytes: &[u8]) {
        self.control_bytes[usize::from(rail)].fetch_add((bytes.len() + FRAMING) as u64, Relaxed);
    }
}

fn records(peer: u16, vlans: &[u16]) -> Vec<u8> {
    let rail = |number| RailInfo {
        number,
        condition: Condition::Up,
        port: None,
        speed: Cluster::SPEED,
        device: format!("eth{}", number + 1).into(),
    };
    let hello = Hello {
        name: format!("peer{peer:05}").into(),
        mtu: MTU,
        answers_in_ip: false,
        rails: (0..RAILS as u8).map(rail).collect(),
        addresses: [address(peer).into()].into(),
    };
    let vlans = vlans.iter().map(|&id| Vlan {
        id: VlanId::new(id),
        drained: false,
    });
    hello.encode(&Vec::from_iter(vlans))
}
