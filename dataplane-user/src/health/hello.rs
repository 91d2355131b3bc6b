//! What a node tells its peers about itself: records of a type byte, a length byte and a value.

use std::net::IpAddr;

use braid_maps::{Rate, VlanId, limits};

use super::Vlan;
use super::guests::Message;

const NAME: u8 = 1;
const MTU: u8 = 2;
const RAIL: u8 = 3;
const ADDRESS: u8 = 4;
const VLANS: u8 = 5;
const ABILITIES: u8 = 6;

const ANSWERS_IN_IP: u8 = 1;

const NO_PORT: u8 = 0xff;
const DRAINED_VLAN: u16 = 0x8000;
/// With this many, a hello still fits the smallest MTU.
pub const MOST_ADDRESSES: usize = 16;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Hello {
    pub name: Box<str>,
    /// Of the interface.
    pub mtu: u16,
    pub rails: Box<[RailInfo]>,
    pub addresses: Box<[IpAddr]>,
    /// Whether its kernel answers a probe that comes in an IP packet.
    pub answers_in_ip: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RailInfo {
    pub number: u8,
    pub condition: Condition,
    /// Its place among the node's ports in the plan.
    pub port: Option<u8>,
    pub speed: Rate,
    pub device: Box<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Condition {
    Up,
    Drained,
    /// The NIC is absent, down or unplugged.
    NoCarrier,
}

impl Hello {
    pub fn rail(&self, number: u8) -> Option<&RailInfo> {
        self.rails.iter().find(|rail| rail.number == number)
    }

    /// `vlans` are those of the rail that sends the hello. All rails' would not fit one frame.
    pub fn encode(&self, vlans: &[Vlan]) -> Vec<u8> {
        let mut bytes = Vec::new();
        let mut record = |kind: u8, value: &[u8]| {
            bytes.extend([kind, value.len() as u8]);
            bytes.extend(value);
        };
        record(NAME, self.name.as_bytes());
        record(MTU, &self.mtu.to_le_bytes());
        for rail in &self.rails {
            let head = [
                rail.number,
                rail.condition as u8,
                rail.port.unwrap_or(NO_PORT),
            ];
            record(
                RAIL,
                &[
                    &head[..],
                    &rail.speed.bps().to_le_bytes(),
                    rail.device.as_bytes(),
                ]
                .concat(),
            );
        }
        for address in self.addresses.iter().take(MOST_ADDRESSES) {
            match address {
                IpAddr::V4(address) => record(ADDRESS, &address.octets()),
                IpAddr::V6(address) => record(ADDRESS, &address.octets()),
            }
        }
        if self.answers_in_ip {
            record(ABILITIES, &[ANSWERS_IN_IP]);
        }
        for chunk in vlans.chunks(usize::from(u8::MAX / 2)) {
            let word =
                |vlan: &Vlan| VlanId::raw(vlan.id) | if vlan.drained { DRAINED_VLAN } else { 0 };
            record(
                VLANS,
                &chunk
                    .iter()
                    .map(word)
                    .flat_map(u16::to_le_bytes)
                    .collect::<Vec<_>>(),
            );
        }
        bytes
    }

    /// `None` if the records break off, contradict each other or exceed a limit.
    pub fn decode(mut bytes: &[u8]) -> Option<(Self, Vec<Vlan>)> {
        let text = |bytes: &[u8], limit: usize| {
            str::from_utf8(bytes)
                .ok()
                .filter(|text| text.len() <= limit)
                .map(Box::from)
        };
        let (mut name, mut mtu, mut abilities) = (None, None, 0);
        let (mut rails, mut addresses, mut vlans) =
            (Vec::<RailInfo>::new(), Vec::new(), Vec::new());
        while let Some((kind, value)) = next_record(&mut bytes) {
            match kind {
                NAME => name = Some(text(value, limits::NAME_BYTES)?),
                MTU => mtu = Some(u16::from_le_bytes(value.try_into().ok()?)),
                RAIL => {
                    let (&[number, condition, port], rest) = value.split_first_chunk()?;
                    let (&speed, device) = rest.split_first_chunk()?;
                    if usize::from(number) >= limits::RAILS
                        || rails.iter().any(|rail| rail.number == number)
                    {
                        return None;
                    }
                    rails.push(RailInfo {
                        number,
                        // A condition of a later release is taken for the most cautious one that
                        // still works.
                        condition: [Condition::Up, Condition::Drained, Condition::NoCarrier]
                            .get(usize::from(condition))
                            .copied()
                            .unwrap_or(Condition::Drained),
                        port: (port != NO_PORT).then_some(port),
                        speed: Rate::from_bps(u64::from_le_bytes(speed).max(1)),
                        device: text(device, libc::IFNAMSIZ + 8)?,
                    });
                }
                ADDRESS => addresses.push(address(value)?),
                ABILITIES => abilities = *value.first()?,
                VLANS => {
                    let words = value
                        .as_chunks()
                        .0
                        .iter()
                        .map(|&word| u16::from_le_bytes(word));
                    vlans.extend(words.map(|word| Vlan {
                        id: VlanId::new(word & !DRAINED_VLAN),
                        drained: word & DRAINED_VLAN != 0,
                    }));
                }
                _ => {}
            }
        }
        addresses.truncate(MOST_ADDRESSES);
        let mtu = mtu.filter(|&mtu| mtu >= super::mtu::SMALLEST)?;
        let hello = Self {
            name: name?,
            mtu,
            rails: rails.into(),
            addresses: addresses.into(),
            answers_in_ip: abilities & ANSWERS_IN_IP != 0,
        };
        bytes.is_empty().then_some((hello, vlans))
    }

    /// The messages about guests among a hello's records.
    pub fn mail(mut bytes: &[u8]) -> Vec<Message> {
        let records = std::iter::from_fn(|| next_record(&mut bytes));
        let messages = records.filter(|&(kind, _)| kind == Message::RECORD);
        (messages.filter_map(|(_, value)| Message::decode(value))).collect()
    }
}

/// Takes a record off the front, if a whole one is there.
fn next_record<'a>(bytes: &mut &'a [u8]) -> Option<(u8, &'a [u8])> {
    let (&[kind, length], rest) = bytes.split_first_chunk()?;
    let value;
    (value, *bytes) = rest.split_at_checked(length.into())?;
    Some((kind, value))
}

/// `None` unless the bytes are as many as an address has.
pub fn address(bytes: &[u8]) -> Option<IpAddr> {
    let short = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    short
        .or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from))
        .ok()
}

