//! What a rail learns from LLDP (IEEE 802.1AB): the switch and the port at the far end of its cable.
//!
//! Anybody on the link can send these frames, so all that is kept is bounded, and is only text.

use std::time::Duration;

use braid_maps::{Mac, limits};

use crate::Neighbour;
use crate::report::clip;

pub const ETHERTYPE: u16 = 0x88cc;

const END: u8 = 0;
const CHASSIS_ID: u8 = 1;
const PORT_ID: u8 = 2;
const TIME_TO_LIVE: u8 = 3;
const PORT_DESCRIPTION: u8 = 4;
const SYSTEM_NAME: u8 = 5;
const CAPABILITIES: u8 = 7;

const CHASSIS_MAC: u8 = 4;
const PORT_MAC: u8 = 3;
const BRIDGE: u8 = 4;
/// More than this many on one link are no switch port.
const MOST_SENDERS: usize = 4;

/// One frame.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Announcement {
    /// Tells switches of the same name apart.
    pub chassis: String,
    port_id: String,
    pub neighbour: Neighbour,
    is_bridge: bool,
    /// Zero from a sender that stops.
    lifetime: Duration,
}

impl Announcement {
    /// `None` unless the frame is addressed to the link and has the three fields that it must.
    pub fn parse(frame: &[u8]) -> Option<Self> {
        let ([0x01, 0x80, 0xc2, 0, 0, 0 | 3 | 0x0e, ..], mut rest) =
            frame.split_first_chunk::<14>()?
        else {
            return None;
        };
        let mut fields = [None; CAPABILITIES as usize + 1];
        while let Some((&[high, low], after)) = rest.split_first_chunk() {
            let (kind, length) = (high >> 1, u16::from_be_bytes([high & 1, low]));
            if kind == END {
                break;
            }
            let value;
            (value, rest) = after.split_at_checked(length.into())?;
            if let Some(field) = fields.get_mut(usize::from(kind)) {
                field.get_or_insert(value);
            }
        }
        let field = |kind: u8| fields[usize::from(kind)];
        let named = |kind| field(kind).map(text).filter(|name| !name.is_empty());
        let (chassis, _) = id(field(CHASSIS_ID)?, CHASSIS_MAC)?;
        let (port_id, is_a_name) = id(field(PORT_ID)?, PORT_MAC)?;
        // Where the id is a MAC, as lldpd has it, the description is the port's name.
        let description = named(PORT_DESCRIPTION).filter(|_| !is_a_name);
        let enabled = field(CAPABILITIES).and_then(|value| value.get(3));
        let seconds = u16::from_be_bytes(*field(TIME_TO_LIVE)?.first_chunk()?);
        Some(Self {
            neighbour: Neighbour {
                switch: named(SYSTEM_NAME).unwrap_or_else(|| chassis.clone()),
                port: description.unwrap_or_else(|| port_id.clone()),
            },
            chassis,
            port_id,
            is_bridge: enabled.is_some_and(|bits| bits & BRIDGE != 0),
            lifetime: Duration::from_secs(seconds.into()),
        })
    }
}

/// An id as text, and whether it was sent as such. `mac` is the subtype of those that are MACs.
fn id(field: &[u8], mac: u8) -> Option<(String, bool)> {
    let (&subtype, value) = field.split_first().filter(|(_, value)| !value.is_empty())?;
    Some(match value.try_into() {
        Ok(octets) if subtype == mac => (Mac::new(octets).to_string(), false),
        // The next subtype is a network address.
        _ if subtype == mac + 1 => {
            let octets = value.iter().take(limits::NAME_BYTES / 2);
            (octets.map(|octet| format!("{octet:02x}")).collect(), false)
        }
        _ => (text(value), true),
    })
}

fn text(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes);
    clip(text.trim_matches([' ', '\0']), limits::NAME_BYTES).to_owned()
}

/// Those who announce themselves on one link. Times count from any fixed moment.
#[derive(Default)]
pub struct Senders {
    /// Each with the end of its life.
    known: Vec<(Announcement, Duration)>,
    /// Whether the cable has been unplugged since the last frame.
    may_have_moved: bool,
}

impl Senders {
    pub fn hear(&mut self, now: Duration, new: Announcement) {
        if std::mem::take(&mut self.may_have_moved) {
            self.known.clear();
        }
        let is_same =
            |old: &Announcement| (&old.chassis, &old.port_id) == (&new.chassis, &new.port_id);
        self.known.retain(|(old, _)| !is_same(old));
        if self.known.len() < MOST_SENDERS && !new.lifetime.is_zero() {
            let until = now + new.lifetime;
            self.known.push((new, until));
        }
    }

