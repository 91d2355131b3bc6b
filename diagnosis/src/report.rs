//! What one node tells of itself and its paths, in one frame: records of a type byte, a length byte
//! and a value, as in a hello.

use braid_maps::{Mac, VlanId, limits};
use serde::{Deserialize, Serialize};

const NODE: u8 = 1;
const RAIL: u8 = 2;
const NEIGHBOUR: u8 = 3;
const PATHS: u8 = 4;

const NO_PORT: u8 = 0xff;
const PATH_BYTES: usize = 12;
/// As many as a hello allows.
const DEVICE_BYTES: usize = 24;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    pub mac: Mac,
    pub name: String,
    pub state: NodeState,
    /// Of the interface.
    pub mtu: u16,
    pub rails: Vec<RailReport>,
    /// All of them in a small cluster, and a sample in a large one. The worst come first.
    pub paths: Vec<PathReport>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NodeState {
    #[default]
    Redundant,
    /// Nothing is wrong with it, but it was built so that one failure would part it from a peer.
    NoSpare,
    Degraded,
    CutOff,
    /// It gave no report, though it answers probes.
    Silent,
    /// It is in the plan, and has not been heard.
    Absent,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RailReport {
    pub number: u8,
    pub device: String,
    pub has_carrier: bool,
    /// Its place among the node's ports in the plan.
    pub port: Option<u8>,
    /// Alike for rails with the same VLANs. 0 if they are not known.
    pub vlans_digest: u16,
    pub neighbour: Option<Neighbour>,
}

/// The far end of a rail's cable, as LLDP names it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Neighbour {
    pub switch: String,
    pub port: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PathReport {
    pub peer: Mac,
    pub rail: u8,
    pub peer_rail: u8,
    pub vlan: Option<VlanId>,
    pub outcome: Outcome,
    /// The probes that met no queue, and those of them that were lost.
    pub sent: u8,
    pub lost: u8,
}

/// The values are those on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    /// Full-size frames pass.
    Whole = 0,
    /// Small frames pass, and full-size ones were not tried.
    Passes = 1,
    /// Probes pass, but data is lost or the path keeps failing.
    Lossy = 2,
    /// Only small frames pass.
    Narrow = 3,
    /// It has never worked. It is to be expected only if both rails have the same VLANs.
    AbsentVlan = 4,
    /// It has never worked.
    Absent = 5,
    /// It has worked, and does no longer.
    Dead = 6,
    /// Broadcasts come back on its lane in a storm.
    Looped = 7,
}

impl Outcome {
    const ALL: [Self; 8] = [
        Self::Whole,
        Self::Passes,
        Self::Lossy,
        Self::Narrow,
        Self::AbsentVlan,
        Self::Absent,
        Self::Dead,
        Self::Looped,
    ];

    pub fn answers(self) -> bool {
        self <= Self::Narrow
    }

    pub fn is_silent(self) -> bool {
        !self.answers() && self != Self::Looped
    }
}

impl NodeState {
    /// Those that a node can tell of itself, by their values on the wire.
    const OWN: [Self; 4] = [Self::Redundant, Self::NoSpare, Self::Degraded, Self::CutOff];
}

impl Report {
    /// The most paths that a node probes for one report, and the most that it adds from what it
    /// knew before.
    pub const PROBED_PATHS: usize = 64;
    pub const KNOWN_PATHS: usize = 24;
    /// The small probes that a rail of 1 Gb/s sends for one report.
    pub const PROBES: usize = 384;
    /// With its headers, a report of this size fits the smallest MTU.
    pub const MOST_BYTES: usize = 1180;
    /// This much holds the longest name and the most rails.
    pub const LEAST_BYTES: usize = 480;