#[cfg(test)]
mod tests {
    use braid_maps::wire::Control;

    use super::*;

    fn largest() -> (Hello, Vec<Vlan>) {
        let rail = |number| RailInfo {
            number,
            condition: Condition::Drained,
            port: Some(number),
            speed: Rate::from_mbps(2500),
            device: "02:00:5e:10:00:01".into(),
        };
        let hello = Hello {
            name: "n".repeat(limits::NAME_BYTES).into(),
            mtu: 9000,
            answers_in_ip: true,
            rails: (0..limits::RAILS as u8).map(rail).collect(),
            addresses: (0..MOST_ADDRESSES as u8)
                .map(|last| IpAddr::from([last; 16]))
                .collect(),
        };
        (
            hello,
            (0..=limits::VLANS_PER_RAIL as u16)
                .map(|id| Vlan {
                    id: VlanId::new(id),
                    drained: id % 2 == 0,
                })
                .collect(),
        )
    }

    #[test]
    fn the_largest_hello_reads_back_and_fits_the_smallest_mtu_with_a_message() {
        let (hello, vlans) = largest();
        let bytes = hello.encode(&vlans);
        assert!(
            Control::SIZE + bytes.len() + Message::OF_LINK + 8 <= limits::MIN_MTU as usize,
            "{}",
            bytes.len()
        );
        assert_eq!(Hello::decode(&bytes), Some((hello, vlans)));
    }

    #[test]
    fn the_records_of_version_1_keep_their_bytes() {
        let bytes = b"\x01\x02n1\x02\x02\xdc\x05\x03\x0f\x01\x00\xff\x00\xca\x9a\x3b\0\0\0\0eth1\x04\x04\x0a\x09\x00\x01\x05\x04\x00\x00\x65\x80";
        let rail = RailInfo {
            number: 1,
            condition: Condition::Up,
            port: None,
            speed: Rate::from_mbps(1000),
            device: "eth1".into(),
        };
        let hello = Hello {
            name: "n1".into(),
            mtu: 1500,
            answers_in_ip: false,
            rails: [rail].into(),
            addresses: [IpAddr::from([10, 9, 0, 1])].into(),
        };
        let vlans = vec![
            Vlan {
                id: None,
                drained: false,
            },
            Vlan {
                id: VlanId::new(101),
                drained: true,
            },
        ];
        assert_eq!(hello.encode(&vlans), bytes);
        assert_eq!(Hello::decode(bytes), Some((hello, vlans)));
    }

    #[test]
    fn records_of_a_later_release_are_passed_over() {
        let (hello, vlans) = largest();
        let bytes = [&[200, 3, 1, 2, 3][..], &hello.encode(&vlans)].concat();
        assert_eq!(Hello::decode(&bytes), Some((hello, vlans)));
    }

    #[test]
    fn broken_records_are_refused() {
        let good = b"\x01\x02n1\x02\x02\xdc\x05";
        assert!(Hello::decode(good).is_some());
        for bad in [
            &b"\x01"[..],
            b"\x01\x05ab",
            b"\x01\x01\xff",
            b"\x02\x02\x00\x00",
            b"\x04\x03abc",
            b"\x03\x0b\x08\0\0\0\0\0\0\0\0\0\0",
        ] {
            assert_eq!(Hello::decode(&[good, bad].concat()), None, "{bad:?}");
        }
    }
}
