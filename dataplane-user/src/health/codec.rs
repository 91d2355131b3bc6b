//! Control frames as bytes, signed and checked.

use braid_maps::wire::{self, Control, Ethernet, kind};
use braid_maps::{Key, Mac, SipHasher, VlanId};
use bytemuck::Zeroable;

use super::Moment;

const ETHERNET: usize = size_of::<Ethernet>();
const TAG: usize = size_of::<u64>();

/// The number that stands for a cluster's name on the wire.
pub fn cluster_id(name: &str) -> u32 {
    let digest = blake3::derive_key("braid cluster id v1", name.as_bytes());
    u32::from_le_bytes(*digest.first_chunk().expect("a digest is longer"))
}

/// A control frame that is yet to be stamped, signed and sent.
#[derive(Clone, Debug, Default)]
pub struct Frame {
    pub rail: u8,
    pub vlan: Option<VlanId>,
    pub to: Mac,
    pub kind: u8,
    pub flags: u16,
    /// Comes back in the reply to a probe.
    pub serial: u32,
    /// The MTU that a probe tests, or 0.
    pub size: u16,
    /// Those of a hello, a question or an answer.
    pub records: Vec<u8>,
}

impl Frame {
    /// On the wire, with preamble, checksum and gap.
    pub fn cost(&self) -> usize {
        const FRAMING: usize = 24;
        FRAMING + (Control::SIZE + self.records.len()).max(ETHERNET + usize::from(self.size))
    }
}

#[derive(Clone, Default, PartialEq)]
pub struct Codec {
    /// Of the interface.
    pub mac: Mac,
    pub cluster: u32,
    pub epoch: u32,
    /// The first signs, and all verify.
    pub keys: Vec<Key>,
}

impl Codec {
    /// `now` is the frame's nonce and the start of its round trip, so read it just before sending.
    pub fn encode(&self, frame: &Frame, now: Moment) -> Vec<u8> {
        let mut header = Control {
            ethernet: Ethernet {
                destination: frame.to,
                source: self.mac.with_rail(frame.rail),
                ethertype: wire::ETHERTYPE.to_be(),
            },
            version: wire::VERSION,
            kind: frame.kind,
            flags: frame.flags,
            vlan: VlanId::raw(frame.vlan),
            cluster: self.cluster,
            sent_ns: now.ns,
            tx_segments: frame.serial,
            epoch: self.epoch,
            size: if has_records(frame.kind) {
                frame.records.len() as u16
            } else {
                frame.size
            },
            ..Control::zeroed()
        };
        let key = self.keys.first();
        header.tag = key.map_or(0, |key| header.sign(key));
        let mut bytes = bytemuck::bytes_of(&header).to_vec();
        if has_records(frame.kind) {
            bytes.extend(&frame.records);
            bytes.extend(records_tag(key, &header, &frame.records).to_le_bytes());
        }
        bytes.resize(bytes.len().max(ETHERNET + usize::from(frame.size)), 0);
        if frame.kind == kind::PROBE && frame.flags & wire::flag::IN_IP != 0 {
            super::carriage::wrap(&mut bytes);
        }
        Self::tag(&mut bytes, frame.vlan);
        bytes
    }

    /// Puts any untagged frame into a VLAN.
    pub fn tag(bytes: &mut Vec<u8>, vlan: Option<VlanId>) {
        if let Some(vlan) = vlan {
            let macs = size_of::<[Mac; 2]>();
            bytes.splice(
                macs..macs,
                [0x8100, vlan.get()].into_iter().flat_map(u16::to_be_bytes),
            );
        }
    }

