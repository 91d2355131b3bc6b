//! How a frame shows its node and its path, and how it gets from one device to the next.
//!
//! Between the stack and the interface a frame has the two nodes' MACs and no tag, or else a
//! [`Pair`] of its own. On a path it has the two rails' MACs, or an alias for its source, and the
//! path's tag. Nothing else in the programs reads or writes that form: they know peers by [`NodeId`]
//! and paths by [`PathKey`].

use braid_maps::wire::{self, Ethernet};
use braid_maps::{Alias, Channel, Drop, Lane, Mac, NodeId, Pair, PathKey, Settings, Tag, limits};

use crate::frame::{Frame, Skb};
use crate::maps;
use crate::verdict::{Result, Verdict};

#[inline(always)]
fn has_tag_in_bytes(ethernet: &Ethernet) -> bool {
    matches!(ethernet.ethertype, Tag::DOT1Q | Tag::DOT1AD)
}

/// Moves a frame's outer tag to the metadata. Only an interface that is an ifb leaves it in the
/// bytes.
#[inline(always)]
pub fn lift_tag(skb: Skb, ethernet: &Ethernet) -> Result<()> {
    if has_tag_in_bytes(ethernet) && skb.tag().protocol == 0 {
        skb.push_tag(Tag::of_lane(1))?;
        skb.pop_tag()?;
    }
    Ok(())
}

/// The node that a frame from the stack is for, if it is one between two nodes' own MACs.
#[inline(always)]
pub fn recipient(skb: Skb, settings: &Settings, ethernet: &Ethernet) -> Option<NodeId> {
    let is_between_nodes = ethernet.destination.is_node() && ethernet.source == settings.mac;
    (is_between_nodes && skb.tag().protocol == 0 && !has_tag_in_bytes(ethernet))
        .then(|| NodeId::of(ethernet.destination))
}

/// What a frame from the stack would give up in a channel, if it can take one. The receiver could not
/// tell a second tag from a path's.
#[inline(always)]
pub fn pair(skb: Skb) -> Option<Pair> {
    let ethernet: Ethernet = skb.header(0).ok()?;
    (!ethernet.destination.is_group() && !has_tag_in_bytes(&ethernet)).then(|| Pair {
        destination: ethernet.destination,
        source: ethernet.source,
        tag: skb.tag(),
    })
}

/// Whether a peer would take this frame from the stack for one in a channel, and so for another
/// guest's, in any VLAN.
#[inline(always)]
pub fn poses_as_channel(ethernet: &Ethernet) -> bool {
    Alias::of(ethernet.source).is_some() && ethernet.destination.rail().is_some()
}

/// The destination and the source of a frame on a path.
#[inline(always)]
pub fn macs(settings: &Settings, to: Channel, path: PathKey) -> [Mac; 2] {
    let source = match to.number() {
        0 => settings.mac.with_rail(path.rail),
        number => Alias::new(NodeId::of(settings.mac), number).on(path.rail),
    };
    [to.peer().mac().with_rail(path.peer_rail), source]
}

/// Puts the frame on a path, and returns the path's device.
#[inline(always)]
pub fn write(skb: Skb, settings: &Settings, to: Channel, path: PathKey) -> Result<u32> {
    skb.store(0, &macs(settings, to, path))?;
    write_lane(skb, settings, path.lane())
}

/// Puts the frame on a lane, with the MACs that it has, and returns the lane's device.
#[inline(always)]
pub fn write_lane(skb: Skb, settings: &Settings, lane: Lane) -> Result<u32> {
    skb.set_tag(Tag::of_lane(lane.vlan))?;
    device(settings, lane)
}

#[inline(always)]
pub fn device(settings: &Settings, lane: Lane) -> Result<u32> {
    match settings.rails[usize::from(lane.rail) % limits::RAILS].ifindex {
        0 => Err(Drop::NoPath),
        ifindex => Ok(ifindex),
    }
}

/// Gives a frame that came on a path the two nodes' MACs, and no tag.
#[inline(always)]
pub fn undo(skb: Skb, settings: &Settings, peer: NodeId) -> Result<()> {
    skb.store(0, &[settings.mac, peer.mac()])?;
    skb.set_tag(Tag::NONE)
}

/// Puts a node's own MAC in the place of its alias.
#[inline(always)]
pub fn name_sender(skb: Skb, node: NodeId) -> Result<()> {
    skb.store(size_of::<Mac>() as u32, &node.mac())
}

/// Puts a node's MAC in the place of its guest's.
#[inline(always)]
pub fn name_recipient(skb: Skb, node: NodeId) -> Result<()> {
    skb.store(0, &node.mac())
}

