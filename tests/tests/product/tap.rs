//! Records a node's control frames on the wire, and makes others that look like them.

use anyhow::Result;
use braid::health::{self, Codec, Hello, Moment};
use braid_lab::{Capture, Frame, Lab, Mac};
use braid_maps::wire::{self, Control, kind};

/// Reads what `n2` sends to `n1` on their first rails, and adds to it behind the switch's back.
pub struct Tap {
    pub port: Capture,
    pub receiver: Mac,
    pub sender: Mac,
}

impl Tap {
    pub fn new(lab: &Lab) -> Result<Self> {
        let first_rail = |name| {
            let mac = lab.host(name).status()?.rails[0].more["mac"].clone();
            anyhow::Ok(serde_json::from_value(mac)?)
        };
        Ok(Self {
            port: Capture::both_ways(lab.switches(), lab.rail("n1", 1).ports()[0])?,
            receiver: first_rail("n1")?,
            sender: first_rail("n2")?,
        })
    }

    /// The control frames up to the next one of this kind.
    pub fn record(&self, last: u8) -> Result<Vec<Vec<u8>>> {
        let is_wanted =
            |frame: &Frame| (frame.source, frame.ethertype) == (self.sender, wire::ETHERTYPE);
        let frames = self
            .port
            .take_until(|frame| is_wanted(frame) && header(&frame.to_bytes()).kind == last)?;
        Ok(frames
            .iter()
            .filter(|frame| is_wanted(frame))
            .map(Frame::to_bytes)
            .collect())
    }

    /// What anybody on the network can learn from the next hello.
    pub fn overhear(&self) -> Result<Overheard> {
        let bytes = self.record(kind::HELLO)?.pop().expect("it ends with one");
        let header = header(&bytes);
        let records = &bytes[Control::SIZE..][..header.size.into()];
        let (hello, vlans) = Hello::decode(records).expect("it is a real hello");
        Ok(Overheard {
            rail: self.sender.rail().expect("it is a rail's MAC"),
            codec: Codec {
                mac: header.ethernet.source.node(),
                cluster: header.cluster,
                epoch: header.epoch,
                keys: Vec::new(),
            },
            later: Moment {
                ns: header.sent_ns + 3_600_000_000_000,
            },
            hello,
            vlans,
        })
    }

    pub fn send(&self, bytes: &[u8]) -> Result<()> {
        self.port.send_bytes(bytes)
    }
}

pub fn header(bytes: &[u8]) -> Control {
    bytemuck::pod_read_unaligned(&bytes[..Control::SIZE])
}

pub struct Overheard {
    pub rail: u8,
    pub codec: Codec,
    /// Far ahead on the node's clock.
    pub later: Moment,
    pub hello: Hello,
    pub vlans: Vec<health::Vlan>,
}

impl Overheard {
    pub fn frame(&self, to: Mac, kind: u8, flags: u16, records: Vec<u8>) -> Vec<u8> {
        let frame = health::Frame {
            rail: self.rail,
            to,
            kind,
            flags,
            records,
            ..Default::default()
        };
        self.codec.encode(&frame, self.later)
    }

    pub fn hello(&self, flags: u16) -> Vec<u8> {
        self.frame(
            wire::ALL_NODES,
            kind::HELLO,
            flags,
            self.hello.encode(&self.vlans),
        )
    }
}