    /// The node and its rails, and as much of the rest as fits into `room`. The MAC is left out.
    pub fn encode(&self, room: usize) -> Vec<u8> {
        fn record(bytes: &mut Vec<u8>, kind: u8, parts: &[&[u8]]) {
            let value = parts.concat();
            bytes.extend([kind, value.len() as u8]);
            bytes.extend(value);
        }
        let mut bytes = Vec::new();
        let (state, mtu) = ([self.state as u8], self.mtu.to_le_bytes());
        let name = clip(&self.name, limits::NAME_BYTES).as_bytes();
        record(&mut bytes, NODE, &[&state, &mtu, name]);
        for rail in &self.rails {
            let port = rail.port.unwrap_or(NO_PORT);
            let head = [rail.number, rail.has_carrier.into(), port];
            let device = clip(&rail.device, DEVICE_BYTES).as_bytes();
            let digest = rail.vlans_digest.to_le_bytes();
            record(&mut bytes, RAIL, &[&head, &digest, device]);
        }
        for rail in &self.rails {
            let Some(Neighbour { switch, port }) = &rail.neighbour else {
                continue;
            };
            let [switch, port] = [switch, port].map(|it| clip(it, limits::NAME_BYTES).as_bytes());
            // Half of the room is kept for paths.
            if bytes.len() + 4 + switch.len() + port.len() <= room / 2 {
                let head = [rail.number, switch.len() as u8];
                record(&mut bytes, NEIGHBOUR, &[&head, switch, port]);
            }
        }
        for chunk in self.paths.chunks(usize::from(u8::MAX) / PATH_BYTES) {
            let fitting = room.saturating_sub(bytes.len() + 2) / PATH_BYTES;
            let paths: Vec<_> = chunk.iter().take(fitting).map(PathReport::encode).collect();
            if !paths.is_empty() {
                record(&mut bytes, PATHS, &[paths.as_flattened()]);
            }
        }
        bytes
    }

    /// `None` if the records break off, contradict each other or exceed a limit.
    pub fn decode(mac: Mac, mut bytes: &[u8]) -> Option<Self> {
        let text = |bytes: &[u8], limit| {
            let text = str::from_utf8(bytes).ok()?;
            (text.len() <= limit).then(|| text.to_owned())
        };
        let (mut node, mut rails, mut paths) = (None, Vec::<RailReport>::new(), Vec::new());
        while let Some((&[kind, length], rest)) = bytes.split_first_chunk() {
            let value;
            (value, bytes) = rest.split_at_checked(length.into())?;
            match kind {
                NODE => {
                    let (&[state, low, high], name) = value.split_first_chunk()?;
                    let state = NodeState::OWN.get(usize::from(state));
                    node = Some(Self {
                        mac,
                        name: text(name, limits::NAME_BYTES)?,
                        state: *state.unwrap_or(&NodeState::Degraded),
                        mtu: u16::from_le_bytes([low, high]),
                        ..Self::default()
                    });
                }
                RAIL => {
                    let (&[number, carrier, port, low, high], device) =
                        value.split_first_chunk()?;
                    let is_known = rails.iter().any(|rail| rail.number == number);
                    if is_known || usize::from(number) >= limits::RAILS {
                        return None;
                    }
                    rails.push(RailReport {
                        number,
                        device: text(device, DEVICE_BYTES)?,
                        has_carrier: carrier & 1 != 0,
                        port: (port != NO_PORT).then_some(port),
                        vlans_digest: u16::from_le_bytes([low, high]),
                        neighbour: None,
                    });
                }
                NEIGHBOUR => {
                    let (&[number, length], names) = value.split_first_chunk()?;
                    let (switch, port) = names.split_at_checked(length.into())?;
                    let rail = rails.iter_mut().find(|rail| rail.number == number)?;
                    rail.neighbour = Some(Neighbour {
                        switch: text(switch, limits::NAME_BYTES)?,
                        port: text(port, limits::NAME_BYTES)?,
                    });
                }
                PATHS => paths.extend(value.as_chunks().0.iter().filter_map(PathReport::decode)),
                _ => {}
            }
        }
        let node = node.filter(|_| bytes.is_empty())?;
        Some(Self {
            rails,
            paths,
            ..node
        })
    }
}

