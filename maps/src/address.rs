//! Braid's derived MACs: `b6:xx:xx:xx:xx:xR`.
//!
//! Thirty-six bits name the node. `R` is 0 for its interface and 8 to 15 for its rails, so the
//! kernel maps one to the other without a table.

use crate::Mac;

/// Unicast and locally administered.
const PREFIX: u8 = 0xb6;
const RAIL_FLAG: u8 = 0x08;
const RAIL_NUMBER: u8 = 0x07;
const ROLE: u8 = RAIL_FLAG | RAIL_NUMBER;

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
        }
    }
}
