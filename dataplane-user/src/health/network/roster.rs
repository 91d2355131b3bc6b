//! Which nodes are let in as peers, and when peers and paths are forgotten.

use std::time::Duration;

use braid_maps::Mac;

use super::{Network, TICK};
use crate::health::Moment;
use crate::health::path::Path;
use crate::snapshot::{Event, State};

/// A node that says hello and answers no probe for this long is forgotten.
const CLAIM_LIFE: Duration = Duration::from_secs(30);

impl Network {
    /// Claims count towards the limit, so that a flood of them is bounded, and the oldest gives
    /// way, so that a flood does not lock real nodes out.
    pub(super) fn make_room(&mut self, now: Moment) -> bool {
        let limit = self.local.max_peers;
        if self.peers.len() < limit {
            return true;
        }
        let claims = self
            .peers
            .values()
            .filter(|peer| !peer.is_proven && now - peer.answered > 4 * TICK);
        if let Some(oldest) = claims.min_by_key(|peer| peer.answered).map(|peer| peer.mac) {
            self.peers.remove(&oldest);
            return true;
        }
        if self.peers.values().all(|peer| peer.is_proven) && self.full_at.replace(now).is_none() {
            let cause = format!(
                "the limit of {limit} peers is reached: newcomers are served as plain hosts; raise max-peers"
            );
            self.output.events.push(Event {
                cause,
                ..Event::default()
            });
        }
        false
    }

    pub(super) fn forget_the_absent(&mut self, now: Moment) {
        let forget_after = self.local.forget_after;
        let mut absent = Vec::new();
        for peer in self.peers.values_mut() {
            let life = if peer.is_proven {
                forget_after
            } else {
                CLAIM_LIFE
            };
            if !peer.is_reachable() && now - peer.answered > life || peer.paths.is_empty() {
                absent.push(peer.mac);
            }
            // After cables are moved, both ends of the old path serve other paths.
            let serves = |rail, vlan, at_peer: bool| {
                peer.paths.iter().any(|path| {
                    path.is_up()
                        && path.id.vlan == vlan
                        && rail
                            == if at_peer {
                                path.id.peer_rail
                            } else {
                                path.id.rail
                            }
                })
            };
            let old = |path: &Path| {
                !path.is_up() && !path.is_new() && now - path.liveness.failed_at() > forget_after
            };
            if let Some(moved) = peer.paths.iter().position(|path| {
                old(path)
                    && serves(path.id.rail, path.id.vlan, false)
                    && serves(path.id.peer_rail, path.id.vlan, true)
            }) {
                peer.paths.swap_remove(moved);
                self.output.changed.insert(peer.mac);
            }
        }
        for mac in absent {
            self.forget(mac, "forgotten: no path to it is left");
        }
    }

    pub(super) fn forget(&mut self, mac: Mac, cause: &str) {
        if let Some(peer) = self.peers.remove(&mac)
            && peer.is_proven
        {
            self.output.events.push(Event {
                peer: Some(peer.name()),
                state: Some(State::Down),
                cause: cause.into(),
                ..Event::default()
            });
            self.output.changed.insert(mac);
            self.plain_is_stale = true;
        }
    }
}
