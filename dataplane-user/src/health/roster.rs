//! The peers: which nodes are let in, what their hellos change, and when they are forgotten.

use std::time::Duration;

use braid_maps::wire::{self, Control, flag};
use braid_maps::{Drop, Mac};

use super::actions::Notes;
use super::path::WatchedPath;
use super::profile::{Label, Profile, Profiles};
use super::report::{self, warnings};
use super::{Hello, Local, Moment, Peer, Periods, Vlan};
use crate::forwarding::{Forwarding, PathId};
use crate::snapshot::{Event, State};

/// A path that has never answered is dropped when no hello has offered it for this long, or for
/// three hello periods.
const CLAIM_LIFE: Duration = Duration::from_secs(30);
/// A claim has this long to answer before a newcomer may take its place.
const CLAIM_GRACE: Duration = Duration::from_millis(200);
/// How far a hello may lag behind the newest, as those of one round do on their various lanes.
/// One hello also arrives on several rails, if they share a switch.
const SKEW_NS: u64 = 1_000_000_000;
/// How long a warning outlives the last sign of its cause, in hello periods.
const WARNING_PERIODS: u32 = 5;

#[derive(Default)]
pub struct Roster {
    /// In the order of their MACs. A tree or a hash table would be half empty.
    peers: Vec<Peer>,
    profiles: Profiles,
    /// When a hello last came from another node with our MAC, and its name.
    clash: Option<(Moment, String)>,
    /// When a newcomer was last turned away.
    full_at: Option<Moment>,
}

/// A hello, with the path that it came over.
pub struct Greeting<'a> {
    pub id: PathId,
    pub header: &'a Control,
    pub hello: Hello,
    pub vlans: Vec<Vlan>,
}

impl Roster {
    fn place(&self, mac: Mac) -> Result<usize, usize> {
        self.peers.binary_search_by_key(&mac, Peer::mac)
    }

    pub fn get(&self, mac: Mac) -> Option<&Peer> {
        self.place(mac).ok().map(|place| &self.peers[place])
    }

    pub fn get_mut(&mut self, mac: Mac) -> Option<&mut Peer> {
        self.place(mac).ok().map(|place| &mut self.peers[place])
    }

    /// Mere claims included.
    pub fn all(&self) -> &[Peer] {
        &self.peers
    }

    pub fn all_mut(&mut self) -> impl Iterator<Item = &mut Peer> {
        self.peers.iter_mut()
    }

    pub fn top_speed(&self) -> Option<braid_maps::Rate> {
        self.profiles.top_speed()
    }

    pub fn proven(&self) -> impl Iterator<Item = &Peer> + Clone {
        self.peers.iter().filter(|peer| peer.is_proven)
    }

    /// Returns the place of the peer, which is added if it is new.
    fn enter(&mut self, now: Moment, mac: Mac) -> usize {
        self.place(mac).unwrap_or_else(|place| {
            if self.peers.len() == self.peers.capacity() {
                self.peers.reserve_exact(self.peers.len() / 16 + 1);
            }
            let profile = self.profiles.share(Profile::default());
            self.peers.insert(place, Peer::new(mac, profile, now));
            place
        })
    }

    pub fn adopt(
        &mut self,
        now: Moment,
        local: &Local,
        mac: Mac,
        forwarding: &Forwarding,
    ) -> &Peer {
        let place = self.enter(now, mac);
        self.peers[place].adopt(forwarding, now);
        report::note_silently(local, &mut self.peers[place]);
        &self.peers[place]
    }

    /// Takes a hello, and tells whether its sender is owed ours.
    pub fn hear(
        &mut self,
        now: Moment,
        local: &Local,
        Greeting {
            id,
            header,
            hello,
            vlans,
        }: Greeting,
        notes: &mut Notes,
    ) -> Result<bool, Drop> {
        let mac = header.ethernet.source.node();
        if mac == local.codec.mac {
            if self.clash.replace((now, hello.name.to_string())).is_none() {
                notes
                    .events
                    .push(warnings::event(warnings::clash(&hello.name, mac)));
            }
            return Ok(false);
        }
        let is_goodbye = header.flags & flag::GOODBYE != 0;
        if self.get(mac).is_none() && (is_goodbye || !self.make_room(now, local, notes)) {
            return Ok(false);
        }
        let place = self.enter(now, mac);
        let peer = &mut self.peers[place];

        // It has restarted, or this is a replay from before it did. Only a probe can tell.
        let is_other_epoch = (peer.has_spoken() || peer.is_proven) && header.epoch != peer.epoch;
        let is_newest = !is_other_epoch && header.sent_ns > peer.stamp;
        if !is_other_epoch && header.sent_ns.saturating_add(SKEW_NS) < peer.stamp {
            return Err(Drop::Replayed);
        }
        if is_goodbye {
            if is_newest {
                self.forget("left: its dataplane was removed", notes, |peer| {
                    peer.mac == mac
                });
            }
            return Ok(false);
        }
        let mut changed = false;
        if is_newest {
            (peer.epoch, peer.stamp) = (header.epoch, header.sent_ns.max(1));
            let label = Label::new(&hello.name, &hello.addresses);
            let profile = self.profiles.share(Profile {
                mtu: hello.mtu,
                rails: hello.rails,
                answers_in_ip: hello.answers_in_ip,
            });
            changed = label != peer.label || profile != peer.profile;
            if label != peer.label {
                withdraw_addresses(peer, notes);
                peer.label = label;
            }
            if changed {
                peer.take_profile(now, profile);
                peer.assign_roles(local);
            }
        }
        let to_all = header.ethernet.destination == wire::ALL_NODES;
        if to_all
            && local
                .rail(id.rail)
                .is_some_and(|rail| rail.home() == id.vlan)
        {
            peer.heard_at_home = now.into();
        }

        // A path is no more than a claim until it answers probes. A peer that answers them will
        // soon show whether another epoch is real, and one that does not may have come back on
        // other paths.
        let may_offer = !is_other_epoch || !peer.is_reachable();
        let was_crowded = peer.has_too_many_paths;
        let is_new = may_offer && peer.path_mut(id).is_none() && peer.offer(local, id, now);
        if is_newest || is_new && !is_other_epoch {
            changed |= peer.take_vlans(id.peer_rail, &vlans);
        }
        if let Some(path) = peer.path_mut(id) {
            if may_offer {
                path.liveness.offered(now);
            }
            if is_other_epoch || !path.is_up() {
                path.check_soon(now);
            }
        }
        if peer.has_too_many_paths && !was_crowded {
            notes
                .events
                .push(warnings::event(warnings::too_many_paths(peer)));
        }
        notes.touch(mac, changed || is_new);
        Ok(to_all && is_new || is_newest && header.flags & flag::SOLICIT != 0)
    }

