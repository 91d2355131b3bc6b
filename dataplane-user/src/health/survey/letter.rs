//! The frames of a survey.

use std::time::Duration;

use braid_maps::wire::{Control, kind};
use braid_maps::{Drop, Mac};

use crate::forwarding::PathId;
use crate::health::{Frame, Local, Moment, Peer};

/// Marks the serial of an exam's probe. Those of the usual checks have 20 bits.
pub const EXAM: u32 = 1 << 31;
/// How far a letter may lag behind its sender's newest hello.
const SKEW_NS: u64 = 1_000_000_000;

/// A frame for the surveyor, and the path that it came over.
#[derive(Debug)]
pub struct Mail {
    pub(super) from: Mac,
    pub(super) id: PathId,
    pub(super) content: Content,
}

#[derive(Debug)]
pub enum Content {
    Reply(Reply),
    Letter(Letter),
}

/// The reply to an exam's probe.
#[derive(Debug)]
pub struct Reply {
    pub serial: u32,
    pub is_padded: bool,
    pub sent: Moment,
    pub arrived: Moment,
}

/// A question or its answer. Either may pass through a third node.
#[derive(Clone, Debug, PartialEq)]
pub struct Letter {
    pub asker: Mac,
    pub subject: Mac,
    /// The asker's clock at the start of its survey.
    pub nonce: u64,
    pub body: Body,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Body {
    /// For a report of at most this age, in at most this many bytes.
    Question {
        age: Duration,
        room: usize,
    },
    /// A report will be ready after this time.
    Wait(Duration),
    Report(Vec<u8>),
}

impl Mail {
    pub(in crate::health) fn is_one(header: &Control) -> bool {
        match header.kind {
            kind::QUESTION | kind::ANSWER => true,
            kind::REPLY => header.tx_segments & EXAM != 0,
            _ => false,
        }
    }

    /// `None` if the sender is no peer, which is no fault of the frame.
    pub(in crate::health) fn read(
        now: Moment,
        local: &Local,
        sender: Option<&Peer>,
        id: PathId,
        header: &Control,
        records: &[u8],
    ) -> Result<Option<Self>, Drop> {
        let Some(peer) = sender.filter(|peer| peer.is_proven) else {
            return Ok(None);
        };
        let (content, is_fresh) = if header.kind == kind::REPLY {
            let [sent, arrived] = [header.sent_ns, header.arrived_ns].map(|ns| Moment { ns });
            let reply = Reply {
                serial: header.tx_segments & !EXAM,
                is_padded: header.size != 0,
                sent,
                arrived: if (sent..=now).contains(&arrived) {
                    arrived
                } else {
                    now
                },
            };
            (
                Content::Reply(reply),
                header.probe_epoch == local.codec.epoch,
            )
        } else {
            let letter = Letter::decode(header.kind, records).ok_or(Drop::Malformed)?;
            let is_recent = header.sent_ns.saturating_add(SKEW_NS) >= peer.stamp;
            (
                Content::Letter(letter),
                header.epoch == peer.epoch && is_recent,
            )
        };
        let from = peer.mac;
        (is_fresh.then_some(Some(Self { from, id, content }))).ok_or(Drop::Replayed)
    }
}

impl Letter {
    pub fn is_question(&self) -> bool {
        matches!(self.body, Body::Question { .. })
    }

    /// The node that wrote it, and the one that it is for.
    pub fn ends(&self) -> (Mac, Mac) {
        match self.is_question() {
            true => (self.asker, self.subject),
            false => (self.subject, self.asker),
        }
    }

    /// On the wire.
    pub fn cost(&self) -> usize {
        let records = self.encode().1;
        Frame {
            records,
            ..Frame::default()
        }
        .cost()
    }

    pub fn frame(&self, next: Mac, id: PathId) -> Frame {
        let (kind, records) = self.encode();
        Frame {
            rail: id.rail,
            vlan: id.vlan,
            to: next.with_rail(id.peer_rail),
            kind,
            records,
            ..Frame::default()
        }
    }

    /// Its kind of frame, and what follows the header.
    pub fn encode(&self) -> (u8, Vec<u8>) {
        let ms = |time: Duration| u32::try_from(time.as_millis()).unwrap_or(u32::MAX);
        let (kind, time, rest) = match &self.body {
            &Body::Question { age, room } => {
                (kind::QUESTION, ms(age), &(room as u16).to_le_bytes()[..])
            }
            &Body::Wait(time) => (kind::ANSWER, ms(time).max(1), &[][..]),
            Body::Report(report) => (kind::ANSWER, 0, &report[..]),
        };
        let (nonce, time) = (self.nonce.to_le_bytes(), time.to_le_bytes());
        let [asker, subject] = [&self.asker.octets, &self.subject.octets];
        (kind, [asker, subject, &nonce[..], &time, rest].concat())
    }

    pub fn decode(kind: u8, bytes: &[u8]) -> Option<Self> {
        let (&asker, rest) = bytes.split_first_chunk()?;
        let (&subject, rest) = rest.split_first_chunk()?;
        let (&nonce, rest) = rest.split_first_chunk()?;
        let (&time, rest) = rest.split_first_chunk()?;
        let time = Duration::from_millis(u32::from_le_bytes(time).into());
        let body = match kind {
            kind::QUESTION => Body::Question {
                age: time,
                room: u16::from_le_bytes(*rest.first_chunk()?).into(),
            },
            _ if !time.is_zero() => Body::Wait(time),
            _ if rest.len() > braid_diagnosis::Report::MOST_BYTES => return None,
            _ => Body::Report(rest.into()),
        };
        Some(Self {
            asker: Mac::new(asker),
            subject: Mac::new(subject),
            nonce: u64::from_le_bytes(nonce),
            body,
        })
    }
}

#[cfg(test)]
mod tests {
    use braid_diagnosis::Report;
    use braid_maps::limits;

    use super::*;

    #[test]
    fn letters_keep_their_bytes_and_the_largest_fits_the_smallest_mtu() {
        let (age, id) = (
            Duration::from_millis(258),
            PathId {
                rail: 0,
                vlan: None,
                peer_rail: 0,
            },
        );
        let head = b"\xb6\x01\x01\x01\x01\0\xb6\x02\x02\x02\x02\0\x09\0\0\0\0\0\0\0";
        let largest = [vec![0; 4], vec![7; Report::MOST_BYTES]].concat();
        for (body, kind, tail) in [
            (
                Body::Question { age, room: 480 },
                5,
                &b"\x02\x01\0\0\xe0\x01"[..],
            ),
            (Body::Wait(age), 6, b"\x02\x01\0\0"),
            (Body::Report(vec![7; Report::MOST_BYTES]), 6, &largest),
        ] {
            let [asker, subject] = [[1; 5], [2; 5]].map(Mac::of_node);
            let letter = Letter {
                asker,
                subject,
                nonce: 9,
                body,
            };
            let frame = letter.frame(subject, id);
            assert_eq!((frame.kind, &frame.records), (kind, &[head, tail].concat()));
            assert_eq!(Letter::decode(kind, &frame.records), Some(letter));
            let bytes = Local::default().codec.encode(&frame, Moment::default());
            assert!(bytes.len() - 14 <= limits::MIN_MTU as usize);
        }
    }
}
