//! Frees what is stuck in a NIC that has stopped sending.
//!
//! TCP never sends a segment again while its first copy waits in the host, so one such NIC freezes
//! every stream that it has had a burst of, however well the other rails work. Only taking it down
//! empties both its qdisc and its ring. A driver's watchdog may do that too, but after five seconds.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::rail::ManagedRail;
use super::rails::Rails;
use crate::health::Moment;
use crate::os::{Link, Netlink, Queue};
use crate::snapshot::Event;

/// Looks in a row at which nothing has moved. They are counted, so that a pause of ours resets no NIC.
const LOOKS: u8 = 3;
/// Before a NIC that has carried nothing since its reset gets another.
const PAUSE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Stuck {
    /// By rail.
    watches: BTreeMap<u8, Watch>,
}

#[derive(Default)]
struct Watch {
    unsent: usize,
    queues: Vec<Queue>,
    looks: u8,
    not_before: Moment,
}

impl Stuck {
    /// Returns the rails that have just been found stuck, for [`free`].
    /// `paths_work` is [`crate::health::Network::paths_work`].
    pub fn look(
        &mut self,
        now: Moment,
        netlink: &Netlink,
        rails: &Rails,
        paths_work: impl Fn(u8) -> [bool; 2],
    ) -> Vec<u8> {
        let mut found = Vec::new();
        for rail in rails.iter() {
            let (number, Some(nic)) = (rail.number(), rail.nic()) else {
                continue;
            };
            let watch = self.watches.entry(number).or_default();
            // Our own frames stay charged to the socket until the NIC has sent them.
            let unsent = nic.socket.unsent();
            let has_moved = unsent == 0 || unsent < watch.unsent;
            watch.unsent = unsent;
            if has_moved || !watch.has_stood(netlink, &nic.link) {
                watch.looks = 0;
                continue;
            }
            watch.looks = watch.looks.saturating_add(1);
            let [is_used, answers] = paths_work(number);
            let has_other =
                (rails.links()).any(|it| it.index != nic.link.index && it.has_carrier());
            if watch.looks >= LOOKS && !answers && has_other && (is_used || now >= watch.not_before)
            {
                (watch.looks, watch.not_before) = (0, now + PAUSE);
                found.push(number);
            }
        }
        found
    }
}

impl Watch {
    /// Whether the wait is for the NIC, and not for a turn in a long queue.
    fn has_stood(&mut self, netlink: &Netlink, link: &Link) -> bool {
        let new = netlink.queues(link.index).unwrap_or_default();
        let old = std::mem::replace(&mut self.queues, new);
        let stands = |queue: &Queue| {
            (old.iter()).any(|old| (old.parent, old.sent_bytes) == (queue.parent, queue.sent_bytes))
        };
        let mut filled = self.queues.iter().filter(|it| it.backlog > 0).peekable();
        filled.peek().is_none() || filled.any(stands)
    }
}

/// Resets a rail's NIC, and returns the event that tells of it. Its paths must be down by then: it may
/// pass a probe before it hangs again, and data would follow that.
pub fn free(netlink: &Netlink, rail: &ManagedRail) -> Option<Event> {
    let outcome = reset(netlink, &rail.nic()?.link).map_or_else(
        |error| format!("{error:#}"),
        |()| "it was taken down and up, to free its queue".into(),
    );
    Some(Event {
        rail: Some(rail.name()),
        cause: format!("has stopped sending; {outcome}"),
        ..Event::default()
    })
}

/// Leaves a NIC alone that has uses of its own, since going down costs it addresses and routes.
fn reset(netlink: &Netlink, link: &Link) -> Result<()> {
    let addresses = netlink.addresses()?.into_iter();
    let mut own = addresses.filter(|it| it.device == link.index && !it.is_link_local());
    let is_upper = |it: &Link| it.parent == Some(link.index) && link.parent != Some(it.index);
    let has_upper = netlink.links()?.iter().any(is_upper);
    ensure!(
        own.next().is_none() && !has_upper,
        "it is not reset, since it has addresses or devices of its own"
    );
    netlink.bounce(link.index).context("it cannot be reset")
}