impl PathReport {
    fn encode(&self) -> [u8; PATH_BYTES] {
        let [a, b, c, d, e, f] = self.peer.octets;
        let rails = self.rail << 4 | self.peer_rail;
        let [low, high] = VlanId::raw(self.vlan).to_le_bytes();
        let Self { sent, lost, .. } = *self;
        let outcome = self.outcome as u8;
        [a, b, c, d, e, f, rails, low, high, outcome, sent, lost]
    }

    /// `None` for an outcome of a later release.
    fn decode(bytes: &[u8; PATH_BYTES]) -> Option<Self> {
        let [peer @ .., rails, low, high, outcome, sent, lost] = *bytes;
        Some(Self {
            peer: Mac::new(peer),
            rail: rails >> 4,
            peer_rail: rails & 0xf,
            vlan: VlanId::new(u16::from_le_bytes([low, high])),
            outcome: *Outcome::ALL.get(usize::from(outcome))?,
            sent,
            lost: lost.min(sent),
        })
    }
}

pub(crate) fn clip(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATH: PathReport = PathReport {
        peer: Mac::of_node([2; 5]),
        rail: 1,
        peer_rail: 7,
        vlan: VlanId::new(101),
        outcome: Outcome::Narrow,
        sent: 9,
        lost: 1,
    };

    fn report(name: &str, rails: u8, paths: usize) -> Report {
        let rail = |number| RailReport {
            number,
            device: clip(name, DEVICE_BYTES).into(),
            has_carrier: true,
            port: None,
            vlans_digest: 0x0201,
            neighbour: Some(Neighbour {
                switch: name.into(),
                port: "p".into(),
            }),
        };
        Report {
            name: name.into(),
            state: NodeState::Degraded,
            mtu: 1500,
            rails: (0..rails).map(rail).collect(),
            paths: vec![PATH; paths],
            ..Report::default()
        }
    }

    #[test]
    fn the_records_keep_their_bytes_and_later_ones_are_passed_over() {
        let bytes = b"\x01\x05\x02\xdc\x05n1\x02\x07\0\x01\xff\x01\x02n1\x03\x05\0\x02n1p\
            \x04\x0c\xb6\x02\x02\x02\x02\0\x17\x65\0\x03\x09\x01";
        let report = report("n1", 1, 1);
        assert_eq!(report.encode(Report::MOST_BYTES), bytes);
        let later = [&b"\xc8\x01x"[..], bytes].concat();
        assert_eq!(Report::decode(Mac::default(), &later), Some(report));
    }

    #[test]
    fn a_report_fits_its_room_and_keeps_its_rails_and_first_paths() {
        let most = Report::PROBED_PATHS + Report::KNOWN_PATHS;
        let read = |report: &Report, room| {
            let bytes = report.encode(room);
            assert!(bytes.len() <= room, "{} of {room}", bytes.len());
            Report::decode(Mac::default(), &bytes).unwrap()
        };
        let usual = report("node1024", 2, most);
        assert_eq!(read(&usual, Report::MOST_BYTES), usual);
        let largest = report(&"n".repeat(limits::NAME_BYTES), 8, most);
        for room in Report::LEAST_BYTES..=Report::MOST_BYTES {
            let cut = read(&largest, room);
            assert!(cut.rails.len() == 8 && cut.paths.len() > 10, "{room}");
        }
    }

    #[test]
    fn broken_records_are_refused() {
        let good = report("n1", 1, 1).encode(Report::MOST_BYTES);
        for bad in [
            &b"\x01"[..],
            b"\x01\x09ab",
            b"\x01\x04\0\0\0\xff",
            b"\x02\x05\0\0\0\0\0",
            b"\x02\x05\x08\0\0\0\0",
            b"\x03\x03\0\x02a",
            b"\x03\x02\x05\0",
        ] {
            let bytes = [&good, bad].concat();
            assert_eq!(Report::decode(Mac::default(), &bytes), None, "{bad:?}");
        }
        assert_eq!(Report::decode(Mac::default(), &[]), None);
    }
}
