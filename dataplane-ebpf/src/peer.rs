//! A peer that is in use: the daemon's route to it, and our own state of it and of its paths.

use braid_maps::{BLOCK, BlockKey, LivePathState, LiveState, NodeId, Path, Route, limits};

use crate::maps;

#[derive(Clone, Copy)]
pub struct Peer {
    pub id: NodeId,
    pub route: &'static Route,
    pub state: &'static LiveState,
}

/// One path of a [`Peer`].
#[derive(Clone, Copy)]
pub struct Way {
    pub slot: u8,
    pub path: &'static Path,
    pub state: &'static LivePathState,
}

impl Peer {
    /// The peer as its latest review left it.
    #[inline(always)]
    pub fn as_reviewed(id: NodeId) -> Option<Self> {
        Self::of(id, maps::state(&id)?)
    }

    #[inline(always)]
    pub fn of(id: NodeId, state: &'static LiveState) -> Option<Self> {
        let route = maps::route(&(state.route.get() as u32))?;
        Some(Self { id, route, state })
    }

    /// There is none if the latest review found no memory for its state.
    #[inline(always)]
    pub fn way(&self, slot: u8) -> Option<Way> {
        let slot = usize::from(slot) % limits::PATHS;
        let block = match slot / BLOCK {
            0 => &self.state.paths,
            block => maps::block(&BlockKey::new(self.id, block))?,
        };
        Some(Way {
            slot: slot as u8,
            path: &self.route.paths[slot],
            state: &block[slot % BLOCK],
        })
    }
}