    /// Claims count towards the limit, so that a flood of them is bounded, and the oldest gives
    /// way, so that a flood does not lock real nodes out.
    fn make_room(&mut self, now: Moment, local: &Local, notes: &mut Notes) -> bool {
        if self.peers.len() < local.max_peers {
            return true;
        }
        let claims = self
            .peers
            .iter()
            .enumerate()
            .filter(|(_, peer)| !peer.is_proven);
        match claims.map(|(place, peer)| (peer.answered, place)).min() {
            Some((since, place)) if now - since.get() > CLAIM_GRACE => {
                self.peers.remove(place);
                return true;
            }
            None if self.full_at.replace(now).is_none() => {
                let warning = warnings::too_many_peers(local.max_peers);
                notes.events.push(warnings::event(warning));
            }
            _ => {}
        }
        false
    }

    pub fn forget_the_absent(
        &mut self,
        now: Moment,
        local: &Local,
        periods: &Periods,
        notes: &mut Notes,
    ) {
        let claim_life = CLAIM_LIFE.max(periods.hello * 3);
        let age = |path: &WatchedPath| now - path.liveness.since();
        let is_old =
            |path: &WatchedPath| !path.is_up() && !path.is_new() && age(path) > local.forget_after;
        for peer in &mut self.peers {
            let known = peer.paths.len();
            peer.edit_paths(|paths| {
                paths.retain(|path| !path.is_new() || age(path) <= claim_life);
                let has_moved =
                    |path: &WatchedPath| is_old(path) && serve_both_ends(paths, path.id);
                if let Some(moved) = paths.iter().position(has_moved) {
                    paths.swap_remove(moved);
                }
            });
            if peer.paths.len() < known {
                notes.touch(peer.mac, true);
            }
        }
        self.forget("forgotten: no path to it is left", notes, |peer| {
            let is_silent = !peer.is_reachable() && now - peer.answered.get() > local.forget_after;
            peer.is_proven && is_silent || peer.paths.is_empty()
        });
    }

    fn forget(&mut self, cause: &str, notes: &mut Notes, is_gone: impl Fn(&Peer) -> bool) {
        let gone = self.peers.extract_if(.., |peer| is_gone(peer));
        for mut peer in gone.filter(|peer| peer.is_proven) {
            notes.events.push(Event {
                peer: Some(peer.name()),
                state: Some(State::Down),
                cause: cause.into(),
                ..Event::default()
            });
            withdraw_addresses(&mut peer, notes);
            notes.gone.insert(peer.mac);
            notes.reach_changed = true;
        }
        self.peers
            .shrink_to(self.peers.len() + self.peers.len() / 16);
    }

    pub fn warnings(&self, now: Moment, local: &Local, periods: &Periods) -> Vec<String> {
        let is_recent = |at: Moment| now - at < periods.hello * WARNING_PERIODS;
        let clash = self.clash.as_ref().filter(|&&(at, _)| is_recent(at));
        let is_full = self.full_at.is_some_and(is_recent);
        let of_the_node = [
            clash.map(|(_, name)| warnings::clash(name, local.codec.mac)),
            is_full.then(|| warnings::too_many_peers(local.max_peers)),
        ];
        let all = of_the_node
            .into_iter()
            .chain(warnings::of_peers(local, self.proven()));
        all.flatten().collect()
    }

    /// The size of each allocation that the peers take.
    pub fn allocations(&self) -> impl Iterator<Item = usize> {
        let own = self.peers.iter().flat_map(Peer::allocations);
        own.chain(self.profiles.allocations())
            .chain([self.peers.capacity() * size_of::<Peer>()])
    }
}

fn withdraw_addresses(peer: &mut Peer, notes: &mut Notes) {
    if std::mem::take(&mut peer.is_routed) {
        notes.withdrawn.extend(peer.label.addresses());
    }
}

/// Whether other paths work at both ends of this one, as they do after cables are moved.
fn serve_both_ends(paths: &[WatchedPath], id: PathId) -> bool {
    let mut working = paths
        .iter()
        .filter(|path| path.is_up() && path.id.vlan == id.vlan);
    working.clone().any(|path| path.id.rail == id.rail)
        && working.any(|path| path.id.peer_rail == id.peer_rail)
}