    /// Has the next frame replace all earlier ones.
    pub fn note_replugged(&mut self) {
        self.may_have_moved = true;
    }

    pub fn expire(&mut self, now: Duration) {
        self.known.retain(|&(_, until)| now < until);
    }

    /// The only sender, or else the only bridge. A switch that passes LLDP on shows many.
    pub fn nearest(&self) -> Option<&Announcement> {
        let all = self.known.iter().map(|(announcement, _)| announcement);
        let mut fitting = all.filter(|it| it.is_bridge || self.known.len() == 1);
        fitting.next().filter(|_| fitting.next().is_none())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn frame(fields: &[(u8, &[u8])]) -> Vec<u8> {
        let mut frame = b"\x01\x80\xc2\0\0\x0e\x02\0\0\0\0\x01\x88\xcc".to_vec();
        for &(kind, value) in fields {
            frame.extend((u16::from(kind) << 9 | value.len() as u16).to_be_bytes());
            frame.extend(value);
        }
        frame
    }

    fn sender(name: &str, seconds: u8, capabilities: u8) -> Announcement {
        let chassis = [b"\x07", name.as_bytes()].concat();
        let (life, capabilities) = ([0, seconds], [0, 0xff, 0, capabilities]);
        let fields = [
            (1, &*chassis),
            (2, b"\x05p1"),
            (3, &life),
            (7, &capabilities),
        ];
        Announcement::parse(&frame(&fields)).unwrap()
    }

    fn nearest(senders: &Senders) -> Option<&str> {
        senders.nearest().map(|it| &*it.neighbour.switch)
    }

    #[test]
    fn a_port_goes_by_its_id_unless_that_is_an_address() {
        let chassis = (1, &b"\x04\x02\0\0\0\0\x09"[..]);
        let long = [b'x'; 300];
        for (port, more, expected) in [
            (
                &b"\x05Gi1/0/1"[..],
                (4, &b"to n1"[..]),
                ["02:00:00:00:00:09", "Gi1/0/1"],
            ),
            (
                b"\x03\x02\0\0\0\0\x01",
                (4, b"swp1"),
                ["02:00:00:00:00:09", "swp1"],
            ),
            (
                b"\x03\x02\0\0\0\0\x01",
                (5, b"leaf1\0"),
                ["leaf1", "02:00:00:00:00:01"],
            ),
            (b"\x0717", (5, &long), [&"x".repeat(64), "17"]),
        ] {
            let padded = frame(&[
                chassis,
                (2, port),
                (3, b"\0\x78"),
                (127, b"any"),
                more,
                (0, b""),
            ]);
            let heard = Announcement::parse(&[&padded[..], b"\xff\xff"].concat()).unwrap();
            assert_eq!([heard.neighbour.switch, heard.neighbour.port], expected);
        }
    }

    #[test]
    fn a_frame_that_is_cut_short_or_not_for_the_link_is_refused() {
        let mut good = frame(&[(1, b"\x07a"), (2, b"\x07b"), (3, b"\0\x78")]);
        assert!(Announcement::parse(&good).is_some());
        assert!((0..good.len()).all(|length| Announcement::parse(&good[..length]).is_none()));
        good[0] = 0x02;
        assert_eq!(Announcement::parse(&good), None);
    }

    #[test]
    fn the_nearest_is_the_only_bridge_until_it_leaves_or_the_cable_moves() {
        let mut senders = Senders::default();
        senders.hear(SECOND, sender("host", 9, 0x80));
        senders.hear(SECOND, sender("leaf1", 4, BRIDGE));
        assert_eq!(nearest(&senders), Some("leaf1"));
        senders.hear(SECOND, sender("leaf2", 4, BRIDGE));
        assert_eq!(nearest(&senders), None);
        senders.hear(SECOND, sender("leaf1", 0, BRIDGE));
        assert_eq!(nearest(&senders), Some("leaf2"));
        senders.note_replugged();
        senders.hear(2 * SECOND, sender("leaf3", 4, BRIDGE));
        senders.expire(5 * SECOND);
        assert_eq!(nearest(&senders), Some("leaf3"));
        senders.expire(6 * SECOND);
        assert_eq!(nearest(&senders), None);
        (0..100).for_each(|it| senders.hear(SECOND, sender(&format!("s{it}"), 9, 0)));
        assert_eq!(senders.known.len(), MOST_SENDERS);
    }
}
