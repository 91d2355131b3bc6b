//! The clsact qdisc and its filters, for kernels without TCX.

use std::io;

use netlink_packet_core::{NLM_F_CREATE, NLM_F_EXCL};
use netlink_packet_route::RouteNetlinkMessage as Message;
use netlink_packet_route::tc::{TcAttribute, TcFilterBpfOption, TcHandle, TcMessage, TcOption};

use super::Netlink;
use super::netlink::unless;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Ingress,
    Egress,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    pub priority: u16,
    pub handle: u32,
    /// `bpf`, `u32` and so on.
    pub kind: String,
    /// The name and the id of a `bpf` filter's program.
    pub program_name: Option<String>,
    pub program: Option<u32>,
}

/// The counters of one qdisc.
#[derive(Clone, Copy, Debug)]
pub struct Queue {
    pub parent: u32,
    pub sent_bytes: u64,
    /// Bytes.
    pub backlog: u32,
}

impl Netlink {
    pub fn queues(&self, device: u32) -> io::Result<Vec<Queue>> {
        let queue = |reply| match reply {
            Message::NewQueueDiscipline(TcMessage {
                header, attributes, ..
            }) if header.index == device as i32 => attributes.iter().find_map(|it| match it {
                TcAttribute::Stats(stats) => Some(Queue {
                    parent: header.parent.into(),
                    sent_bytes: stats.bytes,
                    backlog: stats.backlog,
                }),
                _ => None,
            }),
            _ => None,
        };
        let replies = self.dump(Message::GetQueueDiscipline(TcMessage::default()))?;
        Ok(replies.into_iter().filter_map(queue).collect())
    }

    /// In the order in which they run.
    pub fn filters(&self, device: u32, direction: Direction) -> io::Result<Vec<Filter>> {
        let mut request = TcMessage::with_index(device as i32);
        let minor = match direction {
            Direction::Ingress => TcHandle::MIN_INGRESS,
            Direction::Egress => TcHandle::MIN_EGRESS,
        };
        request.header.parent = TcHandle {
            major: TcHandle::CLSACT.major,
            minor,
        };
        let filters = self
            .dump(Message::GetTrafficFilter(request))?
            .into_iter()
            .filter_map(read);
        // Each priority is listed once by itself, without a handle.
        Ok(filters.filter(|filter| filter.handle != 0).collect())
    }

    /// Whether the device has a clsact or an ingress qdisc.
    pub fn has_clsact(&self, device: u32) -> io::Result<bool> {
        let is_clsact = |reply: &Message| match reply {
            Message::NewQueueDiscipline(TcMessage { header, .. }) => {
                header.index == device as i32 && header.parent == TcHandle::CLSACT
            }
            _ => false,
        };
        Ok(self
            .dump(Message::GetQueueDiscipline(TcMessage::default()))?
            .iter()
            .any(is_clsact))
    }

    pub fn add_clsact(&self, device: u32) -> io::Result<()> {
        unless(
            libc::EEXIST,
            self.change(
                Message::NewQueueDiscipline(clsact(device)),
                NLM_F_CREATE | NLM_F_EXCL,
            ),
        )
    }

    pub fn delete_clsact(&self, device: u32) -> io::Result<()> {
        self.change(Message::DelQueueDiscipline(clsact(device)), 0)
    }
}

fn clsact(device: u32) -> TcMessage {
    let mut message = TcMessage::with_index(device as i32);
    message.header.parent = TcHandle::CLSACT;
    message.header.handle = TcHandle {
        major: TcHandle::CLSACT.major,
        minor: 0,
    };
    message.attributes.push(TcAttribute::Kind("clsact".into()));
    message
}

fn read(reply: Message) -> Option<Filter> {
    let Message::NewTrafficFilter(TcMessage {
        header, attributes, ..
    }) = reply
    else {
        return None;
    };
    let mut filter = Filter {
        priority: (header.info >> 16) as u16,
        handle: header.handle.into(),
        ..Filter::default()
    };
    for attribute in attributes {
        match attribute {
            TcAttribute::Kind(kind) => filter.kind = kind,
            TcAttribute::Options(options) => {
                for option in options {
                    match option {
                        TcOption::Bpf(TcFilterBpfOption::ProgName(name)) => {
                            filter.program_name = Some(name);
                        }
                        TcOption::Bpf(TcFilterBpfOption::ProgId(id)) => filter.program = Some(id),
                        _ => {}
                    }
                }
            }
            _ => {}
        }
    }
    Some(filter)
}
