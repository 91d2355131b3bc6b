//! Braid's derived MACs: `b6:xx:xx:xx:xx:xR`.
//!
//! Thirty-six bits name the node. `R` is 0 for its interface and 8 to 15 for its rails, so the
//! kernel maps one to the other without a table. An [`Alias`] is `b2:xx:xx:xx:xx:xR`.

use bytemuck::{Pod, Zeroable};

use crate::{Mac, mix64};

/// Unicast and locally administered.
const PREFIX: u8 = 0xb6;
const ALIAS_PREFIX: u8 = 0xb2;
const RAIL_FLAG: u8 = 0x08;
const RAIL_NUMBER: u8 = 0x07;
const ROLE: u8 = RAIL_FLAG | RAIL_NUMBER;

/// Names a node in the maps. Only [`Self::of`] and [`Self::mac`] know what it has to do with
/// addresses on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct NodeId(u64);

impl NodeId {
    /// The others are 0.
    pub const BITS: u32 = 48;

    /// The node that has this MAC, on its interface or on a rail.
    #[inline(always)]
    pub const fn of(mac: Mac) -> Self {
        let [a, b, c]: [u16; 3] = bytemuck::must_cast(mac);
        Self(a as u64 | (b as u64) << 16 | ((c & !((ROLE as u16) << 8)) as u64) << 32)
    }

    /// The MAC of its interface.
    #[inline(always)]
    pub const fn mac(self) -> Mac {
        bytemuck::must_cast([self.0 as u16, (self.0 >> 16) as u16, (self.0 >> 32) as u16])
    }

    #[inline(always)]
    pub const fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    #[inline(always)]
    pub const fn bits(self) -> u64 {
        self.0
    }
}

/// What stands for a node, on all its rails, as the source of the frames of one
/// [channel](crate::Channel).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(transparent)]
pub struct Alias(NodeId);

impl Alias {
    #[inline(always)]
    pub fn new(node: NodeId, number: u16) -> Self {
        let hash = mix64(mix64(node.0 | u64::from(number) << NodeId::BITS));
        Self(NodeId::of(
            NodeId(hash << 8 | u64::from(ALIAS_PREFIX)).mac(),
        ))
    }

    /// The alias and the number of the rail, if this has the form of an alias on a rail.
    #[inline(always)]
    pub const fn of(mac: Mac) -> Option<(Self, u8)> {
        if mac.octets[0] == ALIAS_PREFIX && mac.octets[5] & RAIL_FLAG != 0 {
            Some((Self(NodeId::of(mac)), mac.octets[5] & RAIL_NUMBER))
        } else {
            None
        }
    }

    #[inline(always)]
    pub const fn on(self, rail: u8) -> Mac {
        self.0.mac().with_rail(rail)
    }

    #[inline(always)]
    pub const fn from_bits(bits: u64) -> Self {
        Self(NodeId(bits))
    }

    #[inline(always)]
    pub const fn bits(self) -> u64 {
        self.0.0
    }
}

impl Mac {
    /// The interface MAC of the node with this identity.
    pub const fn of_node(identity: [u8; 5]) -> Self {
        let [a, b, c, d, e] = identity;
        Self::new([PREFIX, a, b, c, d, e]).node()
    }

    /// The interface MAC that goes with this rail MAC.
    #[inline(always)]
    pub const fn node(mut self) -> Self {
        self.octets[5] &= !ROLE;
        self
    }

    /// The MAC of one of this node's rails.
    #[inline(always)]
    pub const fn with_rail(mut self, rail: u8) -> Self {
        self.octets[5] = self.octets[5] & !ROLE | RAIL_FLAG | rail & RAIL_NUMBER;
        self
    }

    /// Whether this has the form of an interface MAC.
    #[inline(always)]
    pub const fn is_node(self) -> bool {
        self.octets[0] == PREFIX && self.octets[5] & ROLE == 0
    }

    /// The rail's number, if this has the form of a rail MAC.
    #[inline(always)]
    pub const fn rail(self) -> Option<u8> {
        if self.octets[0] == PREFIX && self.octets[5] & RAIL_FLAG != 0 {
            Some(self.octets[5] & RAIL_NUMBER)
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rail_macs_map_back_to_their_node_and_rail() {
        let node = Mac::of_node([1, 2, 3, 4, 0x5f]);
        assert_eq!(node, Mac::new([0xb6, 1, 2, 3, 4, 0x50]));
        assert!(node.is_node() && node.rail().is_none());
        for rail in 0..8 {
            let mac = node.with_rail(rail);
            assert_eq!(
                (mac.node(), mac.rail(), mac.is_node()),
                (node, Some(rail), false)
            );
            assert_eq!(NodeId::of(mac).mac(), node);
        }
    }
}
