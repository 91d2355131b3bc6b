//! Whether a path that answers probes carries data too.
//!
//! A switch may treat IP packets otherwise than Braid's own frames: a firewall drops them, and a Linux
//! bridge with netfilter cuts off what follows them. So the kernels' counts of data are watched, and
//! some probes travel in IP packets.

use std::time::Duration;

use braid_maps::wire::{self, Ethernet, Trailer, in_ip};

/// Readings in which all data was lost, and probes in IP that were, with nothing between that came
/// through. Congestion loses much, but not everything.
const STRIKES: u8 = 4;
/// When a path is given data again, if no probe can tell that it is mended.
pub const RETRIAL: Duration = Duration::from_secs(60);

/// What has become of the latest probe in IP that arrived.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Passage {
    #[default]
    Unknown,
    Whole,
    Trimmed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Doubt {
    lost_readings: u8,
    lost_probes: u8,
    /// Whether the next check is to be a probe in IP.
    pub wants_probe: bool,
}

impl Doubt {
    /// Takes the segments whose fate a reading has told. Tells whether any has arrived.
    pub fn record_data(&mut self, covered: u32, lost: i32) -> bool {
        let has_arrived = i64::from(lost) < i64::from(covered);
        if has_arrived {
            (self.lost_readings, self.lost_probes) = (0, 0);
        } else if covered > 0 {
            self.lost_readings = self.lost_readings.saturating_add(1);
            self.wants_probe = true;
        }
        has_arrived
    }

    pub fn record_probe(&mut self, has_passed: bool) {
        self.lost_probes = self.lost_probes.saturating_add(1) * u8::from(!has_passed);
    }

    pub fn has_lost_probes(&self) -> bool {
        self.lost_probes > 0
    }

    pub fn is_damning(&self) -> bool {
        self.lost_readings.saturating_add(self.lost_probes) >= STRIKES
    }
}

/// Puts an untagged probe into an IP packet.
pub fn wrap(probe: &mut Vec<u8>) {
    const IPV4: [u8; 2] = [8, 0];
    const DONT_FRAGMENT: u8 = 0x40;
    const CHECKSUM: usize = 10;
    let body = size_of::<Ethernet>();
    let [high, low] = ((in_ip::HEADER + probe.len() - body) as u16).to_be_bytes();
    let (flags, protocol) = (DONT_FRAGMENT, in_ip::PROTOCOL);
    let fixed = [0x45, 0, high, low, 0, 0, flags, 0, 64, protocol, 0, 0];
    let mut header = [&fixed[..], &in_ip::SOURCE, &in_ip::DESTINATION].concat();
    let words = header.as_chunks().0.iter();
    let sum = words.map(|&word| u64::from(u16::from_be_bytes(word))).sum();
    header[CHECKSUM..][..2].copy_from_slice(&(!wire::fold(sum)).to_be_bytes());
    probe.splice(body - IPV4.len()..body, IPV4.into_iter().chain(header));
    probe.extend([0; Trailer::SIZE]);
}