/// Gives a frame that came in a channel what its sender's stack gave it.
#[inline(always)]
pub fn restore(skb: Skb, pair: &Pair) -> Result<()> {
    skb.store(0, &[pair.destination, pair.source])?;
    skb.set_tag(pair.tag)
}

/// What the MACs of a frame on a rail say.
pub enum Arrival {
    /// It came on a path from this node, which need not be a peer.
    Path(NodeId, PathKey),
    /// It came on a path from what may be a peer's alias.
    Channel(Alias, PathKey),
    /// It is for another of our rails, and a switch has flooded it.
    WrongRail,
    /// It is for this rail's MAC, but from no rail.
    Stray,
    /// It has the MACs that its sender gave it.
    Plain,
}

#[inline(always)]
pub fn read(settings: &Settings, ethernet: &Ethernet, lane: Lane) -> Arrival {
    match own_rail(settings, ethernet.destination) {
        None => Arrival::Plain,
        Some(rail) if u16::from(rail) != lane.rail => Arrival::WrongRail,
        Some(_) if let Some((node, key)) = sender(ethernet, lane) => Arrival::Path(node, key),
        Some(_) if let Some((alias, rail)) = Alias::of(ethernet.source) => {
            Arrival::Channel(alias, path(lane, rail))
        }
        Some(_) => Arrival::Stray,
    }
}

/// The node from one of whose rails a frame came, and the path that it took.
#[inline(always)]
pub fn sender(ethernet: &Ethernet, lane: Lane) -> Option<(NodeId, PathKey)> {
    let key = path(lane, ethernet.source.rail()?);
    Some((NodeId::of(ethernet.source), key))
}

#[inline(always)]
fn path(lane: Lane, peer_rail: u8) -> PathKey {
    PathKey {
        vlan: lane.vlan,
        rail: lane.rail as u8,
        peer_rail,
    }
}

/// The node at the far end of the path that a frame is on, in either direction.
#[inline(always)]
pub fn far_end(settings: &Settings, ethernet: &Ethernet) -> NodeId {
    NodeId::of(match own_rail(settings, ethernet.destination) {
        Some(_) => ethernet.source,
        None => ethernet.destination,
    })
}

/// Whether this is a control frame for one of our rails or for all nodes.
#[inline(always)]
pub fn is_control(settings: &Settings, ethernet: &Ethernet) -> bool {
    let to = ethernet.destination;
    ethernet.ethertype == wire::ETHERTYPE.to_be()
        && (to == wire::ALL_NODES || own_rail(settings, to).is_some())
}

/// Whether a frame with its sender's own MACs comes from a peer's interface.
#[inline(always)]
pub fn is_from_peer(ethernet: &Ethernet) -> bool {
    ethernet.source.is_node() && maps::peer(&NodeId::of(ethernet.source)).is_some()
}

#[inline(always)]
fn own_rail(settings: &Settings, mac: Mac) -> Option<u8> {
    mac.rail().filter(|_| mac.node() == settings.mac)
}

/// The number of the rail with this device. A peer's frame names it, and is not searched for.
#[inline(always)]
pub fn rail_of(settings: &Settings, ethernet: &Ethernet, ifindex: u32) -> Option<u8> {
    let named = ethernet.destination.rail().unwrap_or(0);
    let mut rails = settings.rails.iter();
    let rail = Some(&settings.rails[usize::from(named) % limits::RAILS])
        .filter(|rail| rail.ifindex == ifindex)
        .or_else(|| rails.find(|rail| rail.ifindex == ifindex))?;
    // Hides the number from the verifier, which would follow the rest once for each rail.
    Some(rail.number)
}

/// Counts a frame on its lane, and hands it to the interface. It goes out of the
/// twin, so that the interface counts it too.
#[inline(always)]
pub fn deliver(skb: Skb, settings: &Settings, lane: Lane) -> Verdict {
    if let Some(traffic) = maps::traffic(lane.rail.into()) {
        let bytes = &traffic.rx_bytes;
        bytes.set(bytes.get() + u64::from(skb.len()));
    }
    match maps::globals().map_or(0, |globals| globals.twin) {
        0 => Verdict::Deliver(settings.ifindex),
        twin => Verdict::Send(twin),
    }
}

/// The way to the hook of the program that sends, for a frame that is not to meet the interface.
#[inline(always)]
pub fn to_sender(settings: &Settings) -> Verdict {
    match maps::globals().map_or(0, |globals| globals.twin) {
        0 => Verdict::Send(settings.ifindex),
        twin => Verdict::Deliver(twin),
    }
}

#[inline(always)]
pub fn count_sent(skb: Skb, lane: Lane) {
    if let Some(traffic) = maps::traffic(lane.rail.into()) {
        let bytes = &traffic.tx_bytes;
        bytes.set(bytes.get() + u64::from(skb.len()));
    }
}