    /// Takes a frame without its VLAN tag, and returns its header and its records.
    ///
    /// The kernel has vetted the header already, unless another program got in ahead of ours.
    pub fn decode<'a>(&self, bytes: &'a [u8]) -> Result<(Control, &'a [u8]), braid_maps::Drop> {
        use braid_maps::Drop::{
            Malformed, OtherCluster, Truncated, Unauthenticated, UnknownVersion,
        };

        let (header, rest) = bytes.split_at_checked(Control::SIZE).ok_or(Truncated)?;
        let header: Control = bytemuck::pod_read_unaligned(header);
        if header.version != wire::VERSION {
            return Err(UnknownVersion);
        } else if header.ethernet.source.rail().is_none()
            || header.vlan != VlanId::raw(VlanId::new(header.vlan))
        {
            return Err(Malformed);
        } else if header.cluster != self.cluster {
            return Err(OtherCluster);
        }
        let key = self.keys.iter().find(|key| header.sign(key) == header.tag);
        if key.is_none() && !(self.keys.is_empty() && header.tag == 0) {
            return Err(Unauthenticated);
        }
        if !has_records(header.kind) {
            return Ok((header, &[]));
        }
        let (records, rest) = rest.split_at_checked(header.size.into()).ok_or(Truncated)?;
        let tag = u64::from_le_bytes(*rest.first_chunk::<TAG>().ok_or(Truncated)?);
        if tag == records_tag(key, &header, records) {
            Ok((header, records))
        } else {
            Err(Unauthenticated)
        }
    }
}

fn has_records(kind: u8) -> bool {
    matches!(kind, kind::HELLO | kind::QUESTION | kind::ANSWER)
}

/// Binds the records to their header, which holds their length. They are padded to whole words.
///
/// A header's input begins with the MACs of its frame and this one with a tag, which nobody without
/// the key can choose, so that neither can pass for the other.
fn records_tag(key: Option<&Key>, header: &Control, records: &[u8]) -> u64 {
    let Some(key) = key else { return 0 };
    let mut hasher = SipHasher::new(key);
    hasher.write(header.tag);
    for chunk in records.chunks(TAG) {
        let mut word = [0; TAG];
        word[..chunk.len()].copy_from_slice(chunk);
        hasher.write(u64::from_le_bytes(word));
    }
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use braid_maps::Drop;

    use super::*;

    fn codec(keys: &[u64]) -> Codec {
        let keys = keys.iter().map(|&key| Key { words: [key, !key] }).collect();
        Codec {
            mac: Mac::of_node([1; 5]),
            cluster: cluster_id("a"),
            epoch: 7,
            keys,
        }
    }

    fn hello(codec: &Codec) -> Vec<u8> {
        let frame = Frame {
            to: wire::ALL_NODES,
            kind: kind::HELLO,
            records: b"some records".into(),
            ..Frame::default()
        };
        codec.encode(&frame, Moment { ns: 5 })
    }

    fn records(codec: &Codec, bytes: &[u8]) -> Result<Vec<u8>, Drop> {
        codec.decode(bytes).map(|(_, records)| records.to_vec())
    }

    #[test]
    fn either_key_verifies_and_no_other_does() {
        let bytes = hello(&codec(&[1]));
        for keys in [&[1][..], &[1, 2], &[2, 1]] {
            assert_eq!(records(&codec(keys), &bytes), Ok(b"some records".into()));
        }
        for keys in [&[2][..], &[]] {
            assert_eq!(records(&codec(keys), &bytes), Err(Drop::Unauthenticated));
        }
        assert_eq!(
            records(&codec(&[1]), &hello(&codec(&[]))),
            Err(Drop::Unauthenticated)
        );
    }

    #[test]
    fn no_signed_bit_can_be_changed_and_no_byte_left_off() {
        let codec = codec(&[1]);
        let bytes = hello(&codec);
        let arrival = std::mem::offset_of!(Control, arrived_ns)..Control::SIZE;
        for bit in (0..bytes.len() * 8).filter(|bit| !arrival.contains(&(bit / 8))) {
            let mut changed = bytes.clone();
            changed[bit / 8] ^= 1 << (bit % 8);
            assert!(codec.decode(&changed).is_err(), "bit {bit}");
        }
        for length in 0..bytes.len() {
            assert_eq!(records(&codec, &bytes[..length]), Err(Drop::Truncated));
        }
    }

    #[test]
    fn another_cluster_is_refused() {
        let other = Codec {
            cluster: cluster_id("b"),
            ..codec(&[])
        };
        assert_eq!(
            records(&other, &hello(&codec(&[]))),
            Err(Drop::OtherCluster)
        );
    }
}
