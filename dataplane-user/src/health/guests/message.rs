//! What nodes tell each other of guests. Each message is a record of a hello.

use braid_maps::{Pair, Station, Tag};

/// A channel, as its two ends name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    pub number: u16,
    pub pair: Pair,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Message {
    /// To all: who has this guest?
    Seek(Station),
    Have(Station),
    /// To all: this guest is ours now, whoever had it before.
    Arrived(Station),
    /// From the sending end, for a new channel or to confirm one.
    Offer(Link),
    /// Likewise, but to be accepted only if the guest has just sent a frame outside its channels.
    Check(Link),
    Accept(Link),
    /// In answer, or when the guest leaves.
    Refuse(Link),
    /// From the sending end.
    Close(Link),
}

impl Message {
    pub const RECORD: u8 = 7;
    /// The sizes of the two forms of record.
    pub const OF_STATION: usize = 3 + size_of::<Station>();
    pub const OF_LINK: usize = 5 + size_of::<Pair>();

    pub fn encode(&self) -> Vec<u8> {
        let about = |station: &Station| bytemuck::bytes_of(station).to_vec();
        let of =
            |link: &Link| [&link.number.to_le_bytes(), bytemuck::bytes_of(&link.pair)].concat();
        let (verb, body) = match self {
            Self::Seek(station) => (1, about(station)),
            Self::Have(station) => (2, about(station)),
            Self::Arrived(station) => (3, about(station)),
            Self::Offer(link) => (4, of(link)),
            Self::Check(link) => (5, of(link)),
            Self::Accept(link) => (6, of(link)),
            Self::Refuse(link) => (7, of(link)),
            Self::Close(link) => (8, of(link)),
        };
        [&[Self::RECORD, 1 + body.len() as u8, verb], &body[..]].concat()
    }

    /// Takes a record's value. `None` is one of a later release, or one that makes no sense.
    pub fn decode(value: &[u8]) -> Option<Self> {
        let (&verb, body) = value.split_first()?;
        let station = || bytemuck::try_pod_read_unaligned(body).ok();
        let link = || {
            let (&number, pair) = body.split_first_chunk()?;
            let number = u16::from_le_bytes(number);
            let pair: Pair = bytemuck::try_pod_read_unaligned(pair).ok()?;
            let has_tag = matches!(pair.tag.protocol, Tag::DOT1Q | Tag::DOT1AD);
            (number != 0 && (has_tag || pair.tag == Tag::NONE) && !pair.source.is_group())
                .then_some(Link { number, pair })
        };
        match verb {
            1 => station().map(Self::Seek),
            2 => station().map(Self::Have),
            3 => station().map(Self::Arrived),
            4 => link().map(Self::Offer),
            5 => link().map(Self::Check),
            6 => link().map(Self::Accept),
            7 => link().map(Self::Refuse),
            8 => link().map(Self::Close),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use braid_maps::Mac;

    use super::*;

    #[test]
    fn messages_keep_their_bytes() {
        let pair = Pair {
            destination: Mac::new([2, 0, 0, 0, 0, 1]),
            source: Mac::new([2, 0, 0, 0, 0, 2]),
            tag: Tag::of(20),
        };
        let (station, link) = (pair.to(), Link { number: 258, pair });
        let of_station = [Message::Seek, Message::Have, Message::Arrived].map(|make| {
            (
                make(station),
                &b"\x02\0\0\0\0\x01\x14\0"[..],
                Message::OF_STATION,
            )
        });
        let body = &b"\x02\x01\x02\0\0\0\0\x01\x02\0\0\0\0\x02\x81\0\x14\0"[..];
        use Message::{Accept, Check, Close, Offer, Refuse};
        let of_link =
            [Offer, Check, Accept, Refuse, Close].map(|make| (make(link), body, Message::OF_LINK));
        for ((message, body, size), verb) in of_station.into_iter().chain(of_link).zip(1..) {
            let record = [&[7, size as u8 - 2, verb], body].concat();
            assert_eq!(message.encode(), record);
            assert_eq!(Message::decode(&record[2..]), Some(message));
            assert_eq!(Message::decode(&record[2..size - 1]), None);
        }
    }
}
